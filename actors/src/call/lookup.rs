//! Reading, waiting for and withdrawing a call by its id. The callers check who may do so.

use std::time::Duration;

use super::record::Repeat;
use super::{Detach, Outcome, Pipeline, questions, ticket};
use crate::ledger::{CallMoved, CallRecord, Frontend, Slot, Transition, TransitionResult};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::tool::{Observer, Reply};

/// How long a call that is running holds up the next one that was approved with it.
const MAX_TURN_WAIT: Duration = Duration::from_secs(5);

pub(super) fn not_found() -> Error {
    Error::NotFound("Tool call not found".into())
}

impl Pipeline {
    pub async fn record(&self, id: CallId) -> Result<CallRecord> {
        self.ledger.call(id).await?.ok_or_else(not_found)
    }

    pub(super) fn visible_to(&self, viewer: &Principal, record: CallRecord) -> Result<CallRecord> {
        let viewer = self.policy.snapshot().access.standing(viewer)?;
        if viewer.may_see(record.principal()) { Ok(record) } else { Err(not_found()) }
    }

    /// The outcome has the exact reply for as long as that is stored.
    pub async fn outcome_of(&self, record: &CallRecord) -> Result<Outcome> {
        let has_reply =
            matches!(record.status(), CallStatus::Executed | CallStatus::Failed | CallStatus::InputRequired);
        let stored = if has_reply { self.ledger.unseal(record.id(), Slot::Reply).await? } else { None };
        if stored.is_some() {
            self.remember_collected(record).await?;
        }
        let reply = match stored {
            Some(Reply::Question(mut question)) => (record.status() == CallStatus::InputRequired).then(|| {
                question.state = Some(ticket::issue(self, record.id(), record.round()));
                Reply::Question(question)
            }),
            other => other,
        };
        Ok(Outcome::from_record(record, reply))
    }

    /// Waits until the call's status satisfies `done`, or this node stops.
    pub async fn wait_until(
        &self,
        id: CallId,
        observer: Option<Observer>,
        done: impl Fn(CallStatus) -> bool,
    ) -> Result<CallRecord> {
        let mut waiter = self.waiters.register(id, observer);
        loop {
            let record = self.record(id).await?;
            if done(record.status()) {
                return Ok(record);
            }
            // A shutdown lets running calls finish, so those are still worth waiting for.
            let stopping = async {
                self.stopping.cancelled().await;
                if record.status() == CallStatus::Running {
                    self.tasks.wait().await;
                }
            };
            tokio::select! {
                () = waiter.moved_from(record.status()) => {}
                () = stopping => return self.record(id).await,
            }
        }
    }

    /// Calls that were approved together start oldest first, because a later edit may build on an earlier one.
    pub(super) async fn wait_for_turn(&self, approved: CallId) -> Result<()> {
        let before =
            self.ledger.call(approved).await?.and_then(|record| record.runs_after()).filter(|it| *it < approved);
        let Some(before) = before else { return Ok(()) };
        // A coding agent may never come back for its approved call.
        if self.ledger.call(before).await?.is_some_and(|record| record.origin().frontend == Frontend::Hook) {
            return Ok(());
        }
        match self.wait_until(before, None, |status| status != CallStatus::Approved).await {
            Ok(_) | Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
        let ended = self.wait_until(before, None, |status| status != CallStatus::Running);
        let _ = tokio::time::timeout(MAX_TURN_WAIT, ended).await;
        if self.stopping.is_cancelled() { Err(Error::Unavailable("Sentinel is shutting down".into())) } else { Ok(()) }
    }

    /// The outcome of the earlier call that a request repeats.
    pub(super) async fn first_outcome(
        &self,
        Repeat { first, principal, digest }: Repeat,
        detach: Detach,
    ) -> Result<Outcome> {
        let mut record = self.visible_to(&principal, self.record(first).await?)?;
        if digest.is_some() && record.proposed.digest.is_some() && record.proposed.digest != digest {
            return Err(Error::Conflict(format!(
                "that idempotency key belongs to the call {first}, which has another tool or other arguments; use a new key"
            )));
        }
        if digest.is_some() && detach == Detach::Never && record.status() == CallStatus::Running {
            record = self.wait_until(first, None, |status| status != CallStatus::Running).await?;
        }
        self.outcome_of(&record).await
    }

    /// Cancels a call that is waiting. Returns false if the call is not waiting, or has moved since it was read.
    pub async fn withdraw(&self, record: &CallRecord, by: &str, why: &str) -> Result<bool> {
        let (id, status) = (record.id(), record.status());
        let event = CallMoved { by: Some(by.into()), ..CallMoved::new(id, CallStatus::Cancelled).because(why) };
        let is_waiting = status != CallStatus::Running && !status.is_final();
        if !is_waiting
            || self.ledger.step(Transition::after_waiting(status, record.round(), event)).await?
                != TransitionResult::Yes
        {
            return Ok(false);
        }
        self.waiters.wake(id);
        self.ledger.stop_joining(id).await?;
        questions::abandon(self, record).await;
        Ok(true)
    }
}
