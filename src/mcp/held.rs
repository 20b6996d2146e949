//! Calls held for approval. So that this works with any client, the request waits for a limited time, and the client
//! can then resume waiting with `sentinel_await`.

use std::time::Duration;

use sentinel_actors::internal::Report;
use sentinel_actors::json::{self, Raw};
use sentinel_actors::{Arguments, CallStatus, Error, Outcome};
use serde_json::json;

use super::Request;
use super::relay::CallRelay;

pub(super) const AWAIT: &str = "sentinel_await";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn await_definition() -> Raw {
    json::raw(&json!({
        "name": AWAIT,
        "description": "Wait for the outcome of a call that is held for a person's approval. \
                        If it is still pending, call this again. It never runs a call twice.",
        "inputSchema": {
            "type": "object",
            "properties": {"call_id": {"type": "string", "description": "The id given when the call was held"}},
            "required": ["call_id"],
        },
        "annotations": {"readOnlyHint": true, "idempotentHint": true, "openWorldHint": false},
    }))
}

/// Returns the current outcome of one of the caller's own calls. The MCP front end never shows another principal's
/// calls, even to an approver.
pub(super) async fn own_outcome(request: &Request, id: &str) -> Result<Outcome, Error> {
    request.runtime().calls().outcome(&request.principal, &own_record(request, id).await?).await
}

pub(super) async fn own_record(request: &Request, id: &str) -> Result<sentinel_actors::CallRecord, Error> {
    let unknown = || Error::NotFound("You have no call with that id".into());
    match request.runtime().call(&request.principal, id.parse().map_err(|_| unknown())?).await {
        Ok(record) if record.principal() == request.principal.name() => Ok(record),
        Ok(_) | Err(Error::NotFound(_)) => Err(unknown()),
        Err(error) => Err(error),
    }
}

pub(super) async fn look_up(request: &Request, arguments: &Arguments) -> Result<Outcome, Error> {
    let id: String = arguments
        .members()
        .read("call_id")
        .ok_or_else(|| Error::Invalid("The argument call_id must be a string".into()))?;
    own_outcome(request, &id).await
}

/// Waits up to `approvals.hold` for a call that is pending or running, and returns its current outcome.
pub(super) async fn hold(relay: &CallRelay<'_>, outcome: Outcome) -> Result<Outcome, Error> {
    let CallRelay { request, observer, .. } = relay;
    let (runtime, id) = (request.runtime(), outcome.id());
    let timeout = request.node.settings.load().hold;
    let report_progress = async {
        // Progress must increase, so this counts in thousandths to stay below the values that the tool reports once it
        // runs.
        for tick in (0..).take_while(|_| outcome.status() == CallStatus::Pending) {
            let progress = json!({"progress": f64::from(tick + 1) / 1000.0, "message": format!("Waiting for a person to approve call {id}, and for it to run")});
            observer(Report::Progress(json::raw(&progress)));
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = request.cancel.cancelled() => runtime.cancel(&request.principal, id).await,
        waited = runtime.calls().wait_observing(&request.principal, id, Some(observer.clone())) => waited,
        () = tokio::time::sleep(timeout) => own_outcome(request, &id.to_string()).await,
        () = request.session_ended() => own_outcome(request, &id.to_string()).await,
        never = report_progress => never,
    }
}

/// Marks a held call's outcome as collected if the client is still connected. After that, repeating the request starts
/// a new call.
pub(super) async fn mark_collected(request: &Request, outcome: &Outcome) {
    let is_collected = outcome.was_held() && !outcome.status().is_in_progress() && !request.outbox.is_closed();
    if is_collected && let Err(error) = request.runtime().calls().collected(outcome.id()).await {
        log::warn!("a repeat of call {} may get its outcome again: {error}", outcome.id());
    }
}
