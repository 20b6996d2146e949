//! Assembling the actors, and the handle through which they are used.

mod builder;
mod data;
mod internal;
mod logical;
mod mounting;
mod polls;
mod registration;
mod registry;
pub(crate) mod remote;
mod runner;
mod runs;
mod secrets;
mod server;
mod setup;

use std::sync::Arc;
use std::time::Duration;

pub use builder::Builder;
pub use data::{DATABASE_FILE, secret_file};
pub use internal::{ExplainRequest, LoginInfo, RuleStats, ServerInfo};
pub use logical::StdioGateway;
pub use registration::HttpRegistration;
use registry::ServerRegistry;
pub use runner::{RunnerError, ToolRunner};
pub use server::Server;
pub use setup::{Lifespan, Setup};

use crate::audit::{LiveCalls, SinkWorkers};
use crate::call::{Calls, FileDiff, Grant, Outcome, Proposal, Ruling};
use crate::gateway::{Gateways, OAuthServices};
use crate::lease::Heartbeat;
use crate::lease::node::NodeLease;

use crate::ledger::{CallFilter, CallRecord, Ledger};
use crate::orchestrator::Runs;
use crate::poll::Polls;
use crate::types::error::Result;
use crate::types::ids::{CallId, GrantId};
use crate::types::principal::Principal;
use crate::types::status::CallStatus;

/// This is under the 30 seconds that process managers commonly allow before they send SIGKILL.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// A refresh that is cut short can lose a login, so it gets as long as its request may take.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(12);

/// A running Sentinel. Clones share it, and it works from any tokio runtime: its actors have threads of their own.
#[derive(Clone)]
pub struct Runtime(Arc<RuntimeInner>);

struct RuntimeInner {
    calls: Calls,
    polls: Polls,
    runs: Runs,
    registry: Arc<ServerRegistry>,
    gateways: Gateways,
    oauth: Arc<OAuthServices>,
    sink_workers: SinkWorkers,
    live: LiveCalls,

    lease: Arc<NodeLease>,
    heartbeat: Heartbeat<NodeLease>,
    ledger_thread: actix::ArbiterHandle,
    system: actix::System,
}

impl RuntimeInner {
    fn ledger(&self) -> &Ledger {
        &self.calls.pipeline.ledger
    }
}

impl Drop for RuntimeInner {
    fn drop(&mut self) {
        self.system.stop();
    }
}

impl Runtime {
    /// Puts a call to policy, and runs it if it is allowed. A held call comes back as [`CallStatus::Pending`].
    ///
    /// Dropping the future does not stop the call.
    pub async fn propose(&self, proposal: Proposal) -> Result<Outcome> {
        self.0.calls.submit(proposal).await
    }

    /// Waits until a held call has been decided and, if it was approved, has run.
    pub async fn wait(&self, viewer: &Principal, call: CallId) -> Result<Outcome> {
        self.0.calls.wait(viewer, call, None).await
    }

    /// Approves a held call, and waits for it to run. It runs once, however many approve it. Until its rule's quorum is
    /// met, it comes back as [`CallStatus::Pending`].
    pub async fn approve(&self, call: CallId, ruling: Ruling) -> Result<Outcome> {
        self.0.calls.approve(call, ruling).await
    }

    /// Approves several held calls, which then run oldest first. It does not wait for them.
    pub async fn approve_all(&self, calls: &[CallId], ruling: Ruling) -> Vec<Result<Outcome>> {
        self.0.calls.approve_all(calls, &ruling).await
    }

    /// What a held call would do to files, for an approver. It is empty for a call that is not known to edit any.
    pub async fn diffs(&self, viewer: &Principal, call: CallId) -> Result<Vec<FileDiff>> {
        Ok(self.0.calls.preview(viewer, call).await?.map(|preview| preview.diffs).unwrap_or_default())
    }

    /// The grants that hold and that `viewer` may see, newest first.
    pub async fn grants(&self, viewer: &Principal) -> Result<Vec<Grant>> {
        self.0.calls.grants(viewer).await
    }

    /// Ends a grant, as an approver. Returns `false` if it has ended already.
    pub async fn revoke_grant(&self, by: &Principal, grant: GrantId) -> Result<bool> {
        self.0.calls.revoke_grant(by, grant).await
    }

    /// Denies a held call.
    pub async fn deny(&self, call: CallId, ruling: Ruling) -> Result<Outcome> {
        self.0.calls.deny(call, ruling).await
    }

    /// Withdraws a held call, as its caller or as an admin.
    pub async fn cancel(&self, by: &Principal, call: CallId) -> Result<Outcome> {
        self.0.calls.cancel(by, call).await
    }

    /// The record of a call.
    pub async fn call(&self, viewer: &Principal, call: CallId) -> Result<CallRecord> {
        self.0.calls.record(viewer, call).await
    }

    /// The held calls that `viewer` may see, newest first.
    pub async fn pending(&self, viewer: &Principal, limit: usize) -> Result<Vec<CallRecord>> {
        self.history()
            .calls(viewer, CallFilter { status: Some(CallStatus::Pending), limit, ..CallFilter::default() })
            .await
    }

    /// Lists a server's tools afresh, and gives their number.
    pub async fn sync(&self, server: &str) -> Result<usize> {
        self.0.registry.sync(server, "library").await
    }

    /// Pins the definition that a server now offers for one of its tools, so that the tool is no longer withheld.
    /// `pin` is the hash of the definition that the approver has seen; without it, whatever is on offer is accepted.
    pub async fn accept_tool(&self, by: &Principal, server: &str, tool: &str, pin: Option<&str>) -> Result<()> {
        self.catalog().accept_tool(by, server, tool, pin).await
    }

    /// Lets the calls in flight finish, stops the servers, and releases this node's lease.
    pub async fn shutdown(&self) {
        let unfinished = self.0.calls.drain(DRAIN_TIMEOUT).await;
        if unfinished > 0 {
            log::warn!("{unfinished} calls did not finish within {DRAIN_TIMEOUT:?}, and will be recorded as UNKNOWN");
        }
        self.0.registry.close_all().await;
        self.0.gateways.stop_all().await;
        self.0.calls.drain(Duration::from_secs(1)).await;
        self.0.oauth.refreshes.close();
        let _ = tokio::time::timeout(REFRESH_TIMEOUT, self.0.oauth.refreshes.wait()).await;
        self.0.sink_workers.finish().await;
        self.0.heartbeat.release().await;
    }
}
