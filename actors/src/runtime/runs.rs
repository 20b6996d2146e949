//! The runtime's agent runs.

use super::Runtime;
use crate::ledger::JobFilter;
use crate::orchestrator::{RunRecord, RunRequest, RunStep};
use crate::types::error::Result;
use crate::types::ids::RunId;
use crate::types::principal::Principal;

impl Runtime {
    /// Starts a run, and returns at once. The run survives a restart, and repeats no call.
    pub async fn start_run(&self, request: RunRequest) -> Result<RunRecord> {
        self.0.runs.submit(request).await
    }

    /// A run as it stands.
    pub async fn run(&self, viewer: &Principal, id: RunId) -> Result<RunRecord> {
        self.0.runs.get(viewer, id).await
    }

    /// The runs that `viewer` may see, newest first; with `live`, only those that have or have not ended.
    pub async fn runs(&self, viewer: &Principal, live: Option<bool>, limit: usize) -> Result<Vec<RunRecord>> {
        self.0.runs.list(viewer, JobFilter { is_live: live, limit, ..JobFilter::default() }).await
    }

    /// Waits until a run ends or is suspended for an approval, or the runtime shuts down.
    pub async fn wait_for_run_to_pause(&self, viewer: &Principal, id: RunId) -> Result<RunRecord> {
        self.0.runs.wait_for_pause(viewer, id).await
    }

    /// Waits until a run ends, through any approvals, or the runtime shuts down.
    pub async fn wait_for_run(&self, viewer: &Principal, id: RunId) -> Result<RunRecord> {
        self.0.runs.watch(viewer, id, |_| false).await
    }

    /// Stops a run and withdraws its held calls, as its owner or as an admin.
    pub async fn cancel_run(&self, by: &Principal, id: RunId) -> Result<RunRecord> {
        self.0.runs.cancel(by, id).await
    }

    /// The steps that the run had made when the record was read, redacted.
    pub async fn run_steps(&self, run: &RunRecord) -> Result<Vec<RunStep>> {
        Ok(self.0.runs.redacted_steps(run).await?.0)
    }
}
