//! Runs the tool calls that a message requested. Each call has the idempotency key (run, step, index), so repeating it
//! returns the original call.

use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::record::Plan;
use super::step::{CallState, Exchange, RunStep, StepKind, ToolRequest, exchanges};
use crate::call::{CallOptions, CallSource, Calls, Outcome, Proposal};
use crate::ledger::{Frontend, Origin};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::status::CallStatus;
use crate::types::tool::Payload;

/// A larger result would take up most of a model's context.
const MAX_RESULT_BYTES: usize = 128 * 1024;

pub(super) fn still_held(steps: &[RunStep]) -> Vec<CallId> {
    let Some(last) = exchanges(steps).next_back() else { return Vec::new() };
    last.unanswered()
        .filter_map(|(index, _)| last.follow_ups.iter().find(|step| step.is_for_request(index, StepKind::Held))?.call())
        .collect()
}

/// Runs the last message's unanswered calls and returns the new steps. It is safe to retry after an error.
pub(super) async fn use_tools(
    calls: &Calls,
    plan: &Plan,
    steps: &[RunStep],
    stage: Option<String>,
    stop: &CancellationToken,
    time_left: Duration,
) -> Result<Vec<RunStep>> {
    let Some(exchange) = exchanges(steps).next_back() else { return Ok(Vec::new()) };
    let (cancel, stage) = (CancellationToken::new(), stage.unwrap_or_else(|| exchange.message.stage.clone()));
    let submissions = join_all(
        exchange.unanswered().map(|(index, request)| submit_call(calls, plan, exchange, index, request, &cancel)),
    );
    let cancel_on_stop = async {
        let _ = tokio::time::timeout(time_left, stop.cancelled()).await;
        // During a shutdown, the calls are allowed to finish.
        if !calls.stopping().is_cancelled() {
            cancel.cancel();
        }
        std::future::pending().await
    };
    let results: Vec<_> = tokio::select! {
        results = submissions => results,
        never = cancel_on_stop => never,
    };
    results
        .into_iter()
        .filter_map(Result::transpose)
        .map(|step| Ok(RunStep { stage: stage.clone(), ..step? }))
        .collect()
}

/// Submits one call and returns its step, or `None` if the call was already held and still is.
async fn submit_call(
    calls: &Calls,
    plan: &Plan,
    exchange: Exchange<'_>,
    index: usize,
    request: &ToolRequest,
    cancel: &CancellationToken,
) -> Result<Option<RunStep>> {
    let RunStep { role, number, .. } = exchange.message;
    let origin = Origin {
        orchestrator: Some(plan.orchestrator.clone()),
        agent_role: Some(role.clone()),
        run: Some(plan.id),
        ..Frontend::Run.into()
    };
    let options = CallOptions { cancel: Some(cancel.clone()), ..CallOptions::default() };
    let source = CallSource { origin, flaw: request.flaw.clone(), options, ..CallSource::default() };
    let payload = Payload { arguments: request.arguments.clone(), ..Payload::default() };
    let proposal = Proposal::through(source, plan.principal.clone(), request.tool.clone(), payload)
        .idempotency_key(format!("run/{}/{number}/{index}", plan.id));
    let (call, status, text) = match calls.submit(proposal).await {
        Ok(outcome) => (Some(outcome.id()), outcome.status(), result_text(calls, plan, &outcome).await?),
        Err(Error::Conflict(why)) => (None, CallStatus::Failed, why),
        Err(error) => return Err(error),
    };
    let kind = if status.is_in_progress() { StepKind::Held } else { StepKind::Result };
    let answers = Some(CallState { place: index, tool: request.tool.clone(), call, status });
    let is_new = !exchange.follow_ups.iter().any(|step| step.is_for_request(index, kind));
    Ok(is_new.then(|| RunStep { kind, role: role.clone(), text, answers, ..RunStep::default() }))
}

/// Returns the text that the model receives as the call's result.
async fn result_text(calls: &Calls, plan: &Plan, outcome: &Outcome) -> Result<String> {
    let text = match (outcome.status(), outcome.text()) {
        (CallStatus::Executed, Some(text)) => text,
        // The exact result is kept only briefly, so fall back to the copy in the ledger.
        (CallStatus::Executed, None) => {
            calls.record(&plan.principal, outcome.id()).await?.result().unwrap_or_default().into()
        }
        (CallStatus::Failed, Some(text)) => format!("Tool call failed: {text}"),
        (CallStatus::Blocked, _) => format!("Blocked, and not run: {}", outcome.reason()),
        (CallStatus::Denied, _) => format!("A person denied this call, so it was not run: {}", outcome.reason()),
        (CallStatus::Throttled, _) => format!("Throttled, and not run: {}", outcome.reason()),
        _ => outcome.reason(),
    };
    Ok(match text.len() {
        ..=MAX_RESULT_BYTES => text,
        size => {
            format!(
                "{}{}{size} bytes in all]",
                &text[..text.floor_char_boundary(MAX_RESULT_BYTES)],
                crate::redact::TRUNCATION_MARKER
            )
        }
    })
}
