//! The Approvals actor: it expires what has waited too long, claims what has been approved, and wakes
//! those who wait for a call that another node has moved.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, ArbiterHandle, AsyncContext, Context, Handler, WrapFuture};

use super::{Core, claim};
use crate::ledger::Wakeups;
use crate::ledger::{CallMoved, OpenCall, Step};
use crate::types::ids::{CallId, NodeId};
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::util::supervise::{Supervised, message};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Approvals(Supervised<ApprovalsActor>);

impl Approvals {
    pub fn start(arbiter: &ArbiterHandle, core: Arc<Core>, adopts: bool) -> Self {
        Self(Supervised::start("Approvals", arbiter, move || ApprovalsActor {
            core: core.clone(),
            adopts,
            approved_here: HashSet::new(),
            in_hand: HashSet::new(),
            held: None,
            sweep: Sweep::Idle,
        }))
    }

    pub fn approved(&self, call: CallId) {
        self.0.tell(Approved(call));
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Duty {
    Claim,
    End(CallStatus, &'static str),
}

/// What `node` should do about an open call. `can_adopt` says whether it may take over an orphan.
fn duty(call: &OpenCall, node: NodeId, now: Timestamp, can_adopt: impl FnOnce() -> bool) -> Option<Duty> {
    let is_overdue = call.expires_at < now;
    match call.status {
        CallStatus::Pending if is_overdue => {
            Some(Duty::End(CallStatus::Expired, "Nobody decided it in time, so it did not run"))
        }
        CallStatus::InputRequired if is_overdue => {
            Some(Duty::End(CallStatus::Expired, "Its caller did not answer the tool's question in time"))
        }
        CallStatus::Approved if is_overdue => {
            Some(Duty::End(CallStatus::Blocked, "Not run, because no Sentinel with its server was up in time"))
        }
        CallStatus::Approved if call.node == node || (call.orphaned && can_adopt()) => Some(Duty::Claim),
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
    core: Arc<Core>,
    adopts: bool,
    approved_here: HashSet<CallId>,
    /// The calls that a task of this node is claiming or ending.
    in_hand: HashSet<CallId>,
    /// The calls that waited for a person at the last sweep.
    held: Option<HashSet<CallId>>,
    sweep: Sweep,
}

impl Actor for ApprovalsActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.sweep(context);
        self.sweep_when_woken(self.core.ledger.wakeups(), context);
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
        let ledger = self.core.ledger.clone();
        context.spawn(
            async move { tokio::try_join!(ledger.open_calls(), ledger.joinable_names()) }.into_actor(self).map(
                |open, this, context| {
                    let is_stale = std::mem::replace(&mut this.sweep, Sweep::Idle) == Sweep::ReadingStale;
                    match open {
                        Ok((open, joinable)) => {
                            this.core.joinable.store(Some(Arc::new(joinable)));
                            this.attend_to(&open, context);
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

    fn attend_to(&mut self, open: &[OpenCall], context: &mut Context<Self>) {
        self.core.waiters.wake_moved(&open.iter().map(|call| (call.id, call.status)).collect());
        let held: HashSet<_> =
            open.iter().filter(|call| call.status == CallStatus::Pending).map(|call| call.id).collect();
        self.held
            .iter()
            .flat_map(|before| held.difference(before))
            .for_each(|call| _ = self.core.newly_held.send(*call));
        self.core.metrics.pending.set(held.len() as i64);
        self.held = Some(held);
        if self.core.stopping.is_cancelled() {
            return;
        }
        let (index, now) = (self.core.catalog.index(), Timestamp::now());
        for call in open {
            let has_server =
                || index.shelves.iter().any(|shelf| Some(&shelf.mount.fingerprint) == call.fingerprint.as_ref());
            let can_adopt = || (self.adopts || self.approved_here.contains(&call.id)) && has_server();
            if let Some(duty) =
                duty(call, self.core.ledger.node(), now, can_adopt).filter(|_| self.in_hand.insert(call.id))
            {
                self.carry_out(duty, call, context);
            }
        }
    }

    fn carry_out(&self, duty: Duty, call: &OpenCall, context: &mut Context<Self>) {
        let (core, id, from, round) = (self.core.clone(), call.id, call.status, call.round);
        let is_adopted = call.node != core.ledger.node();
        // A task of the runtime, not of this actor, so that a panic here does not drop a running call.
        let task = self.core.tasks.spawn(async move {
            let done = match duty {
                Duty::Claim => claim::claim(&core, id, is_adopted).await,
                Duty::End(status, why) => {
                    let step = Step::after_waiting(from, round, CallMoved::new(id, status).because(why));
                    core.ledger.step(step).await.map(|_| core.waiters.wake(id))
                }
            };
            if let Err(error) = done {
                log::debug!("call {id} will be tried again: {error}");
                core.stopping.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await;
            }
        });
        context.spawn(task.into_actor(self).map(move |_, this, _| _ = this.in_hand.remove(&id)));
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

    fn duty_of(status: CallStatus, owner: i64, orphaned: bool, now: i64, can_adopt: bool) -> Option<Duty> {
        let call = OpenCall {
            id: CallId::mint(),
            status,
            round: 0,
            node: NodeId(owner),
            orphaned,
            expires_at: Timestamp(100),
            fingerprint: None,
        };
        duty(&call, NodeId(1), Timestamp(now), || can_adopt)
    }

    #[test]
    fn an_approved_call_is_run_by_its_owner_or_else_by_an_adopter() {
        assert_eq!(duty_of(CallStatus::Approved, 1, false, 0, false), Some(Duty::Claim));
        assert_eq!(duty_of(CallStatus::Approved, 2, false, 0, true), None);
        assert_eq!(duty_of(CallStatus::Approved, 2, true, 0, false), None);
        assert_eq!(duty_of(CallStatus::Approved, 2, true, 0, true), Some(Duty::Claim));
    }

    #[test]
    fn only_what_waits_can_expire() {
        assert_eq!(duty_of(CallStatus::Pending, 2, false, 100, true), None);
        assert!(matches!(duty_of(CallStatus::Pending, 2, false, 101, true), Some(Duty::End(CallStatus::Expired, _))));
        assert_eq!(duty_of(CallStatus::Running, 2, true, 101, true), None);
    }
}
