//! Poll tasks and agent runs.

use std::sync::Arc;

use tokio::sync::broadcast;

use super::JobsApi;
use crate::ledger::JobFilter;
use crate::orchestrator::RunRecord;
use crate::poll::PollRecord;
use crate::protocol::json::Raw;
use crate::types::error::Result;
use crate::types::ids::RunId;
use crate::types::principal::Principal;
use crate::types::tool::Kind;

impl JobsApi<'_> {
    pub async fn polls_where(self, viewer: &Principal, filter: JobFilter) -> Result<Vec<PollRecord>> {
        self.0.polls.list(viewer, filter).await
    }

    /// Whether a poll task or a run has not ended, and no node that is up has it.
    pub async fn is_stalled(self, id: &str) -> Result<bool> {
        self.0.ledger().is_job_stalled(id).await
    }

    /// A poll's arguments, redacted as a call's are.
    pub fn poll_arguments(self, poll: &PollRecord) -> Raw {
        let (name, arguments) = poll.call();
        let target = self.0.calls.pipeline.catalog.index().resolve(Kind::Tool, name).into_target();
        target.map(|target| target.mount.secrets.clone()).unwrap_or_default().redact(arguments.raw())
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
