//! The governed call: catalogue, policy, ledger, approval, tool, ledger. Nothing reaches a tool another way.

mod approvals;
mod claim;
mod execute;
mod judgement;
mod outcome;
mod permit;
mod proposal;
mod review;
mod rounds;
mod stored;
mod submit;
mod ticket;
mod waiters;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use approvals::Approvals;
pub(crate) use judgement::at_door;
pub use outcome::Outcome;
pub use proposal::{CallOptions, CallSource, Detach, Proposal};
pub use review::Ruling;
pub use rounds::Answers;
use waiters::Waiters;

use crate::audit::metrics::Metrics;
use crate::catalog::Catalog;
use crate::ledger::Ledger;
use crate::policy::PolicyHandle;
use crate::throttle::Throttle;
use crate::types::ids::CallId;

pub(crate) struct CallSettings {
    /// How long a held call waits for a person, and then how long its outcome waits to be collected.
    pub expire: Duration,
    /// For each principal.
    pub max_held: usize,
}

/// What every stage of a call works with.
pub(crate) struct Pipeline {
    pub catalog: Catalog,
    pub policy: PolicyHandle,
    pub ledger: Ledger,
    pub metrics: Metrics,
    pub settings: ArcSwap<CallSettings>,
    pub throttle: Throttle,
    /// The calls that come to wait for a person, on any node.
    pub held_events: broadcast::Sender<CallId>,
    /// The names that have held calls which a retry could join; `None` until they have been read.
    joinable: ArcSwapOption<HashSet<String>>,
    waiters: Waiters,
    /// The calls in flight, which a shutdown waits for.
    tasks: TaskTracker,
    pub stopping: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct Calls {
    pub pipeline: Arc<Pipeline>,
    approvals: Approvals,
}

impl Calls {
    /// `adopts` is false on a short-lived node, which takes over only the calls that it approves itself.
    pub fn start(
        arbiter: &ArbiterHandle,
        catalog: Catalog,
        policy: PolicyHandle,
        ledger: Ledger,
        settings: CallSettings,
        adopts: bool,
    ) -> Self {
        let pipeline = Arc::new(Pipeline {
            metrics: Metrics::new(ledger.metrics()),
            catalog,
            policy,
            ledger,
            settings: ArcSwap::from_pointee(settings),
            throttle: Throttle::start(arbiter),
            joinable: ArcSwapOption::empty(),
            held_events: broadcast::Sender::new(1024),
            waiters: Waiters::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        Self { approvals: Approvals::start(arbiter, pipeline.clone(), adopts), pipeline }
    }

    pub fn stopping(&self) -> &CancellationToken {
        &self.pipeline.stopping
    }

    /// Refuses new calls, and waits for those in flight. Gives the number that outlasted `timeout`.
    pub async fn drain(&self, timeout: Duration) -> usize {
        self.pipeline.stopping.cancel();
        self.pipeline.tasks.close();
        let _ = tokio::time::timeout(timeout, self.pipeline.tasks.wait()).await;
        self.pipeline.tasks.len()
    }
}
