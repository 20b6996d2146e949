//! Taking an approved call and running it. Of all who try, one conditional UPDATE picks one.

use std::sync::Arc;

use super::execute::{Early, Execution};
use super::kept::KeptRequest;
use super::{Attendance, Core, Outcome};
use crate::catalog::Target;
use crate::error::{Error, Result};
use crate::ids::CallId;
use crate::ledger::{CallMoved, CallRecord, Moved, Step};
use crate::status::CallStatus;

pub(super) async fn claim(core: &Arc<Core>, id: CallId) -> Result<()> {
    // The row is only an index, so the approval must be in history too.
    let record = core.ledger.call(id).await?.filter(|record| record.status() == CallStatus::Approved);
    let record = record.ok_or_else(|| Error::Conflict(format!("the call {id} is not approved")))?;
    let request = KeptRequest { is_detached: true, ..KeptRequest::load(core, id).await? };
    let target = match request.rejudge(core, id).await {
        Ok(target) => target,
        Err(_) if core.stopping.is_cancelled() => return Ok(()),
        Err(ending) => {
            core.ledger.step(Step::after_waiting(CallStatus::Approved, 0, *ending)).await?;
            core.waiters.wake(id);
            return Ok(());
        }
    };
    let Some(_slot) = core.stopping.run_until_cancelled(target.mount.slots.clone().acquire_owned()).await else {
        return Ok(());
    };
    let running = Step::after_waiting(CallStatus::Approved, 0, CallMoved::new(id, CallStatus::Running));
    match core.ledger.step(running).await {
        Ok(Moved::Yes) => drop(
            Execution::after_waiting(&record, target, request, 0)
                .run(core, Attendance::default(), Early::default())
                .await,
        ),
        Ok(Moved::No(_)) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

impl Execution {
    pub(super) fn after_waiting(record: &CallRecord, target: Target, request: KeptRequest, round: i32) -> Self {
        let mut secrets = target.mount.secrets.clone();
        secrets.redact(request.payload.arguments.raw());
        let outcome = Outcome { status: CallStatus::Running, ..Outcome::from_record(record, None) };
        Self { outcome, target, request, secrets, round, answers: None, has_waited: true }
    }
}
