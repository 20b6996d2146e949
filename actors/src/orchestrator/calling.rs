//! Making the calls that a message asked for. Each has the key (run, step, place), so making it again returns the first.

use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::record::Plan;
use super::step::{Answered, Exchange, RunStep, StepKind, ToolRequest, exchanges};
use crate::call::{CallOptions, CallSource, Calls, Outcome, Proposal};
use crate::ledger::{Frontend, Origin};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::status::CallStatus;
use crate::types::tool::Payload;

/// More would crowd everything else out of a model's context.
const MAX_RESULT: usize = 128 * 1024;

pub(super) fn still_held(steps: &[RunStep]) -> Vec<CallId> {
    let Some(last) = exchanges(steps).next_back() else { return Vec::new() };
    last.unanswered()
        .filter_map(|(place, _)| last.sequel.iter().find(|step| step.concerns(place, StepKind::Held))?.call())
        .collect()
}

/// The steps that come of it. After an error nothing is known to have changed, and it can be tried again.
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
    let making =
        join_all(exchange.unanswered().map(|(place, request)| make(calls, plan, exchange, place, request, &cancel)));
    let cutting_short = async {
        let _ = tokio::time::timeout(time_left, stop.cancelled()).await;
        // At a shutdown the calls are left to finish.
        if !calls.stopping().is_cancelled() {
            cancel.cancel();
        }
        std::future::pending().await
    };
    let made: Vec<_> = tokio::select! {
        made = making => made,
        never = cutting_short => never,
    };
    made.into_iter().filter_map(Result::transpose).map(|step| Ok(RunStep { stage: stage.clone(), ..step? })).collect()
}

/// `None` for a call that was held before and still is.
async fn make(
    calls: &Calls,
    plan: &Plan,
    exchange: Exchange<'_>,
    place: usize,
    request: &ToolRequest,
    cancel: &CancellationToken,
) -> Result<Option<RunStep>> {
    let RunStep { role, number, .. } = exchange.message;
    let origin = Origin {
        frontend: Frontend::Run,
        orchestrator: Some(plan.orchestrator.clone()),
        agent_role: Some(role.clone()),
        run: Some(plan.id),
    };
    let options = CallOptions { cancel: Some(cancel.clone()), ..CallOptions::default() };
    let source = CallSource { origin, flaw: request.flaw.clone(), options, ..CallSource::default() };
    let payload = Payload { arguments: request.arguments.clone(), ..Payload::default() };
    let proposal = Proposal::through(source, plan.principal.clone(), request.tool.clone(), payload)
        .idempotency_key(format!("run/{}/{number}/{place}", plan.id));
    let (call, status, text) = match calls.submit(proposal).await {
        Ok(outcome) => (Some(outcome.id()), outcome.status(), told(calls, plan, &outcome).await?),
        Err(Error::Conflict(why)) => (None, CallStatus::Failed, why),
        Err(error) => return Err(error),
    };
    let kind = if status.is_under_way() { StepKind::Held } else { StepKind::Result };
    let answers = Some(Answered { place, tool: request.tool.clone(), call, status });
    let is_news = !exchange.sequel.iter().any(|step| step.concerns(place, kind));
    Ok(is_news.then(|| RunStep { kind, role: role.clone(), text, answers, ..RunStep::default() }))
}

/// What the model is told.
async fn told(calls: &Calls, plan: &Plan, outcome: &Outcome) -> Result<String> {
    let text = match (outcome.status(), outcome.text()) {
        (CallStatus::Executed, Some(text)) => text,
        // The exact result is kept only for a while.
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
        ..=MAX_RESULT => text,
        size => {
            format!("{}{}{size} bytes in all]", &text[..text.floor_char_boundary(MAX_RESULT)], crate::redact::CUT)
        }
    })
}
