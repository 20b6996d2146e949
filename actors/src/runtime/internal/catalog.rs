//! The servers, and what they offer.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast;

use super::CatalogApi;
use crate::catalog::{Catalog, Item, ListingState, Mount, Notice, ServerListing};
use crate::ledger::pin::ToolChange;
use crate::runtime::HttpRegistration;
use crate::types::error::{Error, Result};
use crate::types::principal::{Principal, Role};
use crate::types::time::Timestamp;
use crate::types::tool::{Health, Kind, ServerState};

pub struct ServerInfo {
    pub id: String,
    pub name: String,
    pub location: String,
    pub prefix: String,
    pub created_at: Timestamp,
    pub health: Health,
    pub tool_count: usize,
    pub instructions: Option<String>,
    /// Whether it uses logins, and whether it is waiting for its first.
    pub takes_logins: bool,
    pub needs_login: bool,
    /// Whether it has refused a request for lack of a token.
    pub is_challenged: bool,
}

impl ServerInfo {
    fn of(server_listing: &ServerListing) -> Self {
        let Mount { name, location, prefix, stored, server, oauth, .. } = &*server_listing.mount;
        let listed = match server_listing.state {
            ListingState::Unlisted => ServerState::Idle,
            ListingState::Listing(_) => ServerState::Starting,
            ListingState::Listed(_, None) => ServerState::Ready,
            ListingState::Listed(_, Some(_)) | ListingState::Failed(_) => ServerState::Down,
        };
        let mut health = server.health().unwrap_or_default();
        if matches!(health.state, ServerState::Idle | ServerState::Ready) {
            health.state = listed;
        }
        let is_empty = server_listing.descriptors().is_some_and(|descriptors| descriptors.of(Kind::Tool).is_empty());
        let needs_login = oauth.as_ref().is_some_and(|oauth| oauth.needs_login());
        let quoted = shlex::try_quote(name).unwrap_or_default();
        let is_challenged = oauth.as_ref().is_some_and(|oauth| oauth.is_challenged());
        if needs_login && (health.state != ServerState::Down || is_challenged) {
            health.error = Some(format!("it needs a login; run `sentinel login {quoted}`"));
        }
        health.error = health.error.or_else(|| {
            server_listing
                .error()
                .or(server_listing.mount.empty_hint.as_deref().filter(|_| is_empty))
                .map(str::to_owned)
        });
        Self {
            id: stored.id.clone(),
            takes_logins: oauth.as_ref().is_some_and(|oauth| oauth.takes_logins() || oauth.has_shared_login()),
            needs_login,
            is_challenged,
            name: name.to_string(),
            location: location.clone(),
            prefix: prefix.clone(),
            created_at: stored.created_at,
            health,
            tool_count: server_listing
                .descriptors()
                .map_or(0, |descriptors| descriptors.tool_count(&server_listing.mount)),
            instructions: server_listing.descriptors().and_then(|descriptors| descriptors.instructions.clone()),
        }
    }
}

impl<'a> CatalogApi<'a> {
    fn catalog(self) -> &'a Catalog {
        &self.0.calls.pipeline.catalog
    }

    pub async fn register(self, by: &Principal, registration: HttpRegistration) -> Result<()> {
        by.require(Role::Admin, "register a server")?;
        self.0.registry.register(by, registration).await
    }

    pub async fn sync_as(self, by: &Principal, server: &str) -> Result<usize> {
        self.0.registry.sync(server, by.name()).await
    }

    /// Leaves out the poll tools, which Senteniel's clients do not expect among the servers.
    pub fn servers(self) -> Vec<ServerInfo> {
        self.catalog().index().listings.iter().filter(|listing| listing.mount.is_pollable).map(ServerInfo::of).collect()
    }

    /// Waits briefly for the servers that are starting, or that have not been needed yet, to be listed.
    pub async fn settle(self) {
        self.catalog().index_after_startup().await;
    }

    pub fn notices(self) -> broadcast::Receiver<Notice> {
        self.catalog().notices()
    }

    pub fn listed(self, kind: Kind, name: &str) -> Option<Arc<Item>> {
        self.catalog().index().listed(kind, name).cloned()
    }

    /// Every tool of one server, whatever policy says.
    pub async fn tools_of(self, server: &str) -> Vec<Arc<Item>> {
        if let Some(listing) = self.catalog().index().server_listing(server) {
            self.catalog().wait_for_listing(listing).await;
        }
        self.catalog().index().items(Kind::Tool).iter().filter(|item| item.server() == server).cloned().collect()
    }

    pub async fn all_tools(self) -> Vec<Arc<Item>> {
        self.catalog().index_after_startup().await.items(Kind::Tool).to_vec()
    }

    /// The items that `viewer` could get past policy with some arguments.
    pub async fn offered(self, viewer: &Principal, kind: Kind) -> Vec<Arc<Item>> {
        self.0.calls.pipeline.offered(viewer, "", self.catalog().index_for(viewer, kind).await.items(kind)).await
    }

    /// The tools of [`CatalogApi::offered`] that are known after at most this long.
    pub async fn offered_within(self, viewer: &Principal, wait: Duration) -> Vec<Arc<Item>> {
        let _ = tokio::time::timeout(wait, self.catalog().index_for(viewer, Kind::Tool)).await;
        self.0.calls.pipeline.offered(viewer, "", self.catalog().index().items(Kind::Tool)).await
    }

    /// A template is judged as if it were a URI, so a glob that ends in `*` covers its expressions.
    pub async fn offered_templates(self, viewer: &Principal) -> Vec<Arc<Item>> {
        self.0
            .calls
            .pipeline
            .offered(viewer, "", self.catalog().index_for(viewer, Kind::Resource).await.templates())
            .await
    }

    pub async fn tool_changes(self, viewer: &Principal) -> Result<Vec<ToolChange>> {
        viewer.require(Role::Viewer, "see changed tools")?;
        let (mut changes, index) = (self.0.ledger().tool_changes().await?, self.catalog().index());
        let is_here = |change: &ToolChange| index.server_listing(&change.server).is_some();
        // A server that was removed while Sentinel was stopped has left its change behind. Another node may still have it.
        if self.0.calls.is_long_lived() && !changes.iter().all(is_here) && self.0.ledger().peers().await?.is_empty() {
            changes.retain(is_here);
        }
        Ok(changes)
    }

    /// Asks each HTTP server that seemed to be up whether it still is. Nothing else would notice until its next call.
    pub async fn check_servers(self) {
        let index = self.catalog().index();
        let listed = index.listings.iter().filter(|listing| matches!(listing.state, ListingState::Listed(_, None)));
        futures_util::future::join_all(listed.map(|listing| listing.mount.server.check())).await;
    }

    pub(in crate::runtime) async fn accept_tool(
        self,
        by: &Principal,
        server: &str,
        tool: &str,
        pin: Option<&str>,
    ) -> Result<()> {
        by.require(Role::Approver, "accept a tool's new definition")?;
        let catalog = self.catalog();
        let own_name = catalog
            .index()
            .listed(Kind::Tool, tool)
            .filter(|item| item.server() == server)
            .map(|item| item.descriptor.own_name.clone());
        let change = self.0.ledger().tool_changes().await?.into_iter().find(|change| {
            change.server == server && (change.tool == tool || Some(&*change.tool) == own_name.as_deref())
        });
        let change = change.ok_or_else(|| Error::NotFound(format!("no change of {tool:.200} on the server {server:.200} waits to be accepted; `sentinel pins` lists those that do")))?;
        if pin.is_some_and(|pin| pin != change.pin()) || !self.0.ledger().accept_tool(change, by.name().into()).await? {
            return Err(Error::Conflict(
                "the definition has changed again, so it was not accepted; review it once more".into(),
            ));
        }
        // Other nodes notice within a second. If the server is down or is not this node's, the pin still holds.
        let _ = tokio::time::timeout(Duration::from_secs(5), catalog.sync(server)).await;
        Ok(())
    }
}
