//! An immutable snapshot of what all servers offer. Every accepted spelling of a name resolves to the same item.

use std::collections::HashMap;
use std::sync::Arc;

use super::server_listing::Descriptor;
use super::{ListingState, Mount, ServerListing, StartMode, names};
use crate::policy::{Subject, uri};
use crate::protocol::json::RawValue;
use crate::types::time::Timestamp;
use crate::types::tool::Kind;

/// A listed tool, prompt, resource or resource template.
pub struct Item {
    /// The name used by policy and the ledger.
    pub name: Arc<str>,
    /// The name shown to MCP clients.
    pub exposed: Arc<str>,
    /// The unprefixed name, while an earlier server that may offer it too has not been listed.
    alias: Option<Arc<str>>,
    pub(crate) kind: Kind,
    pub(crate) mount: Arc<Mount>,
    pub(crate) descriptor: Arc<Descriptor>,
}

impl Item {
    pub fn server(&self) -> &str {
        &self.mount.name
    }

    pub fn server_id(&self) -> &str {
        &self.mount.stored.id
    }

    pub fn id(&self) -> &str {
        &self.descriptor.stored.id
    }

    pub fn first_seen(&self) -> Timestamp {
        self.descriptor.stored.created_at
    }

    /// The definition from the server, which contains the server's unprefixed name for the item.
    pub fn definition(&self) -> &RawValue {
        &self.descriptor.definition
    }

    pub(crate) fn target(&self) -> Target {
        let Self { kind, name, alias, mount, descriptor, .. } = self;
        Target {
            kind: *kind,
            name: name.clone(),
            alias: alias.clone(),
            own_name: descriptor.own_name.clone(),
            mount: mount.clone(),
            descriptor: Some(descriptor.clone()),
        }
    }
}

/// The server and item that a call is routed to.
#[derive(Clone)]
pub(crate) struct Target {
    pub kind: Kind,
    pub name: Arc<str>,
    alias: Option<Arc<str>>,
    pub own_name: Arc<str>,
    pub mount: Arc<Mount>,
    /// `None` for a name that the server does not list.
    pub descriptor: Option<Arc<Descriptor>>,
}

impl Target {
    fn unlisted(kind: Kind, mount: &Arc<Mount>, own_name: &str) -> Self {
        let name = match kind {
            Kind::Resource => uri::normalize(own_name).into(),
            _ => format!("{}{own_name}", mount.prefix).into(),
        };
        Self { kind, name, alias: None, own_name: own_name.into(), mount: mount.clone(), descriptor: None }
    }

    pub fn subject<'a>(&'a self, principal: &'a str) -> Subject<'a> {
        Subject {
            kind: self.kind,
            name: &self.name,
            server: &self.mount.name,
            principal,
            agent_role: "",
            alias: self.alias.as_deref(),
            sent_uri: None,
            annotations: self.descriptor.as_ref().and_then(|descriptor| descriptor.annotations.as_deref()),
            base_folder: self.mount.base_folder,
            defaults: self.mount.default_rules.as_ref(),
        }
    }

    pub fn input_schema(&self) -> Option<&serde_json::Value> {
        self.descriptor.as_ref().map(|descriptor| descriptor.input_schema(self.kind))
    }

    /// Returns the reason for refusing calls if the tool's definition differs from the pinned one.
    pub fn withheld(&self) -> Option<String> {
        let (server, tool) =
            (&self.mount.name, &self.descriptor.as_ref().filter(|descriptor| descriptor.stored.is_withheld)?.own_name);
        let words = shlex::try_join([&**server, tool]).unwrap_or_default();
        Some(format!(
            "The definition of {} has changed since it was pinned, so it is withheld. An approver can review the change in the console or with `sentinel pins`, and accept it with `sentinel pins accept {words}`",
            self.name
        ))
    }

    pub fn is_internal_tool(&self) -> bool {
        self.mount.internal_tool == Some(&self.own_name)
    }

    pub fn definition(&self) -> Option<&RawValue> {
        self.descriptor.as_ref().map(|descriptor| &*descriptor.definition)
    }

    pub fn definition_digest(&self) -> Option<&str> {
        self.descriptor.as_ref().map(|descriptor| &*descriptor.digest)
    }
}

pub(crate) enum Resolution {
    Found(Target),
    /// The name belongs to this server, but its listing is unavailable for the given reason.
    Unavailable(Target, String),
    /// No server offers the name. The string is the error message.
    Unknown(String),
}

impl Resolution {
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Found(target) | Self::Unavailable(target, _) => Some(target),
            Self::Unknown(_) => None,
        }
    }

    /// Returns the target, whether or not its server is up.
    pub fn into_target(self) -> Option<Target> {
        match self {
            Self::Found(target) | Self::Unavailable(target, _) => Some(target),
            Self::Unknown(_) => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Index {
    pub listings: Vec<ServerListing>,
    /// Indexed by [`Kind`].
    items: [Vec<Arc<Item>>; 3],
    spellings: [HashMap<Arc<str>, Arc<Item>>; 3],
    templates: Vec<Arc<Item>>,
}

/// Precedes the server's name in the URI of a resource that an earlier server offers too.
const QUALIFIED_URI_PREFIX: &str = "sentinel:";

impl Index {
    pub(super) fn of(listings: Vec<ServerListing>) -> Self {
        let mut index = Self { listings: listings.clone(), ..Self::default() };
        // An unprefixed name belongs to the first unprefixed server that offers it, whether or not that server is up.
        let mut follows_unlisted = false;
        for ServerListing { mount, state } in &listings {
            let ListingState::Listed(descriptors, _) = state else {
                follows_unlisted |= mount.is_catch_all();
                continue;
            };
            let is_uncertain = follows_unlisted && mount.is_catch_all();
            for kind in Kind::ALL {
                descriptors.of(kind).iter().for_each(|descriptor| index.add(kind, mount, descriptor, is_uncertain));
            }
            index.templates.extend(descriptors.templates.iter().map(|descriptor| {
                let name = descriptor.own_name.clone();
                Arc::new(Item {
                    exposed: name.clone(),
                    name,
                    alias: None,
                    kind: Kind::Resource,
                    mount: mount.clone(),
                    descriptor: descriptor.clone(),
                })
            }));
        }
        index
    }

    /// `is_uncertain` means that the server's unprefixed names may turn out to be an earlier server's.
    fn add(&mut self, kind: Kind, mount: &Arc<Mount>, descriptor: &Arc<Descriptor>, is_uncertain: bool) {
        let own = &descriptor.own_name;
        let is_taken = |name: &str| self.spellings[kind as usize].contains_key(name);
        let bare = own.strip_prefix(&mount.prefix).filter(|_| mount.dedups_prefix).unwrap_or(own);
        let prefixed = |prefix: &str| (format!("{prefix}{bare}"), names::exposed(prefix, bare));
        let mut alias = None;
        let (name, exposed) = match kind {
            Kind::Resource if is_taken(own) => {
                (uri::normalize(own).into_owned(), format!("{QUALIFIED_URI_PREFIX}{}:{own}", mount.name))
            }
            Kind::Resource => (uri::normalize(own).into_owned(), own.to_string()),
            _ if !mount.prefix.is_empty() => prefixed(&mount.prefix),
            // Add a prefix if the name could be mistaken for another server's, whose rules would then apply to it.
            _ if is_taken(own) || self.owner_by_prefix(own).is_some() => prefixed(&format!("{}.", mount.name)),
            _ if is_uncertain => {
                alias = Some(own.clone());
                prefixed(&format!("{}.", mount.name))
            }
            _ => (own.to_string(), own.to_string()),
        };
        let spellings = if kind == Kind::Resource { vec![&exposed] } else { vec![&name, &exposed] };
        if spellings.iter().any(|spelling| is_taken(spelling)) {
            return log::warn!(
                "server {}: the name {name} is taken, so it is left out; give the server another prefix",
                mount.name
            );
        }
        let item = Arc::new(Item {
            name: (&*name).into(),
            exposed: (&*exposed).into(),
            alias,
            kind,
            mount: mount.clone(),
            descriptor: descriptor.clone(),
        });
        self.spellings[kind as usize]
            .extend(spellings.into_iter().map(|spelling| (Arc::from(&**spelling), item.clone())));
        if mount.internal_tool != Some(own) && !descriptor.stored.is_withheld {
            self.items[kind as usize].push(item);
        }
    }

    pub fn items(&self, kind: Kind) -> &[Arc<Item>] {
        &self.items[kind as usize]
    }

    pub fn templates(&self) -> &[Arc<Item>] {
        &self.templates
    }

    pub fn server_listing(&self, server: &str) -> Option<&ServerListing> {
        self.listings.iter().find(|listing| *listing.mount.name == *server)
    }

    pub fn listed(&self, kind: Kind, name: &str) -> Option<&Arc<Item>> {
        self.spellings[kind as usize].get(name)
    }

    fn owner_by_prefix<'a>(&self, name: &'a str) -> Option<(&ServerListing, &'a str)> {
        let owners = self.listings.iter().filter_map(|listing| Some((listing, listing.mount.strip_prefix(name)?)));
        owners.min_by_key(|(_, rest)| rest.len())
    }

    /// Reads `NAME.tool` and `NAME__tool` for an unprefixed server that comes after another.
    fn owner_by_name<'a>(&self, name: &'a str) -> Option<(&ServerListing, &'a str)> {
        self.listings.iter().filter(|listing| listing.mount.is_catch_all()).skip(1).find_map(|listing| {
            let rest = name.strip_prefix(&*listing.mount.name)?;
            Some((listing, rest.strip_prefix('.').or_else(|| rest.strip_prefix("__"))?))
        })
    }

    /// Returns the servers that might offer a name but have not been listed yet.
    pub(super) fn unlisted_candidates(&self, kind: Kind, name: &str) -> Vec<&ServerListing> {
        let owner = self.owner_by_prefix(name).filter(|_| kind != Kind::Resource);
        let candidates: Vec<_> = match owner {
            Some((listing, _)) => vec![listing],
            None => self
                .listings
                .iter()
                .filter(|listing| kind == Kind::Resource || listing.mount.prefix.is_empty())
                .collect(),
        };
        let wanted = |listing: &&ServerListing| {
            listing.descriptors().is_none() && (listing.mount.start != StartMode::OnSync || listing.error().is_some())
        };
        candidates.into_iter().filter(wanted).collect()
    }

    pub fn resolve(&self, kind: Kind, name: &str) -> Resolution {
        if let Some(item) = self.listed(kind, name) {
            return Resolution::Found(item.target());
        }
        let qualified =
            self.owner_by_name(name).filter(|_| kind != Kind::Resource && self.owner_by_prefix(name).is_none());
        let owner = match kind {
            Kind::Resource => self.owner_of_uri(name).map(|listing| (listing, name)),
            _ => self.owner_by_prefix(name).or(qualified).or_else(|| self.catch_all().map(|listing| (listing, name))),
        };
        let Some((listing, own_name)) = owner else {
            return Resolution::Unknown(format!("no server offers {name:.200}"));
        };
        let (server, target) = (&listing.mount.name, Target::unlisted(kind, &listing.mount, own_name));
        if let Some(item) = self.listed(kind, &target.name).filter(|item| Arc::ptr_eq(&item.mount, &listing.mount)) {
            return Resolution::Found(item.target());
        }
        let allows_unlisted = match kind {
            Kind::Resource => true,
            _ if qualified.is_some() => false,
            Kind::Prompt => listing.mount.accepts_unlisted,
            _ => listing.mount.accepts_unlisted && listing.mount.selection.includes_name(own_name),
        };
        match &listing.state {
            ListingState::Listed(..) if allows_unlisted => Resolution::Found(target),
            ListingState::Listed(..) => {
                Resolution::Unknown(format!("the server {server} does not offer {own_name:.200}"))
            }
            ListingState::Failed(error) => {
                Resolution::Unavailable(target, format!("the server {server} is unavailable: {error}"))
            }
            ListingState::Listing(_) => {
                Resolution::Unavailable(target, format!("the server {server} is still starting; try again shortly"))
            }
            ListingState::Unlisted => {
                Resolution::Unavailable(target, format!("the server {server} has not been synced; run syncMcpTools"))
            }
        }
    }

    fn catch_all(&self) -> Option<&ServerListing> {
        self.listings.iter().find(|listing| listing.mount.is_catch_all())
    }

    /// Finds the server for an unlisted URI: by template, else the only server using its scheme, else the catch-all.
    fn owner_of_uri(&self, uri: &str) -> Option<&ServerListing> {
        if let Some(template) = self
            .templates
            .iter()
            .find(|template| *template.name == *uri || names::matches_template(&template.name, uri))
        {
            return self.server_listing(&template.mount.name);
        }
        let scheme = uri.split_inclusive(':').next()?;
        let mut users = self.listings.iter().filter(|listing| {
            listing.descriptors().is_some_and(|descriptors| {
                descriptors
                    .of(Kind::Resource)
                    .iter()
                    .chain(&descriptors.templates)
                    .any(|descriptor| descriptor.own_name.starts_with(scheme))
            })
        });
        users.next().filter(|_| users.next().is_none()).or_else(|| self.catch_all())
    }
}
