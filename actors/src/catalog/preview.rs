//! What the catalogue would be with other servers, before they are put in force.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::server_listing::Descriptors;
use super::{Catalog, Index, ListingState, Mount, ServerListing};
use crate::types::tool::Kind;

impl Catalog {
    /// Only the servers that could own one of these names are asked for their lists. Nothing is stored or pinned.
    pub async fn preview(&self, mounts: Vec<Arc<Mount>>, names: &[(Kind, &str)], timeout: Duration) -> Index {
        let current = self.index();
        let known = |mount: Arc<Mount>| {
            let same = current.listings.iter().find(|listing| Arc::ptr_eq(&listing.mount, &mount));
            let listed = same.filter(|listing| listing.descriptors().is_some()).cloned();
            listed.unwrap_or(ServerListing { mount, state: ListingState::Unlisted })
        };
        let so_far = Index::of(mounts.into_iter().map(known).collect());
        let needed: Vec<_> = names.iter().flat_map(|(kind, name)| so_far.unlisted_candidates(*kind, name)).collect();
        let completed = so_far.listings.iter().map(async |listing| {
            let mount = listing.mount.clone();
            if !needed.iter().any(|needed| std::ptr::eq(*needed, listing)) {
                return listing.clone();
            }
            let state = match tokio::time::timeout(timeout, mount.server.list()).await {
                Ok(Ok(listed)) => ListingState::Listed(Arc::new(Descriptors::from(listed, &mount)), None),
                Ok(Err(failure)) => ListingState::Failed(failure.to_string()),
                Err(_) => {
                    ListingState::Failed(format!("it did not answer within {}", humantime::format_duration(timeout)))
                }
            };
            ServerListing { mount, state }
        });
        Index::of(join_all(completed).await)
    }
}
