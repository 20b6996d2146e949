//! What a principal can do to a call after it was proposed: look at it, wait for it, approve, deny or cancel it.

use std::time::Duration;

use super::approvals::has_server;
use super::lookup::not_found;
use super::stored::StoredRequest;
use super::{Calls, Outcome};
use crate::ledger::{CallMoved, CallRecord, LEASE_DURATION, Slot, Transition, TransitionResult};
use crate::redact::Secrets;
use crate::types::arguments::Arguments;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::{Principal, Role};
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::Observer;

/// Long enough for a dead owner's lease to lapse and another node to take the call over.
const CLAIM_TIMEOUT: Duration = LEASE_DURATION.saturating_add(Duration::from_secs(6));
const MAX_NOTE_BYTES: usize = 2000;

/// Who decides a held call, with an optional note.
#[derive(Clone, Debug)]
#[must_use]
pub struct Ruling {
    by: Principal,
    note: Option<String>,
    claimed_by: Option<String>,
}

impl Ruling {
    /// A ruling by this principal, who must be an approver or an admin.
    pub fn by(principal: Principal) -> Self {
        Self { by: principal, note: None, claimed_by: None }
    }

    /// Adds a note. The note of a denial goes to the caller.
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// Says whom the principal acts for. The ledger keeps both names.
    pub fn on_behalf_of(self, name: impl Into<String>) -> Self {
        Self { claimed_by: Some(name.into()), ..self }
    }

    fn data(&self, call: CallId, status: CallStatus) -> CallMoved {
        let shown = |text: &Option<String>| {
            Some(
                Secrets::default()
                    .excerpt(text.as_deref().filter(|text| !text.is_empty())?, MAX_NOTE_BYTES)
                    .into_owned(),
            )
        };
        CallMoved {
            by: Some(self.by.name().into()),
            note: shown(&self.note),
            claimed_by: shown(&self.claimed_by),
            ..CallMoved::new(call, status)
        }
    }
}

impl Calls {
    /// Somebody else's call is reported as not found, rather than forbidden, so that ids cannot be probed.
    pub async fn record(&self, viewer: &Principal, id: CallId) -> Result<CallRecord> {
        self.pipeline.visible_to(viewer, self.pipeline.record(id).await?)
    }

    /// Waits until the call's status satisfies `done`, or this node stops.
    pub async fn watch(
        &self,
        viewer: &Principal,
        id: CallId,
        observer: Option<Observer>,
        done: impl Fn(CallStatus) -> bool,
    ) -> Result<CallRecord> {
        let record = self.record(viewer, id).await?;
        if done(record.status()) {
            return Ok(record);
        }
        // The viewer's key may be removed during the wait.
        self.pipeline.visible_to(viewer, self.pipeline.wait_until(id, observer, done).await?)
    }

    /// Waits until the call has ended or has a question for its caller.
    pub async fn wait(&self, viewer: &Principal, id: CallId, observer: Option<Observer>) -> Result<Outcome> {
        self.pipeline.outcome_of(&self.watch(viewer, id, observer, |status| !status.is_in_progress()).await?).await
    }

    /// Approves a held call, and waits for its outcome.
    pub async fn approve(&self, id: CallId, ruling: Ruling) -> Result<Outcome> {
        ruling.by.require(Role::Approver, "approve a call")?;
        if !ruling.by.may_approve_for(self.record(&ruling.by, id).await?.principal()) {
            return Err(Error::Forbidden("nobody may approve their own call; ask another approver".into()));
        }
        let expires_at = Some(Timestamp::now() + self.pipeline.policy.snapshot().approvals.expire.max(CLAIM_TIMEOUT));
        self.rule(Transition {
            expires_at,
            ..Transition::after_waiting(CallStatus::Pending, 0, ruling.data(id, CallStatus::Approved))
        })
        .await?;
        self.approvals.approved(id);
        let claimed = self.watch(&ruling.by, id, None, |status| status != CallStatus::Approved);
        if tokio::time::timeout(CLAIM_TIMEOUT, claimed).await.is_ok() {
            return self.wait(&ruling.by, id, None).await;
        }
        let record = self.record(&ruling.by, id).await?;
        let mut outcome = self.pipeline.outcome_of(&record).await?;
        if outcome.status == CallStatus::Approved {
            outcome.detail = Some(self.why_not_running(&record).await?);
        }
        Ok(outcome)
    }

    async fn why_not_running(&self, approved: &CallRecord) -> Result<String> {
        let (server, index) = (approved.server().unwrap_or_default(), self.pipeline.catalog.index());
        let open = self.pipeline.ledger.open_calls().await?;
        let is_stranded =
            open.iter().any(|call| call.id == approved.id() && call.orphaned && !has_server(&index, call));
        Ok(match is_stranded {
            true => format!(
                "Approved, and not run yet: no running Sentinel has the server {server} as it was set up for this call. \
                 It runs once `sentinel serve` is started with that config"
            ),
            false => format!(
                "Approved, and waiting for its turn under a `concurrent` limit or the max_in_flight of the server {server}. \
                 It runs when an earlier call ends"
            ),
        })
    }

    pub async fn deny(&self, id: CallId, ruling: Ruling) -> Result<Outcome> {
        ruling.by.require(Role::Approver, "deny a call")?;
        self.rule(Transition::after_waiting(CallStatus::Pending, 0, ruling.data(id, CallStatus::Denied))).await?;
        self.pipeline.outcome_of(&self.record(&ruling.by, id).await?).await
    }

    async fn rule(&self, step: Transition) -> Result<()> {
        let id = step.data.call;
        let status = match self.pipeline.ledger.step(step).await? {
            TransitionResult::Yes => {
                self.pipeline.waiters.wake(id);
                return Ok(());
            }
            TransitionResult::No(None) => return Err(not_found()),
            // The call is still pending, so the step can only have failed because its deadline has passed.
            TransitionResult::No(Some(CallStatus::Pending)) => CallStatus::Expired,
            TransitionResult::No(Some(status)) => status,
        };
        Err(Error::Conflict(format!("Tool call is not pending (status={status})")))
    }

    /// Withdraws a call that is waiting, or that is running detached on this node.
    pub async fn cancel(&self, by: &Principal, id: CallId) -> Result<Outcome> {
        loop {
            let record = self.record(by, id).await?;
            if record.principal() != by.name() {
                by.require(Role::Admin, "cancel somebody else's call")?;
            }
            let status = record.status();
            if status == CallStatus::Running && self.pipeline.waiters.cancel(id) {
                return self.wait(by, id, None).await;
            }
            if status == CallStatus::Running || status.is_final() {
                return Err(Error::Conflict(format!("Tool call can no longer be cancelled (status={status})")));
            }
            let who = if record.principal() == by.name() { "its caller" } else { "an admin" };
            if self.pipeline.withdraw(&record, by.name(), &format!("Cancelled by {who}")).await? {
                return self.pipeline.outcome_of(&self.record(by, id).await?).await;
            }
        }
    }

    /// The exact arguments that a waiting call will run with.
    pub async fn exact_arguments(&self, viewer: &Principal, id: CallId) -> Result<Option<Arguments>> {
        viewer.require(Role::Approver, "see a call's exact arguments")?;
        Ok(self
            .pipeline
            .ledger
            .unseal::<StoredRequest>(id, Slot::Request)
            .await?
            .map(|request| request.payload.arguments))
    }
}
