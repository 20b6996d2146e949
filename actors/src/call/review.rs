//! What a principal can do to a call after it was proposed: look at it, wait for it or cancel it.

use super::stored::StoredRequest;
use super::{Calls, Outcome};
use crate::ledger::{CallRecord, Slot};
use crate::types::arguments::Arguments;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::{Principal, Role};
use crate::types::status::CallStatus;
use crate::types::tool::Observer;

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
        self.outcome(viewer, &self.watch(viewer, id, observer, |status| !status.is_in_progress()).await?).await
    }

    /// The tool's reply is not redacted, so a principal with the role viewer does not get it.
    pub async fn outcome(&self, viewer: &Principal, record: &CallRecord) -> Result<Outcome> {
        match viewer.may_see_exact(record.principal()) {
            true => self.pipeline.outcome_of(record).await,
            false => Ok(Outcome::from_record(record, None)),
        }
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
