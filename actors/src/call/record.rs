//! The record stage, which runs twice: before the tool is contacted, and before the caller is answered.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::context::{CallContext, CallRequest, RunningCall};
use super::limit::Action;
use super::proposal::RetryKeys;
use super::remember::{self, Reading};
use super::stored::{StoredRequest, WaitingCall, request_digest};
use super::{Outcome, Pipeline, ticket};
use crate::catalog::Resolution;
use crate::ledger::{
    Admission, CallMoved, CallProposed, MAX_HELD_BYTES, NewCall, Origin, Runner, SealedValue, Slot, Transition,
    TransitionResult,
};
use crate::protocol::mcp::Client;
use crate::redact::{self, Secrets};
use crate::throttle::LimitExceeded;
use crate::types::decision::{Decision, Verdict};
use crate::types::error::{Error, Result};
use crate::types::flow::ContextValues;
use crate::types::ids::CallId;
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::{Kind, QUESTION_TIMEOUT, Question, Reply};
use crate::util::backoff::Backoff;
use crate::util::bulk;

const MAX_RECORDED_NAME_BYTES: usize = 2048;
const MAX_CLIENT_BYTES: usize = 64;
/// This much of a session's random name tells sessions apart, and is short enough to type.
const SESSION_DIGITS: usize = 12;
/// A refusal with a name and arguments of this size costs little more to record than one without.
const SMALL_REFUSAL_BYTES: usize = 256;
const MIN_REPLY_LIFETIME: Duration = Duration::from_hours(1);

pub(super) enum Recorded {
    Running(Box<RunningCall>),
    NotRunning(Outcome),
    /// Nothing was recorded, because the request repeats an earlier call.
    Repeats(Repeat),
}

pub(super) struct Repeat {
    pub first: CallId,
    pub principal: Principal,
    /// The digest of the repeated request, if it came with an idempotency key.
    pub digest: Option<String>,
}

/// Records a new call. If this fails, the call does not run. It is given back if it must be decided again.
pub(super) async fn proposal(
    pipeline: &Arc<Pipeline>,
    mut call: Box<CallContext>,
    verdict: Arc<Verdict>,
    mut action: Action,
    retry: &RetryKeys,
) -> Result<ControlFlow<Recorded, Box<CallContext>>> {
    let (decided_in, mut secrets) =
        (call.resolved_at.elapsed(), call.target().map(|target| target.mount.secrets.clone()).unwrap_or_default());
    let mut entry = Box::new(new_entry(pipeline, &call, &verdict, retry, &mut secrets));
    call.inspection = Default::default();
    let reading = Reading::of(&call, entry.data.call, &entry.data.name);
    let mut decided_in = Some(decided_in);
    let mut outcome = loop {
        let unchanged = (matches!(action, Action::Hold(..)) || entry.release.is_some()).then(|| entry.clone());
        set_status(pipeline, &call, &action, &mut entry);
        entry.context =
            remember::on_proposal(pipeline, &call, reading.as_deref().filter(|_| matches!(action, Action::Run(..))));
        let CallProposed { call: id, status, detail, digest, grant, .. } = &entry.data;
        let (outcome, digest) = (Outcome::new(*id, *status, verdict.clone()), digest.clone());
        let outcome = Outcome {
            detail: detail.clone(),
            granted: grant.clone().map(Box::new),
            grant: grant.as_ref().map(|it| it.id),
            ..outcome
        };
        let admission = pipeline.ledger.admit(entry).await;
        if let Action::Hold(_, permit) | Action::Run(_, permit) = &mut action
            && !matches!(admission, Ok(Admission::Recorded))
        {
            permit.refund();
        }
        if let Some(duration) = decided_in.take().filter(|_| !matches!(admission, Ok(Admission::Outdated))) {
            pipeline.metrics.decided(call.is_listed().then_some(&call.name), verdict.decision, duration);
        }
        match (admission.map_err(|error| not_recorded(pipeline, &outcome, error))?, unchanged) {
            (Admission::Recorded, _) => break outcome,
            (Admission::Outdated, _) => return Ok(ControlFlow::Continue(call)),
            (Admission::Repeats(first), _) => {
                return Ok(ControlFlow::Break(Recorded::Repeats(Repeat {
                    first,
                    principal: call.request.principal,
                    digest,
                })));
            }
            (full @ (Admission::TooManyHeld | Admission::TooMuchHeld), unchanged) => {
                let reason = why_full(&call, &action, &full);
                entry = unchanged.ok_or_else(|| Error::Throttled(reason.clone()))?;
                action = Action::Throttle(LimitExceeded::new(reason, Duration::from_secs(60)));
            }
        }
    };
    outcome.is_unknown_name = matches!(call.resolution, Resolution::Unknown(_));
    Ok(ControlFlow::Break(match action {
        Action::Run(target, permit) => Recorded::Running(Box::new(RunningCall {
            masker: call.masker(),
            reading,
            request: call.request,
            target,
            outcome,
            secrets,
            round: 0,
            answers: None,
            has_waited: false,
            is_detached: retry.idempotency_key.is_some(),
            duration: Duration::ZERO,
            permit: Some(permit),
        })),
        Action::Throttle(exceeded) => {
            Recorded::NotRunning(Outcome { retry_after: Some(exceeded.retry_after), ..outcome })
        }
        Action::Block | Action::Fail(_) | Action::Hold(..) => Recorded::NotRunning(outcome),
    }))
}

#[cold]
fn why_full(call: &CallContext, action: &Action, full: &Admission) -> String {
    let (name, max) = (call.request.principal.name(), call.snapshot.approvals.max_held);
    match full {
        Admission::TooManyHeld if matches!(action, Action::Run(..)) => {
            format!("{name} has {max} calls whose outcome it has not reported (approvals.max_pending)")
        }
        Admission::TooManyHeld => {
            format!("{name} has {max} calls waiting for approval already (approvals.max_pending)")
        }
        _ => format!("{name} has reached the limit of {MAX_HELD_BYTES} bytes of calls waiting for approval"),
    }
}

/// Builds the redacted ledger entry. [`set_status`] completes it.
fn new_entry(
    pipeline: &Pipeline,
    call: &CallContext,
    verdict: &Arc<Verdict>,
    retry: &RetryKeys,
    secrets: &mut Secrets,
) -> NewCall {
    let CallRequest { kind, spelling, principal, origin, payload, .. } = &*call.request;
    let args = secrets.redact(payload.arguments.raw());
    let name = match call.is_listed() {
        true => call.name.clone(),
        false => secrets.excerpt(&call.name, MAX_RECORDED_NAME_BYTES).replace(char::is_control, "\u{fffd}").into(),
    };
    let digested_name = if *kind == Kind::Resource { &**spelling } else { &call.name };
    let digest = || request_digest(pipeline, principal, *kind, digested_name, payload);
    let label = |label: &Option<String>| Some(secrets.scrub(label.as_deref()?).into_owned());
    // These two are also columns, which the database searches.
    let searchable = |text: &str| secrets.excerpt(text, MAX_CLIENT_BYTES).replace(char::is_control, "\u{fffd}");
    let client = payload.client.as_deref();
    let client_name = client.and_then(Client::name);
    let session =
        client.and_then(|client| client.session.as_deref()).map(|id| &id[..id.floor_char_boundary(SESSION_DIGITS)]);
    let is_stopped_by_context = call.recalled.is_some() && call.is_stopped_by_context(verdict);
    let is_named_by_id = |key: &Arc<str>| key.strip_prefix("id ").is_some_and(|id| Some(id) == verdict.rule.as_deref());

    NewCall {
        data: CallProposed {
            call: CallId::generate(),
            status: CallStatus::Blocked,
            kind: *kind,
            name,
            server: call.server.clone(),
            principal: principal.shared_name(),
            origin: Origin {
                orchestrator: label(&origin.orchestrator),
                agent_role: label(&origin.agent_role),
                client: client_name.or(origin.client.as_deref()).map(searchable),
                session: session
                    .map(Into::into)
                    .or_else(|| origin.session.as_deref().filter(|it| !it.is_empty()).map(searchable)),
                ..*origin
            },
            args,
            verdict: match (&verdict.target, is_stopped_by_context) {
                (None, false) => verdict.clone(),
                (target, _) => Arc::new(Verdict {
                    target: label(target),
                    reason: if is_stopped_by_context {
                        secrets.scrub(&verdict.reason).into()
                    } else {
                        verdict.reason.clone()
                    },
                    ..(**verdict).clone()
                }),
            },
            context: call.recalled.as_ref().map(|recalled| ContextValues {
                sources: if is_stopped_by_context { recalled.context.sources.clone() } else { Vec::new() },
                ..recalled.values.clone()
            }),
            unruled: verdict.rule_key.is_none(),
            detail: None,
            expires_at: None,
            digest: retry.idempotency_key.is_some().then(digest),
            rule_key: verdict.rule_key.clone().filter(|key| !is_named_by_id(key)),
            grant: None,
        },
        fingerprint: None,
        // An allowed call looks for a held twin too. The rules may have changed since, here or on another node.
        join_key: (retry.joins_held && verdict.decision != Decision::Block).then(digest),
        repeat_key: retry.idempotency_key.as_deref().map(|key| (repeat_key(pipeline, principal, key), true)),
        release: retry.release.clone(),
        context: None,
        keep: None,
        max_held: call.snapshot.approvals.max_held,
    }
}

pub(super) fn repeat_key(pipeline: &Pipeline, principal: &Principal, idempotency_key: &str) -> String {
    pipeline.ledger.keys().digest("repeat", &[principal.name(), idempotency_key])
}

fn set_status(pipeline: &Pipeline, call: &CallContext, action: &Action, entry: &mut NewCall) {
    (entry.data.status, entry.data.detail) = match action {
        Action::Block => (CallStatus::Blocked, None),
        Action::Fail(why) => (CallStatus::Failed, Some(why.clone())),
        Action::Throttle(exceeded) => (CallStatus::Throttled, Some(exceeded.to_string())),
        Action::Run(..) => (CallStatus::Running, None),
        Action::Hold(target, _) => {
            let expire = call.snapshot.approvals.expire.min(target.mount.max_wait.unwrap_or(Duration::MAX));
            let stored = StoredRequest::of(&call.request, target, entry.repeat_key.is_some());
            entry.data.expires_at = Some(Timestamp::now() + expire);
            entry.keep = Some(pipeline.ledger.seal(entry.data.call, Slot::Request, &stored, None));
            entry.fingerprint = Some(target.mount.fingerprint.clone());
            (CallStatus::Pending, None)
        }
    };
    entry.data.grant = call.grant.clone().filter(|_| matches!(action, Action::Run(..)));
    if matches!(action, Action::Block | Action::Fail(_) | Action::Throttle(_)) {
        shorten_if_flooding(pipeline, &mut entry.data);
    }
    // A temporary refusal (throttled, server down) does not consume the idempotency key.
    if let Some((_, consumes)) = &mut entry.repeat_key {
        *consumes = !matches!(action, Action::Fail(_) | Action::Throttle(_));
    }
}

/// Every refusal is recorded, but no limit holds refusals back, so their arguments could fill the disk.
fn shorten_if_flooding(pipeline: &Pipeline, refused: &mut CallProposed) {
    let size = refused.name.len() + refused.args.get().len();
    if size > SMALL_REFUSAL_BYTES && !pipeline.throttle.may_record_refusal(&refused.principal, size) {
        refused.args = redact::omitted(&refused.args);
        refused.name = Secrets::default().excerpt(&refused.name, SMALL_REFUSAL_BYTES).into();
    }
}

/// Words the error of a failed first write. If the write may have taken effect, this also corrects the record.
#[cold]
fn not_recorded(pipeline: &Arc<Pipeline>, intended: &Outcome, error: Error) -> Error {
    if intended.status.is_in_progress() && matches!(error, Error::CommitInDoubt(_)) {
        let has_waited = intended.status == CallStatus::Pending;
        retry_in_background(pipeline, Transition { from: intended.status, ..never_ran(intended.id, 0, has_waited) });
    }
    match error {
        Error::Ledger(why) | Error::CommitInDoubt(why) => {
            Error::Ledger(format!("{why}. The call was not run, since it could not be recorded; try again"))
        }
        other => other,
    }
}

/// Moves a waiting call to running, or to its end. Returns false if somebody else has moved it first.
pub(super) async fn leave_wait(
    pipeline: &Pipeline,
    waiting: &WaitingCall,
    call: &CallContext,
    next: CallMoved,
    runner: Runner,
) -> Result<bool> {
    let (id, round, starts) = (next.call, waiting.record.round(), next.status == CallStatus::Running);
    let context = Reading::of(call, id, &waiting.record.proposed.name)
        .filter(|_| starts)
        .map(|reading| reading.update(pipeline, None));
    let moved = pipeline
        .ledger
        .step(Transition { runner, context, ..Transition::after_waiting(waiting.record.status(), round, next) })
        .await;
    // If the call may be recorded as running while nothing will run it, the record is corrected first.
    if starts && matches!(moved, Err(Error::CommitInDoubt(_))) {
        retry_until_stored(pipeline, never_ran(id, round, true)).await;
    }
    if !starts {
        pipeline.waiters.wake(id);
    }
    Ok(moved? == TransitionResult::Yes)
}

/// Ends a call that the index lists as approved although history does not prove it.
pub(super) async fn unverified_approval(pipeline: &Pipeline, id: CallId) -> Result<()> {
    let why = "Not run, because its approval does not verify against history; run `sentinel audit verify`";
    let blocked = CallMoved::new(id, CallStatus::Blocked).because(why);
    // A call that was merely cancelled or claimed meanwhile is no longer approved in the index, and so is left alone.
    if pipeline.ledger.step(Transition::after_waiting(CallStatus::Approved, 0, blocked)).await? == TransitionResult::Yes
    {
        log::error!("call {id}: {why}. Somebody without the secret key may have written to the database");
        pipeline.metrics.unverified_approvals.inc();
        pipeline.waiters.wake(id);
    }
    Ok(())
}

/// Records how a running call ended. If the write fails, the caller still gets the outcome and the write is retried.
pub(super) async fn outcome(
    pipeline: &Arc<Pipeline>,
    call: Box<RunningCall>,
    event: CallMoved,
    mut reply: Option<Reply>,
) -> Outcome {
    let (id, ledger) = (call.outcome.id, &pipeline.ledger);
    pipeline.metrics.ran(event.status, call.duration);
    let runner = if call.target.mount.is_run_by_caller { Runner::Caller } else { Runner::Node };
    let mut step = Transition {
        runner,
        context: call.reading.as_ref().map(|reading| reading.update(pipeline, reply.as_ref())),
        has_waited: call.has_waited,
        ..Transition::after_waiting(CallStatus::Running, call.round, event)
    };
    if let Some(Reply::Question(question)) = &mut reply {
        keep_question(pipeline, &call, question, &mut step);
    } else if call.is_detached {
        keep_reply(pipeline, &call, reply.as_ref(), &mut step);
    }
    let outcome = Outcome { status: step.data.status, detail: step.data.detail.clone(), reply, ..call.outcome };
    let step = Arc::new(step);
    if let Err(error) = ledger.step(step.clone()).await {
        log::error!("the outcome of call {id} is not recorded yet, and will be tried again: {error}");
        retry_in_background(pipeline, Arc::unwrap_or_clone(step));
    }
    pipeline.waiters.ended(id);
    outcome
}

/// Keeps what the call needs to go on once it is answered, and gives the question its ticket.
#[cold]
fn keep_question(pipeline: &Pipeline, call: &RunningCall, question: &mut Question, step: &mut Transition) {
    let (id, deadline) = (call.outcome.id, Timestamp::now() + QUESTION_TIMEOUT);
    let stored = StoredRequest::of(&call.request, &call.target, call.is_detached);
    step.keep.push(pipeline.ledger.seal(id, Slot::Request, &stored, None));
    step.keep.push(pipeline.ledger.seal(id, Slot::Reply, &Reply::Question(question.clone()), Some(deadline)));
    step.expires_at = Some(deadline);
    question.state = Some(ticket::issue(pipeline, id, call.round + 1));
}

/// Keeps the exact reply for a caller who will collect it later.
#[cold]
fn keep_reply(pipeline: &Pipeline, call: &RunningCall, reply: Option<&Reply>, step: &mut Transition) {
    let until = Timestamp::now() + pipeline.policy.snapshot().approvals.expire.max(MIN_REPLY_LIFETIME);
    let has_room = |sealed: &SealedValue| {
        let principal = call.request.principal.name();
        sealed.size() < bulk::LARGE_BYTES || pipeline.throttle.may_store_reply(principal, sealed.size())
    };
    let seal = |reply| pipeline.ledger.seal(call.outcome.id, Slot::Reply, reply, Some(until));
    step.keep.extend(reply.map(seal).filter(has_room));
    step.expires_at = Some(until);
}

fn never_ran(call: CallId, round: i32, has_waited: bool) -> Transition {
    let event = CallMoved::new(call, CallStatus::Failed).because("it was not run, because recording it seemed to fail");
    Transition { has_waited, ..Transition::after_waiting(CallStatus::Running, round, event) }
}

/// No call starts while writes fail, so the number of these tasks is bounded.
#[cold]
fn retry_in_background(pipeline: &Arc<Pipeline>, step: Transition) {
    let owned = pipeline.clone();
    pipeline.tasks.spawn(async move { retry_until_stored(&owned, step).await });
}

async fn retry_until_stored(pipeline: &Pipeline, step: Transition) {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    loop {
        tokio::time::sleep(backoff.next()).await;
        if pipeline.ledger.step(step.clone()).await.is_ok() {
            return pipeline.waiters.wake(step.data.call);
        }
    }
}
