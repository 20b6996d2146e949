//! This process as one of the nodes that share a database.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{CatalogApi, NodeApi};
use crate::catalog::ServerListing;
use crate::lease::LeaseState;
use crate::throttle::Quotas;
use crate::types::error::{Error, Result};
use crate::types::tool::{Kind, ServerState};

const READINESS_TIMEOUT: Duration = Duration::from_secs(2);

impl<'a> NodeApi<'a> {
    pub fn stopping(self) -> &'a CancellationToken {
        self.0.calls.stopping()
    }

    /// Exports traces and metrics for the whole process, if the environment names a collector.
    pub fn start_telemetry(self) {
        crate::telemetry::start(&self.0.calls.pipeline.ledger.node().to_string());
    }

    pub fn run_on_ledger_thread(self, work: fn()) {
        self.0.ledger_thread.spawn_fn(work);
    }

    pub fn quotas(self) -> &'a Quotas {
        self.0.calls.pipeline.throttle.quotas()
    }

    /// Succeeds if the node can take calls now.
    pub async fn readiness(self) -> Result<()> {
        let late = |_| Err(Error::Unavailable(format!("the database has not answered within {READINESS_TIMEOUT:?}")));
        tokio::time::timeout(READINESS_TIMEOUT, self.check_lease()).await.unwrap_or_else(late)
    }

    async fn check_lease(self) -> Result<()> {
        match self.0.heartbeat.lease_state().await {
            LeaseState::Held(()) if !self.stopping().is_cancelled() => self.0.ledger().peers().await.map(drop),
            LeaseState::Stale((), why) | LeaseState::Vacant(Some(why)) => Err(Error::Unavailable(why)),
            _ => Err(Error::Unavailable("Sentinel is shutting down".into())),
        }
    }

    pub async fn advertise(self, url: String) -> Result<()> {
        self.0.lease.advertise(url).await
    }

    /// A keyed digest that is the same on every node of this database.
    pub fn digest(self, purpose: &str, parts: &[&str]) -> String {
        self.0.ledger().keys().digest(purpose, parts)
    }

    pub fn metrics(self) -> String {
        let pipeline = &self.0.calls.pipeline;
        let (metrics, config, servers) = (&pipeline.metrics, pipeline.policy.status(), CatalogApi(self.0).servers());
        metrics.config_version.set(config.version as i64);
        metrics.config_stale.set(config.error.is_some().into());
        metrics.live_polls.set(self.0.polls.running_here() as i64);
        metrics.live_runs.set(self.0.runs.running_here() as i64);
        metrics.set_servers(servers.iter().map(|server| {
            (
                &*server.name,
                matches!(server.health.state, ServerState::Ready | ServerState::Idle),
                server.health.restarts,
            )
        }));
        let index = pipeline.catalog.index();
        let tools =
            index.listings.iter().filter_map(ServerListing::descriptors).flat_map(|listed| listed.of(Kind::Tool));
        metrics.withheld.set(tools.filter(|tool| tool.stored.is_withheld).count() as i64);
        metrics.render()
    }
}
