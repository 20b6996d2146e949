//! From a proposal to its first record, and on to the tool if it is allowed.

use std::sync::Arc;
use std::time::Duration;

use super::execute::{Early, Execution, never_ran};
use super::judgement::{entry, judge};
use super::kept::KeptRequest;
use super::room::Room;
use super::{Calls, Core, Detach, Outcome, Proposal};
use crate::catalog::{Resolution, Target};
use crate::ledger::{Admission, Door, Entry, Slot};
use crate::throttle::{Charge, Exceeded};
use crate::types::decision::{Decision, Verdict};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::Role;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;

/// What is to happen to a proposal.
enum Course {
    Block,
    /// Its server is down, for this reason.
    Fail(String),
    Throttle(Exceeded),
    Hold(Target, Room),
    Run(Target, Room),
}

impl Calls {
    /// Returns when the call has ended, is held, has a question, or has been detached.
    pub async fn submit(&self, proposal: Proposal) -> Result<Outcome> {
        proposal.principal.require(Role::Agent, "call a tool")?;
        let calls = self.clone();
        let manner = proposal.via.attendance.manner();
        self.core.unabandonable(manner, |early| Box::pin(calls.govern(proposal, early))).await
    }

    async fn govern(self, proposal: Proposal, early: Early) -> Result<Outcome> {
        let core = &self.core;
        let resolution = core.catalog.resolve(proposal.via.kind, &proposal.name).await;
        let is_unknown_name = matches!(resolution, Resolution::Unknown(_));
        let (verdict, target) = judge(core, &proposal, &resolution);
        let mut secrets = target.map(|target| target.mount.secrets.clone()).unwrap_or_default();
        let mut entry = entry(core, &proposal, target, &verdict, &mut secrets);
        let mut course = course(core, &proposal, &verdict, resolution);
        loop {
            let (id, digest) = (entry.fact.call, entry.fact.digest.clone());
            let spare = matches!(course, Course::Hold(..)).then(|| entry.clone());
            course.fill_in(core, &proposal, &mut entry);
            let mut recorded = Outcome {
                detail: entry.fact.detail.clone(),
                is_unknown_name,
                ..Outcome::new(id, entry.fact.status, verdict.clone())
            };
            let admission = core.ledger.admit(entry).await;
            if let (Course::Hold(_, room) | Course::Run(_, room), false) =
                (&mut course, matches!(admission, Ok(Admission::Recorded)))
            {
                room.permit.refund();
            }
            match (admission.map_err(|error| unrecorded(core, &recorded, error))?, spare) {
                (Admission::TooManyHeld, Some(spare)) => {
                    let (name, most) = (proposal.principal.name(), core.settings.load().most_held);
                    let reason =
                        format!("{name} has {most} calls waiting for approval already (approvals.max_pending)");
                    (entry, course) = (spare, Course::Throttle(Exceeded::new(reason, Duration::from_secs(60))));
                    continue;
                }
                (Admission::Repeats(first), _) => {
                    drop(course);
                    return Box::pin(self.repeat(first, &proposal, digest)).await;
                }
                _ => {}
            }
            match course {
                Course::Run(target, _room) => {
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
                    return Ok(execution.run(core, proposal.via.attendance, early).await);
                }
                Course::Throttle(exceeded) => recorded.retry_after = Some(exceeded.retry_after),
                Course::Block | Course::Fail(_) | Course::Hold(..) => {}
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
        if digest.is_some() && proposal.via.attendance.detach == Detach::Never {
            record = self.watch(&proposal.principal, first, None, |status| status != CallStatus::Running).await?;
        }
        self.outcome_of(&record).await
    }
}

fn keep(proposal: &Proposal, target: &Target) -> KeptRequest {
    KeptRequest {
        kind: target.kind,
        spelling: proposal.name.clone(),
        name: target.name.to_string(),
        fingerprint: target.mount.fingerprint.clone(),
        definition: target.definition_digest().map(str::to_owned),
        principal: proposal.principal.clone(),
        agent_role: proposal.via.origin.trusted_role().to_owned(),
        payload: proposal.payload.clone(),
        is_detached: proposal.idempotency_key.is_some(),
    }
}

fn course(core: &Core, proposal: &Proposal, verdict: &Verdict, resolution: Resolution) -> Course {
    let room = |target: &Target, charge| {
        if proposal.via.origin.door == Door::Poll {
            Room::spare_for_poll(target)?;
        }
        Room::charging(core, target, proposal.principal.name(), charge)
    };
    match (verdict.decision, resolution) {
        (Decision::Block, _) | (_, Resolution::Unknown(_)) => Course::Block,
        (_, Resolution::Unavailable(_, why)) => Course::Fail(why),
        (Decision::ApprovalRequired, Resolution::Found(target)) => {
            room(&target, Charge::Rate).map_or_else(Course::Throttle, |room| Course::Hold(target, room))
        }
        (Decision::Allow, Resolution::Found(target)) => {
            room(&target, Charge::Both).map_or_else(Course::Throttle, |room| Course::Run(target, room))
        }
    }
}

impl Course {
    fn fill_in(&self, core: &Core, proposal: &Proposal, entry: &mut Entry) {
        (entry.fact.status, entry.fact.detail) = match self {
            Self::Block => (CallStatus::Blocked, None),
            Self::Fail(why) => (CallStatus::Failed, Some(why.clone())),
            Self::Throttle(exceeded) => (CallStatus::Throttled, Some(exceeded.to_string())),
            Self::Run(..) => (CallStatus::Running, None),
            Self::Hold(target, _) => {
                let expire = core.settings.load().expire;
                entry.fact.expires_at =
                    Some(Timestamp::now() + target.mount.longest_wait.map_or(expire, |longest| longest.min(expire)));
                entry.keep = Some(core.ledger.seal(entry.fact.call, Slot::Request, &keep(proposal, target), None));
                entry.fingerprint = Some(target.mount.fingerprint.clone());
                (CallStatus::Pending, None)
            }
        };
        // A refusal that may pass does not use up the key, or no retry could ever succeed.
        entry.repeat_key.iter_mut().for_each(|(_, takes)| *takes = !matches!(self, Self::Fail(_) | Self::Throttle(_)));
    }
}

/// The first write failed, so the call does not run. If the write may have taken effect, the record is put right.
fn unrecorded(core: &Arc<Core>, meant: &Outcome, error: Error) -> Error {
    if meant.status == CallStatus::Running && matches!(error, Error::CommitInDoubt(_)) {
        core.record_eventually(never_ran(meant.id, 0, false));
    }
    match error {
        Error::Ledger(why) | Error::CommitInDoubt(why) => {
            Error::Ledger(format!("{why}. The call was not run, since it could not be recorded; try again"))
        }
        other => other,
    }
}
