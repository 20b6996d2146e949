//! Taking an approved call and running it. Of all who try, one conditional UPDATE picks one.

use std::sync::Arc;

use super::execute::{EarlyReply, Execution};
use super::permit::CallPermit;
use super::stored::StoredRequest;
use super::{CallOptions, Outcome, Pipeline};
use crate::catalog::Target;
use crate::ledger::{CallMoved, CallRecord, Transition, TransitionResult};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::status::CallStatus;

/// An error leaves the call approved, to be tried again. `is_adopted` if another node had taken it first.
pub(super) async fn claim(pipeline: &Arc<Pipeline>, id: CallId, is_adopted: bool) -> Result<()> {
    // The row is only an index, so the approval must be in history too.
    let record = pipeline.ledger.call(id).await?.filter(|record| record.status() == CallStatus::Approved);
    let record = record.ok_or_else(|| Error::Conflict(format!("the call {id} is not approved")))?;
    let request = StoredRequest { is_detached: true, ..StoredRequest::load(pipeline, id).await? };
    let target = match request.rejudge(pipeline, id).await {
        Ok(target) => target,
        // Another node's server may be up, and a person's approval is not to be spent lightly.
        Err(ending) if pipeline.stopping.is_cancelled() || (is_adopted && ending.status == CallStatus::Failed) => {
            return Err(Error::Unavailable(ending.detail.unwrap_or_default()));
        }
        Err(ending) => {
            pipeline.move_on(Transition::after_waiting(CallStatus::Approved, 0, *ending)).await?;
            pipeline.waiters.wake(id);
            return Ok(());
        }
    };
    // It does not wait for room here, since it must be judged again when its turn comes.
    let _permit = CallPermit::take(pipeline, &target, request.principal.name())
        .map_err(|full| Error::Unavailable(full.reason))?;
    if pipeline
        .move_on(Transition::after_waiting(CallStatus::Approved, 0, CallMoved::new(id, CallStatus::Running)))
        .await?
        == TransitionResult::Yes
    {
        Execution::after_waiting(&record, target, request, 0)
            .run(pipeline, CallOptions::default(), EarlyReply::default())
            .await;
    }
    Ok(())
}

impl Execution {
    pub(super) fn after_waiting(record: &CallRecord, target: Target, request: StoredRequest, round: i32) -> Self {
        let mut secrets = target.mount.secrets.clone();
        secrets.redact(request.payload.arguments.raw());
        let outcome = Outcome { status: CallStatus::Running, ..Outcome::from_record(record, None) };
        Self { outcome, target, request, secrets, round, answers: None, has_waited: true }
    }
}
