//! Fetches every page of a server's lists, and records the hints needed to call its tools.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::error::UpstreamError;
use super::exchange::Outgoing;
use super::link::{Link, Transport};
use super::side_lists::SideLists;
use crate::protocol::json::{Object, Raw};
use crate::protocol::mcp::headers::MirroredArgument;
use crate::protocol::mcp::{Era, code};
use crate::types::tool::{Failure, Kind, Lifetime, Listing};

/// All the pages of a list may be as large as this many messages.
const MAX_LIST_MESSAGES: usize = 4;
/// A list is kept at least this long, whatever its `ttlMs`.
const MIN_LIFETIME: Duration = Duration::from_secs(1);

/// What a server's definitions say about how to call it.
#[derive(Default)]
pub(super) struct CallHints {
    pub mirrored_headers: HashMap<String, Vec<MirroredArgument>>,
    /// `execution.taskSupport`, where it is `required` (true) or `optional` (false).
    pub needs_task: HashMap<String, bool>,
    /// For a server that supports both eras, the names that only one era offers.
    pub only_in: HashMap<(Kind, String), Era>,
}

pub(super) async fn list(
    links: &[Arc<Link>],
    side_lists: &[SideLists; 2],
    max_pages: usize,
) -> Result<(Listing, CallHints), (Arc<Link>, UpstreamError)> {
    let (mut all, mut hints) = (Listing::default(), CallHints::default());
    for (position, link) in links.iter().enumerate() {
        let mut listing =
            list_one(link, &side_lists[position.min(1)], max_pages).await.map_err(|error| (link.clone(), error))?;
        listing.tools.retain(|tool| hints.record_tool(link, tool));
        let lists = [
            (Kind::Tool, &mut all.tools, listing.tools),
            (Kind::Prompt, &mut all.prompts, listing.prompts),
            (Kind::Resource, &mut all.resources, listing.resources),
        ];
        for (kind, merged, definitions) in lists {
            let names = definitions
                .iter()
                .filter_map(|definition| Object::open(definition)?.read::<String>(kind.name_member()));
            for key in names.filter(|_| links.len() > 1).collect::<HashSet<_>>().into_iter().map(|name| (kind, name)) {
                if position == 0 || hints.only_in.remove(&key).is_none() {
                    hints.only_in.insert(key, link.era());
                }
            }
            // The catalogue keeps the first of two definitions with one name.
            merged.extend(definitions);
        }
        all.templates.extend(listing.templates);
        all.is_partial |= listing.is_partial;
        all.serves_resources |= listing.serves_resources;
        all.lifetime = all.lifetime.or(listing.lifetime);
        all.instructions = all.instructions.or_else(|| link.handshake_result.get()?.instructions.clone());
    }
    Ok((all, hints))
}

impl CallHints {
    /// Records the hints in a tool's definition. Returns false if the tool cannot be called.
    fn record_tool(&mut self, link: &Link, definition: &Raw) -> bool {
        let members = Object::open_or_empty(Some(definition));
        let name: String = members.read("name").unwrap_or_default();
        if let Some(support @ ("required" | "optional")) = members.child("execution").string("taskSupport").as_deref() {
            self.needs_task.insert(name.clone(), support == "required");
        }
        if link.era() == Era::Modern && matches!(link.transport, Transport::Http(_)) {
            match MirroredArgument::from_definition(definition) {
                Ok(headers) => self.mirrored_headers.extend((!headers.is_empty()).then_some((name, headers))),
                Err(problem) => {
                    log::warn!("server {}: the tool {name} is left out, because {problem}", link.upstream.name);
                    return false;
                }
            }
        }
        true
    }
}

async fn list_one(link: &Arc<Link>, side_lists: &SideLists, max_pages: usize) -> Result<Listing, UpstreamError> {
    let tools = match fetch_all_pages(link, "tools/list", "tools", max_pages).await {
        Err(UpstreamError::Rejected(_) | UpstreamError::BadRequest(_)) if !link.capabilities().has("tools") => {
            Pages::default()
        }
        tools => tools?,
    };
    let ([prompts, resources, templates], is_partial) = side_lists.fetch(link).await;
    Ok(Listing {
        lifetime: lifetime(link, tools.ttl),
        serves_resources: link.capabilities().has("resources"),
        tools: tools.definitions,
        prompts,
        resources,
        templates,
        is_partial,
        instructions: None,
    })
}

fn lifetime(link: &Link, ttl: Option<Duration>) -> Option<Lifetime> {
    let interval = link.upstream.settings.health_interval;
    match ttl {
        Some(ttl) if !ttl.is_zero() => {
            Some(Lifetime { for_lists: ttl.max(MIN_LIFETIME), for_calls: ttl.max(MIN_LIFETIME) })
        }
        _ if link.announces_changes() => None,
        // Zero is many SDKs' default, and to obey it would put a listing in front of nearly every call.
        Some(_) => Some(Lifetime { for_lists: MIN_LIFETIME, for_calls: interval }),
        None => (!link.is_child()).then_some(Lifetime { for_lists: interval, for_calls: interval }),
    }
}

#[derive(Default)]
pub(super) struct Pages {
    pub definitions: Vec<Raw>,
    /// The shortest `ttlMs` of the pages.
    ttl: Option<Duration>,
}

pub(super) async fn fetch_all_pages(
    link: &Arc<Link>,
    method: &str,
    member: &str,
    max_pages: usize,
) -> Result<Pages, UpstreamError> {
    let upstream = &link.upstream;
    let (mut all, mut cursors, mut params) = (Pages::default(), HashSet::new(), Object::new());
    let (mut size, max_size) = (0, upstream.settings.max_message_size.saturating_mul(MAX_LIST_MESSAGES));
    loop {
        let page = match link.ask(Outgoing::new(method, params), upstream.settings.startup_timeout).await? {
            Ok(page) => page,
            Err(error) if error.code == code::METHOD_NOT_FOUND && cursors.is_empty() => return Ok(all),
            Err(error) => {
                return Err(UpstreamError::Rejected(format!(
                    "{method} failed: {}",
                    upstream.sanitize(error.to_string().as_bytes())
                )));
            }
        };
        size += page.get().len();
        if size > max_size {
            return Err(UpstreamError::Failed(Failure::Lost(format!(
                "{method} is larger than the limit of {max_size} bytes"
            ))));
        }
        let page = Object::open_or_empty(Some(&page));
        all.definitions.extend(page.read::<Vec<Raw>>(member).unwrap_or_default());
        all.ttl = all.ttl.into_iter().chain(page.read("ttlMs").map(Duration::from_millis)).min();
        // An empty string is a valid cursor.
        let Some(cursor) = page.read::<String>("nextCursor") else { return Ok(all) };
        params = Object::new().with("cursor", &cursor);
        if !cursors.insert(cursor) || cursors.len() >= max_pages {
            log::warn!(
                "server {}: {method} repeats a cursor or has over {max_pages} pages; keeping what came so far",
                upstream.name
            );
            return Ok(all);
        }
    }
}
