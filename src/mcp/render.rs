//! Renders tool definitions and call outcomes for a client. The messages tell a model what to do next.

use sentinel_actors::internal::{Item, Question, Reply};
use sentinel_actors::json::{Object, Raw};
use sentinel_actors::mcp::{Answer, Era, RpcError, code, content, translate};
use sentinel_actors::{CallStatus, Kind, Outcome};
use serde_json::json;

use super::Request;
use super::held::AWAIT;

/// The `_meta` key for the call's id and status, in a result that Sentinel generates instead of the tool's.
const CALL_META: &str = "sentinel/call";

pub(super) fn tool_error(text: &str) -> Raw {
    content::error_result(text).to_raw()
}

pub(super) fn unknown(kind: Kind, name: &str, outcome: &Outcome) -> RpcError {
    match kind {
        Kind::Resource => RpcError::new(code::RESOURCE_NOT_FOUND, outcome.reason()).with_data(&json!({"uri": name})),
        _ => RpcError::invalid_params(outcome.reason()),
    }
}

pub(super) fn outcome(kind: Kind, mut outcome: Outcome) -> Answer {
    match outcome.reply.take() {
        Some(Reply::Result(result)) => Ok(result),
        Some(Reply::Error(error)) => Err(error),
        Some(Reply::Question(Question { requests, state })) => Ok(Object::new()
            .with("resultType", "input_required")
            .with("inputRequests", &requests)
            .with("requestState", &state)
            .to_raw()),
        None => {
            let (text, call_meta) = (explain(kind, &outcome), call_meta(&outcome));
            match kind {
                Kind::Tool => Ok(content::error_result(&text).with("_meta", &json!({CALL_META: call_meta})).to_raw()),
                _ => Err(RpcError::new(code::NOT_CARRIED_OUT, text).with_data(&json!({CALL_META: call_meta}))),
            }
        }
    }
}

fn call_meta(outcome: &Outcome) -> serde_json::Value {
    let mut call_meta = json!({"id": outcome.id(), "status": outcome.status()});
    if let Some(wait) = outcome.retry_after() {
        call_meta["retryAfterMs"] = json!(wait.as_millis());
    }
    call_meta
}

pub(super) fn explain(kind: Kind, outcome: &Outcome) -> String {
    let (id, reason) = (outcome.id(), outcome.reason());
    let reason = reason.trim_end_matches('.');
    let next = match kind {
        Kind::Tool => {
            format!("To get its outcome, call {AWAIT} with {{\"call_id\": \"{id}\"}}, or repeat this call unchanged")
        }
        _ => "To get its outcome, repeat this request unchanged".into(),
    };
    match outcome.status() {
        CallStatus::Pending => {
            format!("This call has not run: it is pending a person's approval ({reason}). Its id is {id}. {next}.")
        }
        CallStatus::Approved | CallStatus::Running => format!("Call {id} has not finished yet. {next}."),
        CallStatus::Blocked => format!("Blocked by Sentinel, and not run: {reason}. Its id is {id}."),
        CallStatus::Throttled => format!("Throttled by Sentinel, and not run: {reason}. Its id is {id}."),
        CallStatus::Denied => format!("A person denied this call, so it was not run: {reason}. Its id is {id}."),
        CallStatus::Expired => format!("This call has expired: {reason}. Its id is {id}."),
        CallStatus::Executed => format!("Call {id} ran, but its result is no longer kept."),
        _ => format!("{reason}. Its id is {id}."),
    }
}

pub(super) fn tool_definition(request: &Request, tool: &Item) -> Raw {
    let mut definition = exposed(tool, "name");
    translate::tool(&mut definition, request.client.revision);
    // A legacy client asks for a task only if the tool declares support. Any call may be held for approval, so every
    // tool declares it.
    let execution = definition.child("execution");
    if request.era() == Era::Legacy
        && request.client.has_tasks()
        && execution.string("taskSupport").as_deref() != Some("required")
    {
        let execution = execution.with("taskSupport", "optional").to_raw();
        definition.set("execution", &execution);
    }
    definition.to_raw()
}

pub(super) fn exposed<'a>(item: &'a Item, name_member: &'static str) -> Object<'a> {
    Object::open_or_empty(Some(item.definition_for_clients())).with(name_member, &item.exposed)
}
