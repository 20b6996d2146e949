//! The runtime's poll tasks.

use super::Runtime;
use crate::ledger::JobFilter;
use crate::poll::{PollLog, PollRecord, PollRequest};
use crate::types::error::Result;
use crate::types::principal::Principal;

impl Runtime {
    /// Starts a poll task. It is refused unless policy allows its call outright, and it survives a restart.
    pub async fn start_poll(&self, request: PollRequest) -> Result<PollRecord> {
        self.0.polls.submit(request).await
    }

    /// A poll task as it stands.
    pub async fn poll(&self, viewer: &Principal, id: &str) -> Result<PollRecord> {
        self.0.polls.get(viewer, id).await
    }

    /// The poll tasks that `viewer` may see, newest first; with `live`, only those that have or have not ended.
    pub async fn polls(&self, viewer: &Principal, live: Option<bool>, limit: usize) -> Result<Vec<PollRecord>> {
        self.0.polls.list(viewer, JobFilter { is_live: live, limit, ..JobFilter::default() }).await
    }

    /// Waits until a poll task ends, or the runtime shuts down.
    pub async fn wait_for_poll(&self, viewer: &Principal, id: &str) -> Result<PollRecord> {
        self.0.polls.wait(viewer, id, |_| {}).await
    }

    /// Stops a poll task, as its owner or as an admin.
    pub async fn cancel_poll(&self, by: &Principal, id: &str) -> Result<PollRecord> {
        self.0.polls.cancel(by, id).await
    }

    /// Up to `limit` (at most 1000) of a task's results: from `offset` among those it keeps, or else the newest.
    pub async fn poll_log(&self, poll: &PollRecord, offset: Option<u64>, limit: usize) -> Result<PollLog> {
        self.0.polls.log(poll, offset, limit).await
    }
}
