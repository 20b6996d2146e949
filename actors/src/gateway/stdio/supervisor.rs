//! The GatewaySupervisor actor, which holds a Gateway actor for each stdio child.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Arbiter, ArbiterHandle, Context, Handler, MessageResult, ResponseFuture};
use futures_util::future::join_all;
use tokio::sync::{Notify, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::child::{Child, Gateway, Phase, Status, Wake};
use crate::gateway::Upstream;
use crate::gateway::link::Link;
use crate::types::error::Result;
use crate::types::tool::{Failure, Health, ServerState};
use crate::util::lock::Lock;
use crate::util::process::Program;
use crate::util::supervise::{Supervised, message};

/// A call waits for a restart that is due within this time. Otherwise it fails immediately.
const MAX_RESTART_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Gateways(Supervised<GatewaySupervisor>);

impl Gateways {
    pub fn start(arbiter: &ArbiterHandle) -> Self {
        let (children, stopping) = (Arc::<Lock<_>>::default(), CancellationToken::new());
        Self(Supervised::start("GatewaySupervisor", arbiter, move || GatewaySupervisor {
            children: children.clone(),
            stopping: stopping.clone(),
        }))
    }

    /// Puts a program under supervision. It starts on first use, and stops when the handle is dropped.
    pub(in crate::gateway) async fn supervise(&self, upstream: Arc<Upstream>, program: Program) -> Result<ChildHandle> {
        Ok(self.0.ask(Supervise(upstream, program)).await?)
    }

    /// Stops every child, and waits until they are gone.
    pub async fn stop_all(&self) {
        let _ = self.0.ask(StopAll).await;
    }
}

struct GatewaySupervisor {
    children: Arc<Lock<Vec<Arc<Child>>>>,
    stopping: CancellationToken,
}

impl Actor for GatewaySupervisor {
    type Context = Context<Self>;
}

struct Supervise(Arc<Upstream>, Program);
message!(Supervise => ChildHandle);

impl Handler<Supervise> for GatewaySupervisor {
    type Result = MessageResult<Supervise>;

    fn handle(&mut self, Supervise(upstream, program): Supervise, _: &mut Context<Self>) -> Self::Result {
        let stopping = self.stopping.child_token();
        let status = watch::Sender::new(Status::default());
        let child = Arc::new(Child {
            upstream,
            program,
            status,
            stderr: Default::default(),
            check_requested: Notify::new(),
            stopping,
        });
        let mut children = self.children.lock();
        children.retain(|child| !is_stopped(&child.status.borrow()));
        children.push(child.clone());
        let shared = child.clone();
        let gateway = Supervised::start("Gateway", &Arbiter::current(), move || Gateway::new(shared.clone()));
        MessageResult(ChildHandle { _stop_on_drop: child.stopping.clone().drop_guard(), child, gateway })
    }
}

struct StopAll;
message!(StopAll => ());

impl Handler<StopAll> for GatewaySupervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: StopAll, _: &mut Context<Self>) -> Self::Result {
        self.stopping.cancel();
        let children = std::mem::take(&mut *self.children.lock());
        Box::pin(async move {
            join_all(children.iter().map(async |child| drop(child.status.subscribe().wait_for(is_stopped).await)))
                .await;
        })
    }
}

fn is_stopped(status: &Status) -> bool {
    matches!(status.phase, Phase::Stopped)
}

pub(in crate::gateway) struct ChildHandle {
    child: Arc<Child>,
    gateway: Supervised<Gateway>,
    _stop_on_drop: DropGuard,
}

impl ChildHandle {
    /// Returns the link to the child, first starting it or waiting for it if necessary.
    pub async fn link(&self) -> Result<Arc<Link>, Failure> {
        if let Phase::Ready(link) = &self.child.status.borrow().phase {
            return Ok(link.clone());
        }
        let mut status = self.child.status.subscribe();
        let mut waited_for_restart = None;
        loop {
            let Status { phase, error_for_callers, .. } = status.borrow_and_update().clone();
            match phase {
                Phase::Ready(link) => return Ok(link),
                Phase::Idle => self.gateway.tell(Wake),
                Phase::Starting => {}
                Phase::Down(retry)
                    if retry < Instant::now() + MAX_RESTART_WAIT
                        && *waited_for_restart.get_or_insert(retry) == retry => {}
                Phase::Down(_) => return Err(Failure::NotSent(error_for_callers)),
                Phase::Stopped => return Err(Failure::NotSent("it has been stopped".into())),
            }
            let _ = status.changed().await;
        }
    }

    pub fn request_health_check(&self) {
        self.child.check_requested.notify_one();
    }

    pub fn health(&self) -> Health {
        let Status { phase, pid, restarts, exit_code, error, .. } = self.child.status.borrow().clone();
        let state = match phase {
            Phase::Idle => ServerState::Idle,
            Phase::Starting => ServerState::Starting,
            Phase::Ready(_) => ServerState::Ready,
            Phase::Down(_) => ServerState::Down,
            Phase::Stopped => ServerState::Stopped,
        };
        let error = error.filter(|_| state != ServerState::Ready);
        let stderr_tail = self.child.stderr.scrubbed(&self.child.upstream);
        Health {
            state,
            error,
            pid,
            restarts,
            exit_code,
            stderr_tail,
            instances: Vec::new(),
            refused_hosts: self.child.upstream.refused_hosts(),
        }
    }
}
