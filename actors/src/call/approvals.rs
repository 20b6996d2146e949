//! The Approvals actor. It runs approved calls, ends those that have waited too long or whose key is gone, ends
//! outdated grants, and wakes the tasks that wait for a call which another node has moved.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, ArbiterHandle, AsyncContext, Context, Handler, WrapFuture};

use super::Pipeline;
use crate::catalog::Index;
use crate::ledger::Frontend;
use crate::ledger::Wakeups;
use crate::ledger::{CALLER, CallMoved, OpenCall, Transition};
use crate::types::error::Result;
use crate::types::ids::{CallId, NodeId};
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::util::bulk;
use crate::util::supervise::{Supervised, message};

const RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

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
            embedded: HashSet::new(),
            sweep: Sweep::Idle,
            grants_checked_for: None,
        }))
    }

    pub fn approved(&self, calls: Vec<CallId>) {
        self.0.tell(Approved(calls));
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Action {
    Claim,
    End(CallStatus, &'static str),
    /// Its principal may no longer call tools, for this reason.
    Revoke(String),
}

/// What `node` should do about an open call. `can_adopt` says whether it may take over a dead node's call.
fn action(
    call: &OpenCall,
    node: NodeId,
    now: Timestamp,
    can_adopt: impl Fn() -> bool,
    revoked: Option<String>,
) -> Option<Action> {
    let is_overdue = call.expires_at < now;
    let is_ours = || call.node == node || (call.orphaned && can_adopt());
    match call.status {
        CallStatus::Pending if is_overdue => {
            Some(Action::End(CallStatus::Expired, "Nobody decided it in time, so it did not run"))
        }
        CallStatus::InputRequired if is_overdue => {
            Some(Action::End(CallStatus::Expired, "Its caller did not answer the tool's question in time"))
        }
        CallStatus::Running if is_overdue && call.node == CALLER => Some(Action::End(
            CallStatus::Unknown,
            "The agent did not report an outcome, so the call may or may not have run",
        )),
        CallStatus::Approved if call.node == CALLER => is_overdue
            .then_some(Action::End(CallStatus::Blocked, "Not run, because the agent did not repeat the call in time")),
        CallStatus::Approved if is_overdue => {
            Some(Action::End(CallStatus::Blocked, "Not run, because no Sentinel with its server was up in time"))
        }
        CallStatus::Approved if is_ours() => Some(Action::Claim),
        CallStatus::Pending | CallStatus::InputRequired => revoked.filter(|_| is_ours()).map(Action::Revoke),
        _ => None,
    }
}

pub(super) fn has_server(index: &Index, call: &OpenCall) -> bool {
    index.listings.iter().any(|listing| Some(&listing.mount.fingerprint) == call.fingerprint.as_ref())
}

#[derive(PartialEq, Eq)]
enum Sweep {
    Idle,
    Reading,
    /// Something changed after the read began, so another read must follow.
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
    /// Calls of a program that embeds Sentinel. Their principals have no keys here, and are not revoked.
    embedded: HashSet<CallId>,
    sweep: Sweep,
    /// The config's version and the catalog that the grants were last compared with.
    grants_checked_for: Option<(u64, Arc<Index>)>,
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
        context.spawn(async move { ledger.open_calls().await }.into_actor(self).map(|open, this, context| {
            let is_stale = std::mem::replace(&mut this.sweep, Sweep::Idle) == Sweep::ReadingStale;
            match open {
                Ok(open) => this.handle_open_calls(&open, context),
                Err(error) => log::debug!("cannot look for approved calls: {error}"),
            }
            if is_stale {
                this.sweep(context);
            }
        }));
    }

    fn handle_open_calls(&mut self, open: &[OpenCall], context: &mut Context<Self>) {
        self.pipeline.waiters.wake_moved(&open.iter().map(|call| (call.id, call.status)).collect());
        self.pipeline.throttle.retain_released(open.iter().filter(|call| call.node == CALLER).map(|call| call.id));
        let held: HashSet<_> =
            open.iter().filter(|call| call.status == CallStatus::Pending).map(|call| call.id).collect();
        self.held
            .iter()
            .flat_map(|before| held.difference(before))
            .for_each(|call| _ = self.pipeline.held_events.send(*call));
        self.pipeline.metrics.pending.set(held.len() as i64);
        let longest_wait = held.iter().min().map(|oldest| Timestamp::now().since(oldest.time())).unwrap_or_default();
        self.pipeline.metrics.longest_wait.set(longest_wait.as_secs() as i64);
        self.held = Some(held);
        if self.pipeline.stopping.is_cancelled() {
            return;
        }
        let (index, now) = (self.pipeline.catalog.index(), Timestamp::now());
        let snapshot = self.pipeline.policy.snapshot();
        self.check_grants(snapshot.version, &index, context);
        for call in open {
            let revoked = snapshot.access.may_call(&Principal::agent(&call.principal)).err();
            let revoked = revoked.filter(|_| !self.embedded.contains(&call.id)).map(|revoked| revoked.to_string());
            let can_adopt = || (self.adopts || self.approved_here.contains(&call.id)) && has_server(&index, call);
            if let Some(action) = action(call, self.pipeline.ledger.node(), now, can_adopt, revoked)
                .filter(|_| self.in_progress.insert(call.id))
            {
                self.spawn_action(action, call, context);
            }
        }
    }

    fn check_grants(&mut self, version: u64, index: &Arc<Index>, context: &mut Context<Self>) {
        let is_checked =
            self.grants_checked_for.as_ref().is_some_and(|seen| seen.0 == version && Arc::ptr_eq(&seen.1, index));
        // Version 0 has no rules yet, and a node that serves one command may have been given any config.
        if is_checked || version == 0 || !self.adopts {
            return;
        }
        self.grants_checked_for = Some((version, index.clone()));
        let pipeline = self.pipeline.clone();
        context.spawn(async move { pipeline.end_outdated_grants().await }.into_actor(self).map(|ended, this, _| {
            this.grants_checked_for.take_if(|_| ended.is_err());
        }));
    }

    fn spawn_action(&self, action: Action, call: &OpenCall, context: &mut Context<Self>) {
        let (pipeline, id, from, round) = (self.pipeline.clone(), call.id, call.status, call.round);
        let owner = Arc::from(&*call.principal);
        let is_adopted = call.node != pipeline.ledger.node();
        // The task belongs to the runtime and not to this actor, so that a panic here does not drop a running call.
        let task = self.pipeline.tasks.spawn(bulk::movable(
            owner,
            Box::pin(async move {
                let began = Instant::now();
                let done = match action {
                    Action::Claim => pipeline.approved_call(id, is_adopted).await.map(|()| false),
                    Action::Revoke(why) => revoke(&pipeline, id, &why).await,
                    Action::End(status, why) => {
                        let step = Transition::after_waiting(from, round, CallMoved::new(id, status).because(why));
                        pipeline.ledger.step(step).await.inspect(|_| pipeline.waiters.wake(id)).map(|_| false)
                    }
                };
                if let Err(error) = &done {
                    log::debug!("call {id} will be tried again: {error}");
                    // Many or large calls that wait for their turn must not keep the node busy with deciding them again.
                    let delay = (began.elapsed() * 10).clamp(RETRY_DELAY, MAX_RETRY_DELAY);
                    pipeline.stopping.run_until_cancelled(tokio::time::sleep(delay)).await;
                }
                done.unwrap_or(false)
            }),
        ));
        context.spawn(task.into_actor(self).map(move |is_embedded, this, _| {
            this.in_progress.remove(&id);
            this.embedded.extend(is_embedded.unwrap_or(false).then_some(id));
        }));
    }
}

/// Cancels a call whose principal has lost its access. Returns true if the call is an embedding program's, and stays.
async fn revoke(pipeline: &Pipeline, id: CallId, why: &str) -> Result<bool> {
    let record = pipeline.record(id).await?;
    let is_embedded = record.origin().frontend == Frontend::Library;
    if !is_embedded {
        pipeline.withdraw(&record, "sentinel", &format!("Cancelled, because {why}")).await?;
    }
    Ok(is_embedded)
}

struct Approved(Vec<CallId>);
message!(Approved => ());

impl Handler<Approved> for ApprovalsActor {
    type Result = ();

    fn handle(&mut self, Approved(calls): Approved, context: &mut Context<Self>) {
        if !self.adopts {
            self.approved_here.extend(calls);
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
            principal: String::new(),
        };
        action(&call, NodeId(1), Timestamp(now), || can_adopt, None)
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
