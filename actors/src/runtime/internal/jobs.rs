//! Poll tasks and agent runs.

use std::sync::Arc;

use tokio::sync::broadcast;

use super::JobsApi;
use crate::ledger::JobFilter;
use crate::orchestrator::RunRecord;
use crate::poll::PollRecord;
use crate::types::error::Result;
use crate::types::ids::RunId;
use crate::types::principal::Principal;

impl JobsApi<'_> {
    pub async fn polls_where(self, viewer: &Principal, filter: JobFilter) -> Result<Vec<PollRecord>> {
        self.0.polls.list(viewer, filter).await
    }

    /// The ids of the poll tasks that end from now on, on any node.
    pub fn poll_endings(self) -> broadcast::Receiver<Arc<str>> {
        self.0.polls.endings()
    }

    /// A run's answer. It is redacted for everybody but the run's owner.
    pub async fn run_answer(self, viewer: &Principal, run: &RunRecord) -> Result<Option<String>> {
        match run.answer() {
            Some(answer) if viewer.name() != run.principal() => {
                Ok(Some(self.0.runs.redacted_steps(run).await?.1.redact_answer(answer)))
            }
            own => Ok(own.map(str::to_owned)),
        }
    }

    pub async fn runs_where(self, viewer: &Principal, filter: JobFilter) -> Result<Vec<RunRecord>> {
        self.0.runs.list(viewer, filter).await
    }

    pub async fn watch_run(
        self,
        viewer: &Principal,
        id: RunId,
        done: impl Fn(&RunRecord) -> bool,
    ) -> Result<RunRecord> {
        self.0.runs.watch(viewer, id, done).await
    }
}
