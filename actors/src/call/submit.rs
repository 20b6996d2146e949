//! From a proposal to its first record: resolve, judge, admit.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedSemaphorePermit;

use super::execute::{Early, Execution};
use super::kept::{KeptRequest, request_digest};
use super::{Calls, Core, Detach, Outcome, Proposal};
use crate::catalog::{Resolution, Target};
use crate::decision::{Decision, Verdict};
use crate::error::{Error, Result};
use crate::ids::CallId;
use crate::ledger::{Admission, CallMoved, CallProposed, Entry, Slot, Step};
use crate::policy::Subject;
use crate::principal::Role;
use crate::redact::Secrets;
use crate::status::CallStatus;
use crate::time::Timestamp;
use crate::tool::Kind;

const LONGEST_RECORDED_NAME: usize = 2048;

/// What is to happen to a proposal.
enum Course {
    Refuse(CallStatus, Option<String>),
    Hold(Target),
    Run(Target, OwnedSemaphorePermit),
}

impl Calls {
    /// Returns when the call has ended, is held, has a question, or has been detached.
    pub async fn submit(&self, proposal: Proposal) -> Result<Outcome> {
        proposal.principal.require(Role::Agent, "call a tool")?;
        let calls = self.clone();
        self.core
            .unabandonable(proposal.via.attendance.detach, async move |early| calls.govern(proposal, early).await)
            .await
    }

    async fn govern(&self, proposal: Proposal, early: Early) -> Result<Outcome> {
        let core = &*self.core;
        let resolution = core.catalog.resolve(proposal.via.kind, &proposal.name).await;
        let is_unknown_name = matches!(resolution, Resolution::Unknown(_));
        let (verdict, target) = judge(core, &proposal, &resolution);
        let mut secrets = target.map(|target| target.mount.secrets.clone()).unwrap_or_default();
        let mut fact = describe(&proposal, target, verdict.clone(), &mut secrets);
        let id = fact.call;
        let exact_name = target.map_or(&*proposal.name, |target| {
            if proposal.via.kind == Kind::Resource { &proposal.name } else { &target.name }
        });
        let digest = || request_digest(core, &proposal.principal, proposal.via.kind, exact_name, &proposal.payload);
        let join_key = (verdict.decision == Decision::ApprovalRequired && proposal.via.joins_retries).then(digest);
        fact.digest = proposal.idempotency_key.is_some().then(digest);

        let course = course(&verdict, resolution);
        let mut entry = Entry { fact, fingerprint: None, join_key: None, repeat_key: None, keep: None };
        match &course {
            Course::Refuse(status, detail) => {
                (entry.fact.status, entry.fact.detail) =
                    (*status, detail.as_ref().map(|why| secrets.scrub(why).into_owned()))
            }
            Course::Run(..) => entry.fact.status = CallStatus::Running,
            Course::Hold(target) => {
                entry.fact.status = CallStatus::Pending;
                entry.fact.expires_at = Some(Timestamp::now() + core.settings.load().expire);
                entry.keep = Some(core.ledger.seal(id, Slot::Request, &keep(&proposal, target), None));
                (entry.fingerprint, entry.join_key) = (Some(target.mount.fingerprint.clone()), join_key);
            }
        }
        // A refusal that may pass does not use up the key, or no retry could ever succeed.
        let key = proposal
            .idempotency_key
            .as_ref()
            .map(|key| core.ledger.keys().digest("repeat", &[proposal.principal.name(), key]));
        entry.repeat_key =
            key.map(|key| (key, !matches!(course, Course::Refuse(CallStatus::Throttled | CallStatus::Failed, _))));

        let recorded = Outcome {
            detail: entry.fact.detail.clone(),
            is_unknown_name,
            ..Outcome::new(id, entry.fact.status, verdict)
        };
        let digest = entry.fact.digest.clone();
        match core.ledger.admit(entry).await {
            Ok(Admission::Recorded) => {}
            Ok(Admission::Repeats(first)) => {
                drop(course);
                return Box::pin(self.repeat(first, &proposal, digest)).await;
            }
            Err(error) => return Err(unrecorded(&self.core, &recorded, error)),
        }
        let Course::Run(target, _slot) = course else { return Ok(recorded) };
        let request = keep(&proposal, &target);
        let execution =
            Execution { outcome: recorded, target, request, secrets, round: 0, answers: None, has_waited: false };
        Ok(execution.run(&self.core, proposal.via.attendance, early).await)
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

fn judge<'a>(core: &Core, proposal: &Proposal, resolution: &'a Resolution) -> (Arc<Verdict>, Option<&'a Target>) {
    let began = Instant::now();
    let (verdict, target) = match resolution {
        Resolution::Found(target) | Resolution::Unavailable(target, _) => {
            let subject = target.subject(proposal.principal.name(), Some(&proposal.payload.arguments));
            let verdict = match &proposal.via.flaw {
                Some(flaw) => Arc::new(Verdict::block(flaw)),
                None => {
                    core.judge.policy().decide(&Subject { agent_role: proposal.via.origin.trusted_role(), ..subject })
                }
            };
            (verdict, Some(target))
        }
        Resolution::Unknown(why) => {
            let unknown = || format!("Unknown {}: {why}. `sentinel tools` lists what there is", proposal.via.kind);
            (
                Arc::new(Verdict::block(
                    proposal.via.flaw.clone().unwrap_or_else(|| Secrets::default().scrub(&unknown()).into_owned()),
                )),
                None,
            )
        }
    };
    core.metrics.decided(
        target.filter(|target| target.offer.is_some()).map(|target| &target.name),
        verdict.decision,
        began.elapsed(),
    );
    (verdict, target)
}

fn course(verdict: &Verdict, resolution: Resolution) -> Course {
    match (verdict.decision, resolution) {
        (Decision::Block, _) | (_, Resolution::Unknown(_)) => Course::Refuse(CallStatus::Blocked, None),
        (_, Resolution::Unavailable(_, why)) => Course::Refuse(CallStatus::Failed, Some(why)),
        (Decision::ApprovalRequired, Resolution::Found(target)) => Course::Hold(target),
        (Decision::Allow, Resolution::Found(target)) => match target.mount.slots.clone().try_acquire_owned() {
            Ok(slot) => Course::Run(target, slot),
            Err(_) => {
                let (server, most) = (&target.mount.name, target.mount.most_in_flight);
                Course::Refuse(
                    CallStatus::Throttled,
                    Some(format!(
                        "The server {server} has {most} calls in flight already (max_in_flight); retry shortly"
                    )),
                )
            }
        },
    }
}

/// The record of a proposal, with nothing secret in it. Its status is yet to be set.
fn describe(
    proposal: &Proposal,
    target: Option<&Target>,
    verdict: Arc<Verdict>,
    secrets: &mut Secrets,
) -> CallProposed {
    let args = secrets.redact(proposal.payload.arguments.raw());
    let name = match target {
        Some(target) if target.offer.is_some() => target.name.clone(),
        _ => secrets
            .excerpt(target.map_or(&proposal.name, |target| &target.name), LONGEST_RECORDED_NAME)
            .replace(char::is_control, "\u{fffd}")
            .into(),
    };
    CallProposed {
        call: CallId::mint(),
        status: CallStatus::Blocked,
        kind: proposal.via.kind,
        name,
        server: target.map(|target| target.mount.name.clone()),
        principal: proposal.principal.shared_name(),
        origin: proposal.via.origin.clone(),
        args,
        verdict,
        detail: None,
        expires_at: None,
        digest: None,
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

/// The first write failed, so the call does not run. In case the write took effect unseen, the record is put right.
fn unrecorded(core: &Arc<Core>, meant: &Outcome, error: Error) -> Error {
    if meant.status == CallStatus::Running {
        let fact =
            CallMoved::new(meant.id, CallStatus::Failed).because("it was not run, because recording it seemed to fail");
        core.record_eventually(Step { has_waited: false, ..Step::after_waiting(CallStatus::Running, 0, fact) });
    }
    match error {
        Error::Ledger(why) => {
            Error::Ledger(format!("{why}. The call was not run, since it could not be recorded; try again"))
        }
        other => other,
    }
}
