//! What Sentinel's own doors need from the runtime beyond its public face. None of this is a stable interface.

use std::sync::Arc;

use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use super::{HttpRegistration, Runtime, Setup};
use crate::call::{Answers, Outcome};
use crate::catalog::{Catalog, Item, ListingState, Mount, Notice, Resolution, ServerListing, Target};
use crate::lease::LeaseState;
use crate::ledger::{CallFilter, CallRecord};
use crate::protocol::json::{Object, RawValue};
use crate::protocol::mcp::{Answer, RpcError, code};
use crate::types::arguments::Arguments;
use crate::types::decision::Decision;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::{Principal, Role};
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::{Health, Kind, Observer, Requester, ServerState};

pub struct ServerInfo {
    pub id: String,
    pub name: String,
    pub location: String,
    pub prefix: String,
    pub created_at: Timestamp,
    pub health: Health,
    pub tool_count: usize,
    pub instructions: Option<String>,
}

impl ServerInfo {
    fn of(server_listing: &ServerListing) -> Self {
        let Mount { name, location, prefix, stored, server, .. } = &*server_listing.mount;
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
        health.error = health.error.or_else(|| {
            server_listing
                .error()
                .or(server_listing.mount.empty_hint.as_deref().filter(|_| is_empty))
                .map(str::to_owned)
        });
        Self {
            id: stored.id.clone(),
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

/// A resource that is being watched, until this is dropped.
pub struct Subscription {
    mount: std::sync::Weak<Mount>,
    server: Arc<str>,
    own_uri: Arc<str>,
}

impl Subscription {
    pub fn covers(&self, server: &str, uri: &str) -> bool {
        *self.server == *server && *self.own_uri == *uri
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.mount.upgrade().inspect(|mount| mount.server.unwatch(&self.own_uri));
    }
}

#[doc(hidden)]
impl Runtime {
    fn catalog(&self) -> &Catalog {
        &self.0.calls.pipeline.catalog
    }

    /// Swaps in new servers, rules and limits. Servers that have not changed are not restarted.
    pub async fn reconfigure(&self, mut setup: Setup) -> Result<()> {
        let (policy, settings) = (std::mem::take(&mut setup.policy), setup.call_settings());
        let (limits, polls, runs) = (std::mem::take(&mut setup.limits), setup.polls.clone(), setup.runs.clone());
        self.0.registry.configure(setup).await?;
        self.0.calls.pipeline.throttle.replace(limits).await?;
        self.0.polls.reconfigure(polls);
        self.0.runs.reconfigure(runs);
        self.0.calls.pipeline.policy.replace(policy).await?;
        self.0.calls.pipeline.settings.store(Arc::new(settings));
        self.catalog().notify_all_lists_changed();
        Ok(())
    }

    pub fn stopping(&self) -> &CancellationToken {
        self.0.calls.stopping()
    }

    /// Whether calls can be taken now.
    pub async fn readiness(&self) -> Result<()> {
        match self.0.heartbeat.lease_state().await {
            LeaseState::Held(()) if !self.stopping().is_cancelled() => {
                self.0.calls.pipeline.ledger.peers().await.map(drop)
            }
            LeaseState::Stale((), why) | LeaseState::Vacant(Some(why)) => Err(Error::Unavailable(why)),
            _ => Err(Error::Unavailable("Sentinel is shutting down".into())),
        }
    }

    pub async fn advertise(&self, url: String) -> Result<()> {
        self.0.calls.pipeline.ledger.advertise(url).await
    }

    pub async fn serving_peers(&self) -> Result<Vec<String>> {
        self.0.lease.serving_peers().await
    }

    /// A keyed digest that every node of this database computes alike.
    pub fn digest(&self, purpose: &str, parts: &[&str]) -> String {
        self.0.calls.pipeline.ledger.keys().digest(purpose, parts)
    }

    pub fn metrics(&self) -> String {
        let metrics = &self.0.calls.pipeline.metrics;
        metrics.live_polls.set(self.0.polls.running_here() as i64);
        metrics.live_runs.set(self.0.runs.running_here() as i64);
        metrics.set_servers(
            self.servers()
                .iter()
                .map(|server| (&*server.name, server.health.state == ServerState::Ready, server.health.restarts)),
        );
        let index = self.catalog().index();
        let tools = index
            .listings
            .iter()
            .filter_map(ServerListing::descriptors)
            .flat_map(|descriptors| descriptors.of(Kind::Tool));
        metrics.withheld.set(tools.filter(|tool| tool.stored.is_withheld).count() as i64);
        metrics.render()
    }

    pub async fn calls(&self, viewer: &Principal, filter: CallFilter) -> Result<Vec<CallRecord>> {
        match filter.visible_to(viewer) {
            Some(filter) => self.0.calls.pipeline.ledger.calls(filter).await,
            None => Ok(Vec::new()),
        }
    }

    pub async fn outcome(&self, record: &CallRecord) -> Result<Outcome> {
        self.0.calls.outcome_of(record).await
    }

    pub async fn wait_observing(
        &self,
        viewer: &Principal,
        call: CallId,
        observer: Option<Observer>,
    ) -> Result<Outcome> {
        self.0.calls.wait(viewer, call, observer).await
    }

    /// Waits until a call no longer has this status.
    pub async fn wait_for_move(&self, viewer: &Principal, call: CallId, from: CallStatus) -> Result<CallRecord> {
        self.0.calls.watch(viewer, call, None, |status| status != from).await
    }

    /// The caller has the outcome of its held call, so a repeat of the request is a new call.
    pub async fn collected(&self, call: CallId) -> Result<()> {
        self.0.calls.pipeline.ledger.stop_joining(call).await
    }

    pub async fn answer(&self, answers: Answers) -> Result<Outcome> {
        self.0.calls.answer(answers).await
    }

    pub async fn exact_arguments(&self, viewer: &Principal, call: CallId) -> Result<Option<Arguments>> {
        self.0.calls.exact_arguments(viewer, call).await
    }

    pub async fn register(&self, by: &Principal, registration: HttpRegistration) -> Result<()> {
        by.require(Role::Admin, "register a server")?;
        self.0.registry.register(by, registration).await
    }

    pub async fn sync_as(&self, by: &Principal, server: &str) -> Result<usize> {
        self.0.registry.sync(server, by.name()).await
    }

    /// Without the poll tools, which are Sentinel's own and which Senteniel's clients do not expect here.
    pub fn servers(&self) -> Vec<ServerInfo> {
        self.catalog()
            .index()
            .listings
            .iter()
            .filter(|server_listing| server_listing.mount.is_pollable)
            .map(ServerInfo::of)
            .collect()
    }

    /// Gives the servers that are starting, or have not been needed yet, a short while to be listed.
    pub async fn settle(&self) {
        self.catalog().index_after_startup().await;
    }

    pub fn notices(&self) -> broadcast::Receiver<Notice> {
        self.catalog().notices()
    }

    pub fn listed(&self, kind: Kind, name: &str) -> Option<Arc<Item>> {
        self.catalog().index().listed(kind, name).cloned()
    }

    /// Every tool of one server, whatever policy says.
    pub async fn tools_of(&self, server: &str) -> Vec<Arc<Item>> {
        if let Some(server_listing) = self.catalog().index().server_listing(server) {
            self.catalog().wait_for_startup(server_listing).await;
        }
        self.catalog().index().items(Kind::Tool).iter().filter(|item| item.server() == server).cloned().collect()
    }

    pub async fn all_tools(&self) -> Vec<Arc<Item>> {
        self.catalog().index_after_startup().await.items(Kind::Tool).to_vec()
    }

    /// What `viewer` could get past policy with some arguments.
    pub async fn offered(&self, viewer: &Principal, kind: Kind) -> Vec<Arc<Item>> {
        let index = self.catalog().index_after_startup().await;
        index.items(kind).iter().filter(|item| self.could_permit(viewer, &item.target())).cloned().collect()
    }

    /// A template is judged as if it were a URI, so a glob that ends in `*` covers its expressions.
    pub async fn offered_templates(&self, viewer: &Principal) -> Vec<Arc<Item>> {
        let index = self.catalog().index_after_startup().await;
        index.templates().iter().filter(|item| self.could_permit(viewer, &item.target())).cloned().collect()
    }

    fn could_permit(&self, viewer: &Principal, target: &Target) -> bool {
        self.0.calls.pipeline.policy.policy().could_permit(&target.subject(viewer.name(), None))
    }

    async fn reachable(&self, viewer: &Principal, kind: Kind, name: &str) -> Result<Target, RpcError> {
        match self.catalog().resolve(kind, name).await {
            Resolution::Found(target) if viewer.has(Role::Agent) && self.could_permit(viewer, &target) => Ok(target),
            Resolution::Unavailable(_, why) => Err(RpcError::new(code::NOT_CARRIED_OUT, why)),
            _ => Err(RpcError::invalid_params(format!("Unknown {kind}, or one that policy blocks: {name:.200}"))),
        }
    }

    /// Answers `completion/complete` for a prompt or template that the asker could use.
    pub async fn complete(&self, requester: Requester, params: &RawValue) -> Option<Answer> {
        let params = Object::open_or_empty(Some(params));
        let reference = params.child("ref");
        let kind =
            if reference.string("type").as_deref() == Some("ref/resource") { Kind::Resource } else { Kind::Prompt };
        let target = match self
            .reachable(&requester.principal, kind, &reference.string(kind.name_member()).unwrap_or_default())
            .await
        {
            Ok(target) => target,
            Err(error) => return Some(Err(error)),
        };
        let params = params.clone().with("ref", &reference.with(kind.name_member(), &target.own_name));
        target.mount.server.complete(params, requester).await
    }

    /// Watches a resource that the asker is not blocked from reading.
    pub async fn subscribe(&self, requester: Requester, uri: &str) -> Result<Subscription, RpcError> {
        let target = self.reachable(&requester.principal, Kind::Resource, uri).await?;
        let verdict = self
            .0
            .calls
            .pipeline
            .policy
            .policy()
            .decide(&target.subject(requester.principal.name(), Some(&Arguments::default())));
        if verdict.decision == Decision::Block {
            return Err(RpcError::new(code::NOT_CARRIED_OUT, format!("Blocked by Sentinel: {}", verdict.reason)));
        }
        target.mount.server.watch(target.own_name.to_string(), requester).await?;
        Ok(Subscription {
            mount: Arc::downgrade(&target.mount),
            server: target.mount.name.clone(),
            own_uri: target.own_name,
        })
    }
}
