//! From a proposal to its first record, and on to the tool if it is allowed.

use std::sync::Arc;
use std::time::Duration;

use super::execute::{EarlyReply, Execution, never_ran};
use super::judgement::{entry, judge};
use super::permit::CallPermit;
use super::stored::StoredRequest;
use super::{Calls, Detach, Outcome, Pipeline, Proposal};
use crate::catalog::{Resolution, Target};
use crate::ledger::{Admission, Frontend, NewCall, Slot};
use crate::throttle::{Charge, LimitExceeded};
use crate::types::decision::{Decision, Verdict};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::Role;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;

/// What is to happen to a proposal.
enum Action {
    Block,
    /// Its server is down, for this reason.
    Fail(String),
    Throttle(LimitExceeded),
    Hold(Target, CallPermit),
    Run(Target, CallPermit),
}

impl Calls {
    /// Returns when the call has ended, is held, has a question, or has been detached.
    pub async fn submit(&self, proposal: Proposal) -> Result<Outcome> {
        proposal.principal.require(Role::Agent, "call a tool")?;
        let calls = self.clone();
        let task_mode = proposal.source.options.task_mode();
        self.pipeline.run_to_completion(task_mode, |early| Box::pin(calls.govern(proposal, early))).await
    }

    async fn govern(self, proposal: Proposal, early: EarlyReply) -> Result<Outcome> {
        let pipeline = &self.pipeline;
        let resolution = pipeline.catalog.resolve(proposal.source.kind, &proposal.name).await;
        let is_unknown_name = matches!(resolution, Resolution::Unknown(_));
        let (verdict, target) = judge(pipeline, &proposal, &resolution);
        let mut secrets = target.map(|target| target.mount.secrets.clone()).unwrap_or_default();
        let mut entry = entry(pipeline, &proposal, target, &verdict, &mut secrets);
        let mut action = action(pipeline, &proposal, &verdict, resolution);
        loop {
            let (id, digest) = (entry.data.call, entry.data.digest.clone());
            let spare = matches!(action, Action::Hold(..)).then(|| entry.clone());
            action.fill_in(pipeline, &proposal, &mut entry);
            let mut recorded = Outcome {
                detail: entry.data.detail.clone(),
                is_unknown_name,
                ..Outcome::new(id, entry.data.status, verdict.clone())
            };
            let admission = pipeline.ledger.admit(entry).await;
            if let (Action::Hold(_, permit) | Action::Run(_, permit), false) =
                (&mut action, matches!(admission, Ok(Admission::Recorded)))
            {
                permit.permit.refund();
            }
            match (admission.map_err(|error| unrecorded(pipeline, &recorded, error))?, spare) {
                (Admission::TooManyHeld, Some(spare)) => {
                    let (name, most) = (proposal.principal.name(), pipeline.settings.load().max_held);
                    let reason =
                        format!("{name} has {most} calls waiting for approval already (approvals.max_pending)");
                    (entry, action) = (spare, Action::Throttle(LimitExceeded::new(reason, Duration::from_secs(60))));
                    continue;
                }
                (Admission::Repeats(first), _) => {
                    drop(action);
                    return Box::pin(self.repeat(first, &proposal, digest)).await;
                }
                _ => {}
            }
            match action {
                Action::Run(target, _permit) => {
                    let request = keep(&proposal, &target);
                    let execution = Execution {
                        outcome: recorded,
                        target,
                        request,
                        secrets,
                        round: 0,
                        answers: None,
                        has_waited: false,
                    };
                    return Ok(execution.run(pipeline, proposal.source.options, early).await);
                }
                Action::Throttle(exceeded) => recorded.retry_after = Some(exceeded.retry_after),
                Action::Block | Action::Fail(_) | Action::Hold(..) => {}
            }
            return Ok(recorded);
        }
    }

    async fn repeat(&self, first: CallId, proposal: &Proposal, digest: Option<String>) -> Result<Outcome> {
        let mut record = self.record(&proposal.principal, first).await?;
        if digest.is_some() && record.proposed.digest.is_some() && record.proposed.digest != digest {
            return Err(Error::Conflict(format!(
                "that idempotency key belongs to the call {first}, which has another tool or other arguments; use a new key"
            )));
        }
        if digest.is_some() && proposal.source.options.detach == Detach::Never {
            record = self.watch(&proposal.principal, first, None, |status| status != CallStatus::Running).await?;
        }
        self.outcome_of(&record).await
    }
}

fn keep(proposal: &Proposal, target: &Target) -> StoredRequest {
    StoredRequest {
        kind: target.kind,
        spelling: proposal.name.clone(),
        name: target.name.to_string(),
        fingerprint: target.mount.fingerprint.clone(),
        definition: target.definition_digest().map(str::to_owned),
        principal: proposal.principal.clone(),
        agent_role: proposal.source.origin.trusted_role().to_owned(),
        payload: proposal.payload.clone(),
        is_detached: proposal.idempotency_key.is_some(),
    }
}

fn action(pipeline: &Pipeline, proposal: &Proposal, verdict: &Verdict, resolution: Resolution) -> Action {
    let permit = |target: &Target, charge| {
        if proposal.source.origin.frontend == Frontend::Poll {
            CallPermit::spare_for_poll(target)?;
        }
        CallPermit::charging(pipeline, target, proposal.principal.name(), charge)
    };
    match (verdict.decision, resolution) {
        (Decision::Block, _) | (_, Resolution::Unknown(_)) => Action::Block,
        (_, Resolution::Unavailable(_, why)) => Action::Fail(why),
        (Decision::ApprovalRequired, Resolution::Found(target)) => {
            permit(&target, Charge::Rate).map_or_else(Action::Throttle, |permit| Action::Hold(target, permit))
        }
        (Decision::Allow, Resolution::Found(target)) => {
            permit(&target, Charge::Both).map_or_else(Action::Throttle, |permit| Action::Run(target, permit))
        }
    }
}

impl Action {
    fn fill_in(&self, pipeline: &Pipeline, proposal: &Proposal, entry: &mut NewCall) {
        (entry.data.status, entry.data.detail) = match self {
            Self::Block => (CallStatus::Blocked, None),
            Self::Fail(why) => (CallStatus::Failed, Some(why.clone())),
            Self::Throttle(exceeded) => (CallStatus::Throttled, Some(exceeded.to_string())),
            Self::Run(..) => (CallStatus::Running, None),
            Self::Hold(target, _) => {
                let expire = pipeline.settings.load().expire;
                entry.data.expires_at =
                    Some(Timestamp::now() + target.mount.max_wait.map_or(expire, |longest| longest.min(expire)));
                entry.keep = Some(pipeline.ledger.seal(entry.data.call, Slot::Request, &keep(proposal, target), None));
                entry.fingerprint = Some(target.mount.fingerprint.clone());
                (CallStatus::Pending, None)
            }
        };
        // A refusal that may pass does not use up the key, or no retry could ever succeed.
        entry.repeat_key.iter_mut().for_each(|(_, takes)| *takes = !matches!(self, Self::Fail(_) | Self::Throttle(_)));
    }
}

/// The first write failed, so the call does not run. If the write may have taken effect, the record is put right.
fn unrecorded(pipeline: &Arc<Pipeline>, meant: &Outcome, error: Error) -> Error {
    if meant.status == CallStatus::Running && matches!(error, Error::CommitInDoubt(_)) {
        pipeline.record_eventually(never_ran(meant.id, 0, false));
    }
    match error {
        Error::Ledger(why) | Error::CommitInDoubt(why) => {
            Error::Ledger(format!("{why}. The call was not run, since it could not be recorded; try again"))
        }
        other => other,
    }
}
