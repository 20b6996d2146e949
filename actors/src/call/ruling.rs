//! Approving and denying a held call.

use std::time::Duration;

use super::approvals::has_server;
use super::grant::{GrantRequest, StoredGrant};
use super::lookup::not_found;
use super::stored::{HeldCall, WaitingCall};
use super::{Calls, Outcome, Pipeline, grants};
use crate::ledger::{Approval, CallMoved, CallRecord, Frontend, LEASE_DURATION, Transition, TransitionResult};
use crate::policy::Access;
use crate::redact::Secrets;
use crate::telemetry;
use crate::types::decision::Verdict;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::{Principal, Role};
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;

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
    grant: Option<GrantRequest>,
}

impl Ruling {
    /// A ruling by this principal, who must be an approver or an admin.
    pub fn by(principal: Principal) -> Self {
        Self { by: principal, note: None, claimed_by: None, grant: None }
    }

    /// Adds a note. The note of a denial goes to the caller.
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// Says whom the principal acts for. The ledger keeps both names.
    pub fn on_behalf_of(self, name: impl Into<String>) -> Self {
        Self { claimed_by: Some(name.into()), ..self }
    }

    /// Makes an approval cover later calls too. Under a quorum, every approver must ask for the same scope.
    pub fn grant(self, grant: GrantRequest) -> Self {
        Self { grant: Some(grant), ..self }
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
            claims: self.by.claims().cloned(),
            note: shown(&self.note),
            claimed_by: shown(&self.claimed_by),
            ..CallMoved::new(call, status)
        }
    }
}

/// Checks that this principal's approval of the call would count. `terms` says who may approve.
pub(super) fn check_approver(by: &Principal, record: &CallRecord, terms: &Verdict, access: &Access) -> Result<()> {
    let (name, who) = (by.name(), terms.approvers_in_words());
    if !terms.names_approver(by, access) {
        return Err(Error::Forbidden(format!("{name} may not approve this call, which is still held; ask {who}")));
    }
    if !by.may_approve_for(record.principal()) {
        let who = if terms.approvers.is_empty() { "another approver" } else { &who };
        return Err(Error::Forbidden(format!("nobody may approve their own call; ask {who}")));
    }
    // Once the quorum has been lowered, an approval that was given before can be given again to complete it.
    if record.approvals().contains(&name) && terms.missing_approvals(record.approvers(), access) > 0 {
        return Err(Error::Conflict(format!("{name} has approved this call already; it waits for another of: {who}")));
    }
    Ok(())
}

pub(super) fn check_denier(by: &Principal, terms: &Verdict, access: &Access) -> Result<()> {
    let refusal = || format!("{} may not deny this call; ask an admin, or {}", by.name(), terms.approvers_in_words());
    (by.has(Role::Admin) || terms.names_approver(by, access)).then_some(()).ok_or_else(|| Error::Forbidden(refusal()))
}

fn not_pending(status: CallStatus) -> Error {
    Error::Conflict(format!("Tool call is not pending (status={status})"))
}

/// Makes the grant that of all whose approvals count, for the shortest time that any of them asked for. Returns `None`
/// unless each of them asked for this scope, so that no one approver can give more than the quorum has agreed to.
fn agreed(
    pipeline: &Pipeline,
    mut grant: StoredGrant,
    earlier: &[&CallMoved],
    last: &Principal,
    access: &Access,
) -> Option<StoredGrant> {
    for approval in earlier {
        let scope = pipeline.wish_for(&grant, approval.by.as_deref()?).scope;
        let wish = approval.wish.as_ref().filter(|wish| wish.scope == scope)?;
        grant.expires_at = grant.expires_at.min(grant.created_at + Duration::from_secs(wish.seconds));
    }
    let givers = earlier.iter().filter_map(|approval| Some((approval.by.as_deref()?, approval.claims.as_ref())));
    for (name, claims) in givers.chain([(last.name(), last.claims())]) {
        grant.by.push((name.into(), access.version_of(name)));
        grant.claims.extend(claims.map(|claims| (name.into(), claims.clone())));
    }
    Some(grant)
}

impl Calls {
    /// Approves a held call. Unless it needs further approvals, this waits for its outcome.
    pub async fn approve(&self, id: CallId, ruling: Ruling) -> Result<Outcome> {
        let approved = self.add_approval(id, &ruling, None).await?;
        // A node that serves one command ends with it, and may be the only one to run what a grant has approved.
        for other in approved.iter().filter(|other| !self.adopts && **other != id) {
            self.wait_for_run(*other, &ruling.by).await?;
        }
        match approved.is_empty() {
            true => self.pipeline.outcome_of(&self.record(&ruling.by, id).await?).await,
            false => self.wait_for_run(id, &ruling.by).await,
        }
    }

    /// Approves each call without waiting for it. They run oldest first, and the results are in the order given.
    pub async fn approve_all(&self, ids: &[CallId], ruling: &Ruling) -> Vec<Result<Outcome>> {
        let (mut oldest_first, mut results, mut after) =
            (Vec::from_iter(ids.iter().copied().enumerate()), Vec::new(), None);
        oldest_first.sort_by_key(|(_, id)| *id);
        for (place, id) in oldest_first {
            let approved = async {
                after = self.add_approval(id, ruling, after).await?.pop().or(after);
                Ok(Outcome::from_record(&self.record(&ruling.by, id).await?, None))
            };
            results.push((place, approved.await));
        }
        results.sort_by_key(|(place, _)| *place);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// The call as the present policy judges it, where that can matter to a ruling.
    async fn judged(&self, record: &CallRecord, ruling: &Ruling) -> Result<Option<HeldCall>> {
        let is_restricted =
            record.verdict().restricts_approval() || self.pipeline.policy.snapshot().policy.restricts_approval();
        if ruling.grant.is_some() || is_restricted {
            HeldCall::judge(&self.pipeline, record.id()).await
        } else {
            Ok(None)
        }
    }

    /// Returns the calls that are now approved, in the order they run. There are none while the quorum is not met.
    async fn add_approval(&self, id: CallId, ruling: &Ruling, after: Option<CallId>) -> Result<Vec<CallId>> {
        ruling.by.require(Role::Approver, "approve a call")?;
        let mut events_seen = 0;
        loop {
            let record = self.record(&ruling.by, id).await?;
            if record.status() != CallStatus::Pending {
                return Err(not_pending(record.status()));
            }
            if std::mem::replace(&mut events_seen, record.event_count) == record.event_count {
                return Err(Error::Conflict(
                    "The call's record is damaged; deny it, and run `sentinel audit verify`".into(),
                ));
            }
            let held = self.judged(&record, ruling).await?;
            let approval = self.approval(&record, held.as_ref(), ruling, after).await?;
            let steps = approval.covered.iter().chain([&approval.step]).map(|step| &step.data);
            let mut approved = Vec::from_iter(steps.filter(|it| it.status == CallStatus::Approved).map(|it| it.call));
            approved.sort_unstable();
            // Without a result, another approver was quicker, and the approvals are counted again.
            if let Some(result) = self.pipeline.ledger.approve(approval).await? {
                self.ruled(id, result)?;
                approved.iter().for_each(|call| self.pipeline.waiters.wake(*call));
                self.approvals.approved(approved.clone());
                return Ok(approved);
            }
        }
    }

    /// Works out all that one more approval leads to. Nothing is written.
    async fn approval(
        &self,
        record: &CallRecord,
        held: Option<&HeldCall>,
        ruling: &Ruling,
        after: Option<CallId>,
    ) -> Result<Approval> {
        let (pipeline, snapshot) = (&self.pipeline, self.pipeline.policy.snapshot());
        let (record, terms) = held.map_or((record, record.verdict()), |held| (&held.waiting.record, held.terms()));
        let (id, name, access, events_seen) = (record.id(), ruling.by.name(), &snapshot.access, record.event_count);
        check_approver(&ruling.by, record, terms, access)?;
        let draft =
            |request| held.ok_or("it has just been decided, or its record does not verify")?.draft_grant(request);
        let draft = ruling.grant.as_ref().map(draft).transpose().map_err(grants::refused)?;
        let wish = draft.as_ref().map(|grant| pipeline.wish_for(grant, name));

        let missing = terms.missing_approvals(record.approvers().chain([ruling.by.clone()]), access);
        if missing > 0 {
            let asked = |grant: &StoredGrant| {
                let duration = humantime::format_duration(grant.expires_at.since(grant.created_at));
                format!(", who asks for a grant of {duration} that covers {}", grant.redacted_scope)
            };
            let (asked, who) = (draft.as_ref().map(asked).unwrap_or_default(), terms.approvers_in_words());
            let detail = format!("Approved by {name}{asked}. It needs {missing} more of: {who}");
            let event = CallMoved { wish, ..ruling.data(id, CallStatus::Pending).because(detail) };
            let step = Transition::after_waiting(CallStatus::Pending, 0, event);
            return Ok(Approval { step, events_seen, grant: None, covered: Vec::new() });
        }

        let counts = |step: &&CallMoved| {
            let by = step.by.as_deref().filter(|by| *by != name).map(|by| Principal::approver(by, step.claims.clone()));
            by.is_some_and(|by| terms.counts_approval_of(&by, access))
        };
        let earlier = Vec::from_iter(record.approving_steps().filter(counts));
        let grant = draft.and_then(|grant| agreed(pipeline, grant, &earlier, &ruling.by, access));
        let mut calls = vec![id];
        if let Some(grant) = &grant {
            calls.extend(pipeline.covered_by(grant).await?);
            calls.sort_unstable();
        }
        let expires_at = Some(Timestamp::now() + snapshot.approvals.expire.max(CLAIM_TIMEOUT));
        let step = |call: CallId| {
            let after =
                calls.partition_point(|other| *other < call).checked_sub(1).map(|before| calls[before]).or(after);
            let grant = grant.as_ref().map(StoredGrant::usage);
            let event = CallMoved { grant, after, ..ruling.data(call, CallStatus::Approved) };
            Transition { expires_at, ..Transition::after_waiting(CallStatus::Pending, 0, event) }
        };
        let covered = calls.iter().copied().filter(|call| *call != id).map(step).collect();
        Ok(Approval {
            step: step(id),
            events_seen,
            grant: grant.as_ref().map(|grant| pipeline.to_store(grant)),
            covered,
        })
    }

    async fn wait_for_run(&self, id: CallId, viewer: &Principal) -> Result<Outcome> {
        let record = self.record(viewer, id).await?;
        if record.origin().frontend == Frontend::Hook {
            let outcome = Outcome::from_record(&record, None);
            let detail = (outcome.status == CallStatus::Approved)
                .then(|| "Approved. The agent runs it now, or when it repeats the call".into());
            return Ok(Outcome { detail: detail.or(outcome.detail.clone()), ..outcome });
        }
        let claimed = self.watch(viewer, id, None, |status| status != CallStatus::Approved);
        if tokio::time::timeout(CLAIM_TIMEOUT, claimed).await.is_ok() {
            return self.wait(viewer, id, None).await;
        }
        let record = self.record(viewer, id).await?;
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
            false if approved.runs_after().is_some() => {
                "Approved, and waiting for its turn behind the older calls that were approved with it".into()
            }
            false => format!(
                "Approved, and waiting for its turn under a `concurrent` limit or the max_in_flight of the server {server}. \
                 It runs when an earlier call ends"
            ),
        })
    }

    /// One denial ends a call, however many have approved it.
    pub async fn deny(&self, id: CallId, ruling: Ruling) -> Result<Outcome> {
        ruling.by.require(Role::Approver, "deny a call")?;
        let record = self.record(&ruling.by, id).await?;
        if !ruling.by.has(Role::Admin) {
            let held = self.judged(&record, &ruling).await?;
            let terms = held.as_ref().map_or(record.verdict(), HeldCall::terms);
            check_denier(&ruling.by, terms, &self.pipeline.policy.snapshot().access)?;
        }
        // The stored request holds the call's trace, and the denial deletes it.
        let traced = if telemetry::is_on() {
            WaitingCall::verify(&self.pipeline, id, CallStatus::Pending).await.ok().flatten()
        } else {
            None
        };
        let step = Transition::after_waiting(CallStatus::Pending, 0, ruling.data(id, CallStatus::Denied));
        self.ruled(id, self.pipeline.ledger.step(step).await?)?;
        traced.inspect(|waiting| super::tracing::approval_ended(waiting, CallStatus::Denied));
        self.pipeline.outcome_of(&self.record(&ruling.by, id).await?).await
    }

    fn ruled(&self, id: CallId, result: TransitionResult) -> Result<()> {
        match result {
            TransitionResult::Yes => {
                self.pipeline.waiters.wake(id);
                Ok(())
            }
            TransitionResult::No(None) => Err(not_found()),
            // The call is still pending, so the step can only have failed because its deadline has passed.
            TransitionResult::No(Some(CallStatus::Pending)) => Err(not_pending(CallStatus::Expired)),
            TransitionResult::No(Some(status)) => Err(not_pending(status)),
        }
    }
}
