//! The Approvals actor: it expires what has waited too long, claims what has been approved, and wakes
//! those who wait for a call that another node has moved.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, ArbiterHandle, AsyncContext, Context, Handler, WrapFuture};

use super::{Pipeline, claim};
use crate::ledger::Wakeups;
use crate::ledger::{CallMoved, OpenCall, Transition};
use crate::types::ids::{CallId, NodeId};
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::util::supervise::{Supervised, message};

const RETRY_DELAY: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Approvals(Supervised<ApprovalsActor>);

impl Approvals {
    pub fn start(arbiter: &ArbiterHandle, pipeline: Arc<Pipeline>, adopts: bool) -> Self {
        Self(Supervised::start("Approvals", arbiter, move || ApprovalsActor {
            pipeline: pipeline.clone(),
            adopts,
            approved_here: HashSet::new(),
            in_progress: HashSet::new(),
            held: None,
            sweep: Sweep::Idle,
        }))
    }

    pub fn approved(&self, call: CallId) {
        self.0.tell(Approved(call));
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Action {
    Claim,
    End(CallStatus, &'static str),
}

/// What `node` should do about an open call. `can_adopt` says whether it may take over an orphan.
fn action(call: &OpenCall, node: NodeId, now: Timestamp, can_adopt: impl FnOnce() -> bool) -> Option<Action> {
    let is_overdue = call.expires_at < now;
    match call.status {
        CallStatus::Pending if is_overdue => {
            Some(Action::End(CallStatus::Expired, "Nobody decided it in time, so it did not run"))
        }
        CallStatus::InputRequired if is_overdue => {
            Some(Action::End(CallStatus::Expired, "Its caller did not answer the tool's question in time"))
        }
        CallStatus::Approved if is_overdue => {
            Some(Action::End(CallStatus::Blocked, "Not run, because no Sentinel with its server was up in time"))
        }
        CallStatus::Approved if call.node == node || (call.orphaned && can_adopt()) => Some(Action::Claim),
        _ => None,
    }
}

#[derive(PartialEq, Eq)]
enum Sweep {
    Idle,
    Reading,
    /// Something happened after the read began.
    ReadingStale,
}

struct ApprovalsActor {
    pipeline: Arc<Pipeline>,
    adopts: bool,
    approved_here: HashSet<CallId>,
    /// The calls that a task of this node is claiming or ending.
    in_progress: HashSet<CallId>,
    /// The calls that waited for a person at the last sweep.
    held: Option<HashSet<CallId>>,
    sweep: Sweep,
}

impl Actor for ApprovalsActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.sweep(context);
        self.sweep_when_woken(self.pipeline.ledger.wakeups(), context);
    }
}

impl ApprovalsActor {
    fn sweep_when_woken(&self, mut wakeups: Wakeups, context: &mut Context<Self>) {
        let woken = async move {
            wakeups.next().await;
            wakeups
        };
        context.spawn(woken.into_actor(self).map(|wakeups, this, context| {
            this.sweep(context);
            this.sweep_when_woken(wakeups, context);
        }));
    }

    fn sweep(&mut self, context: &mut Context<Self>) {
        if std::mem::replace(&mut self.sweep, Sweep::ReadingStale) != Sweep::Idle {
            return;
        }
        self.sweep = Sweep::Reading;
        let ledger = self.pipeline.ledger.clone();
        context.spawn(
            async move { tokio::try_join!(ledger.open_calls(), ledger.joinable_names()) }.into_actor(self).map(
                |open, this, context| {
                    let is_stale = std::mem::replace(&mut this.sweep, Sweep::Idle) == Sweep::ReadingStale;
                    match open {
                        Ok((open, joinable)) => {
                            this.pipeline.joinable.store(Some(Arc::new(joinable)));
                            this.handle_open_calls(&open, context);
                        }
                        Err(error) => log::debug!("cannot look for approved calls: {error}"),
                    }
                    if is_stale {
                        this.sweep(context);
                    }
                },
            ),
        );
    }

    fn handle_open_calls(&mut self, open: &[OpenCall], context: &mut Context<Self>) {
        self.pipeline.waiters.wake_moved(&open.iter().map(|call| (call.id, call.status)).collect());
        let held: HashSet<_> =
            open.iter().filter(|call| call.status == CallStatus::Pending).map(|call| call.id).collect();
        self.held
            .iter()
            .flat_map(|before| held.difference(before))
            .for_each(|call| _ = self.pipeline.held_events.send(*call));
        self.pipeline.metrics.pending.set(held.len() as i64);
        self.held = Some(held);
        if self.pipeline.stopping.is_cancelled() {
            return;
        }
        let (index, now) = (self.pipeline.catalog.index(), Timestamp::now());
        for call in open {
            let has_server = || {
                index
                    .listings
                    .iter()
                    .any(|server_listing| Some(&server_listing.mount.fingerprint) == call.fingerprint.as_ref())
            };
            let can_adopt = || (self.adopts || self.approved_here.contains(&call.id)) && has_server();
            if let Some(action) =
                action(call, self.pipeline.ledger.node(), now, can_adopt).filter(|_| self.in_progress.insert(call.id))
            {
                self.spawn_action(action, call, context);
            }
        }
    }

    fn spawn_action(&self, action: Action, call: &OpenCall, context: &mut Context<Self>) {
        let (pipeline, id, from, round) = (self.pipeline.clone(), call.id, call.status, call.round);
        let is_adopted = call.node != pipeline.ledger.node();
        // A task of the runtime, not of this actor, so that a panic here does not drop a running call.
        let task = self.pipeline.tasks.spawn(async move {
            let done = match action {
                Action::Claim => claim::claim(&pipeline, id, is_adopted).await,
                Action::End(status, why) => {
                    let step = Transition::after_waiting(from, round, CallMoved::new(id, status).because(why));
                    pipeline.ledger.step(step).await.map(|_| pipeline.waiters.wake(id))
                }
            };
            if let Err(error) = done {
                log::debug!("call {id} will be tried again: {error}");
                pipeline.stopping.run_until_cancelled(tokio::time::sleep(RETRY_DELAY)).await;
            }
        });
        context.spawn(task.into_actor(self).map(move |_, this, _| _ = this.in_progress.remove(&id)));
    }
}

struct Approved(CallId);
message!(Approved => ());

impl Handler<Approved> for ApprovalsActor {
    type Result = ();

    fn handle(&mut self, Approved(call): Approved, context: &mut Context<Self>) {
        if !self.adopts {
            self.approved_here.insert(call);
        }
        self.sweep(context);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn action_of(status: CallStatus, owner: i64, orphaned: bool, now: i64, can_adopt: bool) -> Option<Action> {
        let call = OpenCall {
            id: CallId::generate(),
            status,
            round: 0,
            node: NodeId(owner),
            orphaned,
            expires_at: Timestamp(100),
            fingerprint: None,
        };
        action(&call, NodeId(1), Timestamp(now), || can_adopt)
    }

    #[test]
    fn an_approved_call_is_run_by_its_owner_or_else_by_an_adopter() {
        assert_eq!(action_of(CallStatus::Approved, 1, false, 0, false), Some(Action::Claim));
        assert_eq!(action_of(CallStatus::Approved, 2, false, 0, true), None);
        assert_eq!(action_of(CallStatus::Approved, 2, true, 0, false), None);
        assert_eq!(action_of(CallStatus::Approved, 2, true, 0, true), Some(Action::Claim));
    }

    #[test]
    fn only_what_waits_can_expire() {
        assert_eq!(action_of(CallStatus::Pending, 2, false, 100, true), None);
        assert!(matches!(
            action_of(CallStatus::Pending, 2, false, 101, true),
            Some(Action::End(CallStatus::Expired, _))
        ));
        assert_eq!(action_of(CallStatus::Running, 2, true, 101, true), None);
    }
}
