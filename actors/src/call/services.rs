//! What the stages of the pipeline share.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use actix::ArbiterHandle;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::{broadcast, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Outcome;
use super::grants::LastGrants;
use super::proposal::{EarlyReply, TaskMode};
use super::waiters::Waiters;
use crate::audit::metrics::Metrics;
use crate::catalog::Catalog;
use crate::ledger::Ledger;
use crate::policy::PolicyHandle;
use crate::throttle::Throttle;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::util::bulk;

pub(crate) struct Pipeline {
    pub catalog: Catalog,
    pub policy: PolicyHandle,
    pub throttle: Throttle,
    pub ledger: Ledger,
    pub metrics: Metrics,
    /// Announces each call that is held for a person, on any node.
    pub held_events: broadcast::Sender<CallId>,
    pub stopping: CancellationToken,
    pub(super) waiters: Waiters,
    pub(super) last_grants: LastGrants,
    /// The calls in flight, which a shutdown waits for.
    pub(super) tasks: TaskTracker,
}

impl Pipeline {
    pub(super) fn new(arbiter: &ArbiterHandle, catalog: Catalog, policy: PolicyHandle, ledger: Ledger) -> Self {
        Self {
            catalog,
            policy,
            throttle: Throttle::start(arbiter),
            metrics: Metrics::new(ledger.metrics()),
            ledger,
            held_events: broadcast::Sender::new(1024),
            stopping: CancellationToken::new(),
            waiters: Waiters::default(),
            last_grants: LastGrants::default(),
            tasks: TaskTracker::new(),
        }
    }

    /// Runs `work` so that a caller who disconnects cannot leave it half done. The future is boxed because it holds
    /// several kilobytes, which every move would copy.
    pub(super) async fn run_to_completion(
        &self,
        owner: Arc<str>,
        task_mode: TaskMode,
        work: impl FnOnce(EarlyReply) -> BoxFuture<'static, Result<Outcome>>,
    ) -> Result<Outcome> {
        if self.stopping.is_cancelled() {
            return Err(Error::Unavailable("Sentinel is shutting down; the call was not run".into()));
        }
        let (early, detached) = (task_mode == TaskMode::Detachable).then(oneshot::channel).unzip();
        let work = work(EarlyReply(early));
        let done = if task_mode == TaskMode::InPlace {
            AssertUnwindSafe(self.tasks.track_future(work)).catch_unwind().await.ok()
        } else {
            let task = self.tasks.spawn(bulk::movable(owner, work));
            if let Some(Ok(running)) = OptionFuture::from(detached).await {
                return Ok(running);
            }
            task.await.ok()
        };
        done.ok_or_else(|| {
            Error::Unavailable("Sentinel failed while it handled the call; see its log and the call's record".into())
        })?
    }
}
