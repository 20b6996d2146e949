//! Reads the catalogue, after waiting for the listings that are missing or have expired.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::{timeout, timeout_at};

use super::freshness::Use;
use super::{Catalog, Index, ListingState, Resolution, ServerListing, StartMode};
use crate::types::principal::Principal;
use crate::types::tool::Kind;

impl Catalog {
    /// Returns the index, once the servers that are starting have had their time.
    pub async fn index_after_startup(&self) -> Arc<Index> {
        let index = self.index();
        join_all(index.listings.iter().map(|listing| self.wait_for_listing(listing))).await;
        self.index()
    }

    /// The same, for one principal's list of one kind.
    pub async fn index_for(&self, principal: &Principal, kind: Kind) -> Arc<Index> {
        let index = self.index();
        index.listings.iter().for_each(|listing| listing.mount.server.wanted_by(principal));
        let index = self.index_after_startup().await;
        if kind != Kind::Tool {
            join_all(index.listings.iter().map(|listing| self.wait_for_side_lists(listing))).await;
        }
        self.index()
    }

    pub async fn wait_for_listing(&self, listing: &ServerListing) {
        let startup_wait = *self.startup_wait.lock();
        let wait = match &listing.state {
            ListingState::Listing(since) => startup_wait.checked_sub(since.elapsed()),
            ListingState::Unlisted if listing.mount.start != StartMode::OnSync => Some(startup_wait),
            ListingState::Listed(listed, None) => listed.freshness.wait_before(Use::List),
            _ => None,
        };
        if let Some(wait) = wait {
            let _ = timeout(wait, self.request(listing.mount.name.clone(), false)).await;
        }
    }

    async fn wait_for_side_lists(&self, listing: &ServerListing) {
        let Some(partial) = listing.descriptors().filter(|listed| listed.is_partial) else { return };
        let deadline = partial.freshness.listed_at + *self.startup_wait.lock();
        let is_whole = |index: &Arc<Index>| {
            index
                .server_listing(&listing.mount.name)
                .and_then(ServerListing::descriptors)
                .is_none_or(|now| !now.is_partial)
        };
        let _ = timeout_at(deadline.into(), self.index.clone().wait_for(is_whole)).await;
    }

    /// Resolves a name to its target.
    pub async fn resolve(&self, principal: &Principal, kind: Kind, name: &str) -> Resolution {
        let index = self.index();
        let Some(item) = index.listed(kind, name) else {
            Box::pin(self.wait_for_owners(principal, kind, name)).await;
            return self.index().resolve(kind, name);
        };
        let Some(wait) = item.listing.freshness.wait_before(Use::Call) else { return Resolution::Found(item.target()) };
        let _ = Box::pin(timeout(wait, self.request(item.mount.name.clone(), false))).await;
        self.index().resolve(kind, name)
    }

    /// Waits for the servers that might turn out to offer a name.
    async fn wait_for_owners(&self, principal: &Principal, kind: Kind, name: &str) {
        let index = self.index();
        let owners = index.possible_owners(kind, name);
        owners.iter().for_each(|listing| listing.mount.server.wanted_by(principal));
        if !self.wait_for_only_candidate(kind, name).await {
            join_all(owners.iter().map(|listing| self.wait_for_listing(listing))).await;
        }
        if kind != Kind::Tool {
            let index = self.index();
            join_all(index.possible_owners(kind, name).into_iter().map(|listing| self.wait_for_side_lists(listing)))
                .await;
        }
    }

    /// If just one server that is not listed could offer a name, it gets the call's whole time-out to start. Returns
    /// whether that was the case.
    async fn wait_for_only_candidate(&self, kind: Kind, name: &str) -> bool {
        loop {
            let index = self.index();
            let [only] = index.unlisted_candidates(kind, name)[..] else { return false };
            if kind == Kind::Resource {
                return false;
            }
            // Waiting counts against `max_in_flight`, so that calls cannot pile up on a server that never starts.
            let Ok(_permit) = only.mount.slots.try_acquire() else { return true };
            let listed = timeout(only.mount.timeout, self.request(only.mount.name.clone(), false)).await;
            let is_replaced =
                self.index().server_listing(&only.mount.name).is_some_and(|now| !Arc::ptr_eq(&now.mount, &only.mount));
            if !(matches!(listed, Ok(None)) && is_replaced) {
                return true;
            }
        }
    }
}
