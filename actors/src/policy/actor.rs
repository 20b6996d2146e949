//! The Policy actor. It alone makes new snapshots and numbers them; calls read the current one without a message.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ArbiterHandle, AsyncContext, Context, Handler, SpawnHandle};
use arc_swap::ArcSwap;
use tokio::sync::watch;

use super::{Settings, Snapshot};
use crate::types::error::Result;
use crate::types::principal::Principal;
use crate::types::time::Timestamp;
use crate::util::supervise::{Supervised, message};

/// A timer does not count the time that a machine sleeps, so a long wait is taken in parts.
const MAX_EXPIRY_DELAY: Duration = Duration::from_secs(60);

/// Which config is in force, and whether a newer one is waiting.
#[derive(Clone, Default)]
pub struct ConfigStatus {
    pub version: u64,
    pub applied_at: Timestamp,
    /// Why the newest config is not in force.
    pub error: Option<String>,
}

#[derive(Clone)]
pub(crate) struct PolicyHandle {
    actor: Supervised<PolicyActor>,
    snapshot: Arc<ArcSwap<Snapshot>>,
    status: watch::Receiver<ConfigStatus>,
}

impl PolicyHandle {
    /// Starts with version 0, which blocks every call.
    pub fn start(arbiter: &ArbiterHandle) -> Self {
        let (snapshot, (sender, status)) = (Arc::<ArcSwap<_>>::default(), watch::channel(ConfigStatus::default()));
        let published = snapshot.clone();
        let create = move || PolicyActor { snapshot: published.clone(), status: sender.clone(), expiry: None };
        Self { actor: Supervised::start("Policy", arbiter, create), snapshot, status }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub fn version(&self) -> u64 {
        self.snapshot.load().version
    }

    pub fn status(&self) -> ConfigStatus {
        self.status.borrow().clone()
    }

    pub async fn apply(&self, settings: Settings) -> Result<()> {
        Ok(self.actor.ask(Apply(settings)).await?)
    }

    pub fn report_failure(&self, error: String) {
        self.actor.tell(ReportFailure(error));
    }

    /// Waits until the snapshot in force satisfies `condition`. It is asked now and after each change.
    pub async fn wait_until(&self, mut condition: impl FnMut(&Snapshot) -> bool) {
        let mut status = self.status.clone();
        status.mark_unchanged();
        while !condition(&self.snapshot()) {
            if status.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Waits until the principal may no longer call tools.
    pub async fn revoked(&self, principal: &Principal) {
        self.wait_until(|snapshot| snapshot.access.may_call(principal).is_err()).await;
    }
}

struct PolicyActor {
    /// The actor is the only writer of these two. They outlive it, so that a restart after a panic loses nothing.
    snapshot: Arc<ArcSwap<Snapshot>>,
    status: watch::Sender<ConfigStatus>,
    expiry: Option<SpawnHandle>,
}

impl Actor for PolicyActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.wake_at_expiry(context);
    }
}

impl PolicyActor {
    /// A key expires with no change of the config, and whatever waits for its access to end must be woken then.
    fn wake_at_expiry(&mut self, context: &mut Context<Self>) {
        self.expiry.take().map(|timer| context.cancel_future(timer));
        self.expiry = self.snapshot.load().access.next_expiry().map(|at| {
            context.run_later(at.since(Timestamp::now()).min(MAX_EXPIRY_DELAY), |this, context| {
                this.wake_at_expiry(context);
                this.status.send_modify(|_| ());
            })
        });
    }
}

struct Apply(Settings);
message!(Apply => ());

impl Handler<Apply> for PolicyActor {
    type Result = ();

    fn handle(&mut self, Apply(settings): Apply, context: &mut Context<Self>) {
        let next = self.snapshot.load().followed_by(settings);
        let status = ConfigStatus { version: next.version, applied_at: Timestamp::now(), error: None };
        self.snapshot.store(Arc::new(next));
        self.status.send_replace(status);
        self.wake_at_expiry(context);
    }
}

struct ReportFailure(String);
message!(ReportFailure => ());

impl Handler<ReportFailure> for PolicyActor {
    type Result = ();

    fn handle(&mut self, ReportFailure(error): ReportFailure, _: &mut Context<Self>) {
        // Nobody is woken, because the snapshot has not changed.
        self.status.send_if_modified(|status| {
            status.error = Some(error);
            false
        });
    }
}
