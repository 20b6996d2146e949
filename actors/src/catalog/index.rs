//! An immutable snapshot of what all servers offer. Every accepted spelling of a name resolves to the same item.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::server_listing::{Descriptor, Descriptors};
use super::uris::{self, SchemeOwners};
use super::{Item, ListingState, Mount, Resolution, ServerListing, StartMode, Target, docker, links, names};
use crate::policy::uri;
use crate::types::tool::Kind;

#[derive(Default)]
pub(crate) struct Index {
    pub listings: Vec<ServerListing>,
    /// Indexed by [`Kind`].
    items: [Vec<Arc<Item>>; 3],
    spellings: [HashMap<Arc<str>, Arc<Item>>; 3],
    templates: Vec<Arc<Item>>,
    pub(super) scheme_owners: SchemeOwners,
    /// The tools of the servers that have views, by their own names. A view knows no other names.
    view_tools: HashMap<Arc<str>, Vec<Arc<Item>>>,
}

impl Index {
    pub(super) fn of(listings: Vec<ServerListing>) -> Self {
        let scheme_owners = uris::scheme_owners(&listings);
        let mut index = Self { listings: listings.clone(), scheme_owners, ..Self::default() };
        // Resources come first, because a tool's definition may name one.
        for kind in [Kind::Resource, Kind::Tool, Kind::Prompt] {
            // An unprefixed name belongs to the first unprefixed server that offers it, whether or not that is up.
            let mut follows_unlisted = false;
            for ServerListing { mount, state } in &listings {
                let ListingState::Listed(listing, _) = state else {
                    follows_unlisted |= mount.is_catch_all();
                    continue;
                };
                let is_uncertain = follows_unlisted && mount.is_catch_all();
                listing
                    .of(kind)
                    .iter()
                    .for_each(|descriptor| index.add(kind, mount, listing, descriptor, is_uncertain));
                if kind == Kind::Resource {
                    index.add_templates(mount, listing);
                }
            }
        }
        index
    }

    fn add_templates(&mut self, mount: &Arc<Mount>, listing: &Arc<Descriptors>) {
        let taken: HashSet<_> = self.templates.iter().map(|template| template.name.clone()).collect();
        self.templates.extend(listing.templates.iter().map(|descriptor| {
            let name = descriptor.own_name.clone();
            Arc::new(Item {
                exposed: if taken.contains(&name) { uris::qualified(&mount.name, &name).into() } else { name.clone() },
                name,
                alias: None,
                kind: Kind::Resource,
                mount: mount.clone(),
                descriptor: descriptor.clone(),
                listing: listing.clone(),
                with_qualified_view: None,
            })
        }));
    }

    /// `is_uncertain` means that the server's unprefixed names may turn out to be an earlier server's.
    fn add(
        &mut self,
        kind: Kind,
        mount: &Arc<Mount>,
        listing: &Arc<Descriptors>,
        descriptor: &Arc<Descriptor>,
        is_uncertain: bool,
    ) {
        let own = &descriptor.own_name;
        let is_taken = |name: &str| self.spellings[kind as usize].contains_key(name);
        let bare = own.strip_prefix(&mount.prefix).filter(|_| mount.dedups_prefix).unwrap_or(own);
        let prefixed = |prefix: &str| (format!("{prefix}{bare}"), names::exposed(prefix, bare));
        let mut alias = None;
        let (name, exposed) = match kind {
            Kind::Resource if is_taken(own) => (uri::normalize(own).into_owned(), uris::qualified(&mount.name, own)),
            Kind::Resource => (uri::normalize(own).into_owned(), own.to_string()),
            _ if !mount.prefix.is_empty() => prefixed(&mount.prefix),
            // Add a prefix if the name could be mistaken for another server's, whose rules would then apply to it.
            _ if is_taken(own) || self.owner_by_prefix(own).is_some() => prefixed(&format!("{}.", mount.name)),
            _ if is_uncertain => {
                alias = Some(own.clone());
                prefixed(&format!("{}.", mount.name))
            }
            _ => (own.to_string(), names::exposed_without_prefix(own)),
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
            listing: listing.clone(),
            with_qualified_view: links::replace_view(&descriptor.definition, &|uri| self.uri_for_clients(mount, uri)),
        });
        if kind == Kind::Tool && listing.has_views {
            self.view_tools.entry(own.clone()).or_default().push(item.clone());
        }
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
        let wanted = |listing: &&ServerListing| {
            listing.descriptors().is_none() && (listing.mount.start != StartMode::OnSync || listing.error().is_some())
        };
        self.possible_owners(kind, name).into_iter().filter(wanted).collect()
    }

    pub fn resolve(&self, kind: Kind, name: &str) -> Resolution {
        if let Some(item) = self.listed(kind, name) {
            return Resolution::Found(item.target());
        }
        if let Some(resolution) = self.resolve_for_view(name).filter(|_| kind == Kind::Tool) {
            return resolution;
        }
        let by_uri = (kind == Kind::Resource).then(|| self.owner_of_uri(name)).flatten();
        let qualified =
            self.owner_by_name(name).filter(|_| kind != Kind::Resource && self.owner_by_prefix(name).is_none());
        let owner = match kind {
            Kind::Resource => by_uri.as_ref().map(|(listing, own_uri)| (*listing, &**own_uri)),
            _ => self.owner_by_prefix(name).or(qualified).or_else(|| self.catch_all().map(|listing| (listing, name))),
        };
        let Some((listing, own_name)) = owner else {
            return Resolution::Unknown(format!("no server offers {name:.200}"));
        };
        let (server, target) = (&listing.mount.name, Target::unlisted(kind, &listing.mount, own_name));
        let own_item = |name: &str| self.listed(kind, name).filter(|item| Arc::ptr_eq(&item.mount, &listing.mount));
        let as_qualified = || own_item(&uris::qualified(server, own_name)).filter(|_| kind == Kind::Resource);
        if let Some(item) = own_item(&target.name).or_else(as_qualified) {
            return Resolution::Found(item.target());
        }
        let allows_unlisted = match kind {
            Kind::Resource => true,
            _ if qualified.is_some() => false,
            Kind::Prompt => listing.mount.accepts_unlisted,
            _ => listing.mount.accepts_unlisted && listing.mount.selection.includes_name(own_name),
        };
        match &listing.state {
            ListingState::Listed(listed, _)
                if kind == Kind::Tool
                    && listed.is_docker_gateway
                    && docker::is_withheld(own_name, &listing.mount.selection) =>
            {
                Resolution::Unknown(format!(
                    "{own_name:.200} manages Docker's gateway, so it is withheld unless the config names it"
                ))
            }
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

    /// Resolves the bare name by which a view calls a tool of its own server.
    fn resolve_for_view(&self, name: &str) -> Option<Resolution> {
        let may_be_unprefixed = self.catch_all().is_some_and(|listing| listing.descriptors().is_none());
        Some(match &self.view_tools.get(name).filter(|_| !may_be_unprefixed)?[..] {
            [only] => Resolution::Found(only.target()),
            several => {
                let names: Vec<_> = several.iter().map(|tool| &*tool.exposed).collect();
                Resolution::Unknown(format!("several servers offer {name:.200}; call one of {}", names.join(", ")))
            }
        })
    }

    /// Returns the servers that would offer a name if it had been added since they were listed.
    pub(super) fn possible_owners(&self, kind: Kind, name: &str) -> Vec<&ServerListing> {
        match self.owner_by_prefix(name).filter(|_| kind != Kind::Resource) {
            Some((listing, _)) => vec![listing],
            None => self
                .listings
                .iter()
                .filter(|listing| kind == Kind::Resource || listing.mount.prefix.is_empty())
                .collect(),
        }
    }

    pub(super) fn catch_all(&self) -> Option<&ServerListing> {
        self.listings.iter().find(|listing| listing.mount.is_catch_all())
    }
}
