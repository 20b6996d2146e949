//! Finds the server for a resource's URI. A URI that would lead to the wrong one is *qualified* with its server's name.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Index, Mount, ServerListing, names};
use crate::types::tool::Kind;

/// For each scheme that is listed, the position of the only server that lists it.
pub(super) type SchemeOwners = HashMap<String, Option<usize>>;

const VIEW_SCHEME: &str = "ui://";

fn scheme(uri: &str) -> &str {
    uri.split_inclusive(':').next().unwrap_or_default()
}

pub(super) fn scheme_owners(listings: &[ServerListing]) -> SchemeOwners {
    let mut owners = SchemeOwners::new();
    for (position, listed) in listings.iter().enumerate().filter_map(|(at, listing)| Some((at, listing.descriptors()?)))
    {
        for descriptor in listed.of(Kind::Resource).iter().chain(&listed.templates) {
            let owner = owners.entry(scheme(&descriptor.own_name).into()).or_insert(Some(position));
            *owner = owner.filter(|owner| *owner == position);
        }
    }
    owners
}

pub(super) fn is_view(uri: &str) -> bool {
    uri.starts_with(VIEW_SCHEME)
}

fn plain_start(server: &str) -> String {
    format!("sentinel:{server}:")
}

fn view_start(server: &str) -> String {
    format!("{VIEW_SCHEME}sentinel/{}/", url::form_urlencoded::byte_serialize(server.as_bytes()).collect::<String>())
}

/// A view keeps its scheme, because hosts show no other.
pub(super) fn qualified(server: &str, uri: &str) -> String {
    match uri.strip_prefix(VIEW_SCHEME) {
        Some(rest) => view_start(server) + rest,
        None => plain_start(server) + uri,
    }
}

impl Index {
    /// Returns the server for a URI that is not listed, and the URI as that server knows it.
    pub(super) fn owner_of_uri(&self, uri: &str) -> Option<(&ServerListing, String)> {
        self.owner_by_qualifier(uri).or_else(|| {
            let by_scheme = || self.listings.get((*self.scheme_owners.get(scheme(uri))?)?);
            let owner = self.owner_by_template(uri).or_else(by_scheme).or_else(|| self.catch_all());
            Some((owner.or_else(|| self.only_resource_server())?, uri.into()))
        })
    }

    fn owner_by_qualifier(&self, uri: &str) -> Option<(&ServerListing, String)> {
        let own_uri = |mount: &Mount| {
            let view = || Some(format!("{VIEW_SCHEME}{}", uri.strip_prefix(&view_start(&mount.name))?));
            uri.strip_prefix(&plain_start(&mount.name)).map(str::to_owned).or_else(view)
        };
        let servers =
            self.listings.iter().filter(|listing| listing.mount.accepts_unlisted || listing.serves_resources());
        servers.filter_map(|listing| Some((listing, own_uri(&listing.mount)?))).min_by_key(|(_, own)| own.len())
    }

    fn owner_by_template(&self, uri: &str) -> Option<&ServerListing> {
        let template = self
            .templates()
            .iter()
            .find(|template| *template.name == *uri || names::matches_template(&template.name, uri))?;
        self.server_listing(&template.mount.name)
    }

    fn only_resource_server(&self) -> Option<&ServerListing> {
        let mut servers = self.listings.iter().filter(|listing| listing.serves_resources());
        servers.next().filter(|_| servers.next().is_none())
    }

    /// Returns the URI to show in place of one that a server hands out, or `None` if it can stay as it is.
    pub fn uri_for_clients(&self, from: &Arc<Mount>, uri: &str) -> Option<String> {
        let is_web = ["http:", "https:"].contains(&scheme(uri));
        let leads_back = match self.listed(Kind::Resource, uri) {
            Some(item) => item.mount.name == from.name && *item.descriptor.own_name == *uri,
            None => match self.owner_of_uri(uri) {
                Some((owner, own)) => owner.mount.name == from.name && own == uri,
                // A client may fetch such a link by itself, so it is changed only if it would lead to another server.
                None => is_web,
            },
        };
        // The links of a server without resources are meant for the client itself.
        let can_be_read = self.server_listing(&from.name).is_some_and(ServerListing::serves_resources);
        (can_be_read && !leads_back).then(|| qualified(&from.name, uri))
    }
}
