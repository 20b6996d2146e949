//! The lists of prompts, resources and templates. One that is slow or broken must not cost a server its tools.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::link::Link;
use super::listing::fetch_all_pages;
use crate::protocol::json::Raw;
use crate::types::tool::{Failure, ServerEvent};
use crate::util::lock::Lock;

/// How long the tools wait for these lists. A slower list is published when it comes.
const GRACE: Duration = Duration::from_millis(500);
/// Each list's capability, method and member.
const LISTS: [[&str; 3]; 3] = [
    ["prompts", "prompts/list", "prompts"],
    ["resources", "resources/list", "resources"],
    ["resources", "resources/templates/list", "resourceTemplates"],
];

#[derive(Default)]
struct List {
    /// The last good answer.
    definitions: Vec<Raw>,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Idle,
    Fetching {
        is_late: bool,
    },
    /// A late answer is not published yet. It is current unless the server has reported a change since this count.
    Arrived(u64),
    /// The server exited when it was asked.
    Fatal,
}

#[derive(Clone, Default)]
pub(super) struct SideLists([Arc<Lock<List>>; 3]);

impl SideLists {
    /// Returns the prompts, resources and templates as far as they are known, and whether any is still to come.
    pub async fn fetch(&self, link: &Arc<Link>) -> ([Vec<Raw>; 3], bool) {
        for (list, [capability, method, member]) in self.0.iter().zip(LISTS) {
            let changes = link.upstream.list_changes.load(Relaxed);
            if !link.capabilities().has(capability) {
                *list.lock() = List::default();
            } else if !link.closed.is_cancelled() && list.lock().begin(changes) {
                let fetching = tokio::spawn(fetch(list.clone(), link.clone(), [method, member], changes));
                let _ = timeout_at(Instant::now() + GRACE, fetching).await;
            }
        }
        let mut is_partial = false;
        let known = self.0.each_ref().map(|list| {
            let mut list = list.lock();
            if let State::Fetching { is_late } = &mut list.state {
                (*is_late, is_partial) = (true, true);
            }
            list.definitions.clone()
        });
        (known, is_partial)
    }
}

impl List {
    /// Returns whether the list is to be asked for.
    fn begin(&mut self, changes: u64) -> bool {
        let is_due = self.state == State::Idle || matches!(self.state, State::Arrived(seen) if seen != changes);
        self.state = match self.state {
            _ if is_due => State::Fetching { is_late: false },
            State::Arrived(_) => State::Idle,
            other => other,
        };
        is_due
    }
}

async fn fetch(list: Arc<Lock<List>>, link: Arc<Link>, [method, member]: [&str; 2], changes: u64) {
    let (fetched, name) =
        (fetch_all_pages(&link, method, member, link.upstream.settings.max_pages).await, &link.upstream.name);
    let mut list = list.lock();
    let is_late = list.state == State::Fetching { is_late: true };
    list.state = if is_late { State::Arrived(changes) } else { State::Idle };
    match fetched.map_err(Failure::from) {
        Ok(pages) => list.definitions = pages.definitions,
        Err(Failure::Lost(why)) if link.is_child() && link.pending.lock().has_closed_by_itself() => {
            log::warn!("server {name} went down on {method}, so it is not asked that again: {why}");
            list.state = State::Fatal;
        }
        Err(why) => log::warn!("server {name}: keeping the previous answer to {method}: {why}"),
    }
    if is_late {
        // This is not the server's own report of a change, so it is not counted as one.
        let _ = link.upstream.events.send(ServerEvent::Connected);
    }
}
