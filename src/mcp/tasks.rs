//! MCP tasks, in their legacy and modern forms. A task is a call that outlives its request. Its id is the call's id.

use std::collections::HashSet;
use std::time::Duration;

use sentinel_actors::internal::{Answers, CallOptions, Detach, Question, Reply};
use sentinel_actors::json::{Object, RawValue};
use sentinel_actors::mcp::{Answer, Era, RpcError, code, encode, meta, translate};
use sentinel_actors::{CallId, CallRecord, CallStatus, Error, Kind, Outcome, Principal, Runtime};
use serde_json::json;

use super::relay::{CallRelay, set_related_task, well_formed_answers};
use super::request::{required, rpc_error};
use super::{Outbound, Outbox, Request, held, render};

const POLL_INTERVAL_MS: u64 = 1000;
const PAUSE_TIMEOUT: Duration = Duration::from_secs(3);

fn status(outcome: &Outcome, era: Era) -> &'static str {
    match (outcome.status(), era) {
        (status, _) if status.is_in_progress() => "working",
        (CallStatus::InputRequired, _) => "input_required",
        (CallStatus::Cancelled, _) => "cancelled",
        (CallStatus::Executed, _) => "completed",
        // In the modern protocol, only a protocol error fails a task.
        (_, Era::Modern) if !matches!(outcome.reply, Some(Reply::Error(_))) => "completed",
        _ => "failed",
    }
}

fn summary(record: &CallRecord, outcome: &Outcome, era: Era) -> Object<'static> {
    let (ttl, interval) = if era == Era::Legacy { ("ttl", "pollInterval") } else { ("ttlMs", "pollIntervalMs") };
    let mut task = Object::new()
        .with("taskId", &record.id())
        .with("status", status(outcome, era))
        .with("createdAt", &record.created_at().to_string())
        .with("lastUpdatedAt", &record.updated_at().to_string())
        .with(ttl, RawValue::NULL)
        .with(interval, &POLL_INTERVAL_MS);
    match outcome.status() {
        CallStatus::Pending => task.set("statusMessage", &format!("Pending a person's approval: {}", outcome.reason())),
        CallStatus::Approved | CallStatus::Running | CallStatus::InputRequired | CallStatus::Executed => {}
        _ => task.set("statusMessage", &outcome.reason()),
    }
    task
}

/// Builds the task summary and, for a modern client, adds the task's result, error or questions.
fn detailed(record: &CallRecord, outcome: Outcome, era: Era) -> Object<'static> {
    let task = summary(record, &outcome, era);
    match (status(&outcome, era), &outcome.reply) {
        _ if era == Era::Legacy => task,
        (_, Some(Reply::Question(Question { requests, .. }))) => task.with("inputRequests", requests),
        ("completed" | "failed", _) => match render::outcome(Kind::Tool, outcome) {
            Ok(result) => task.with("result", &Object::open_or_empty(Some(&result)).with("resultType", "complete")),
            Err(error) => task.with("error", &translate::error(error, era)),
        },
        _ => task,
    }
}

async fn look_up(request: &Request, id: &str) -> Result<(CallRecord, Outcome), RpcError> {
    let record = held::own_record(request, id).await.map_err(rpc_error)?;
    let outcome = request.runtime().calls().outcome(&request.principal, &record).await.map_err(rpc_error)?;
    Ok((record, outcome))
}

/// Builds the response to a call that has become a task. For a legacy session, also starts the status notifications.
pub(super) async fn task_response(request: &Request, call: CallId) -> Answer {
    let (record, outcome) = look_up(request, &call.to_string()).await?;
    let task = summary(&record, &outcome, request.era());
    let Some(session) = request.session().filter(|_| request.era() == Era::Legacy) else {
        return Ok(task.with("resultType", "task").to_raw());
    };
    session.remember_task(call);
    if let Some(outbox) = session.unsolicited_outbox() {
        let (runtime, principal) = (request.runtime().clone(), request.principal.clone());
        let pushing = async move { push_changes(&runtime, &principal, record, None, &outbox).await };
        tokio::spawn(session.closed.clone().run_until_cancelled_owned(pushing));
    }
    Ok(Object::new().with("task", &task).to_raw())
}

/// Sends a notification for each status change until the task ends. Uses the modern form if there is a `subscription`,
/// and the legacy form otherwise.
pub(super) async fn push_changes(
    runtime: &Runtime,
    principal: &Principal,
    mut record: CallRecord,
    subscription: Option<&RawValue>,
    outbox: &Outbox,
) -> Option<()> {
    while !record.status().is_final() && !runtime.node().stopping().is_cancelled() {
        tokio::select! {
            moved = runtime.calls().wait_for_move(principal, record.id(), record.status()) => record = moved.ok()?,
            () = outbox.closed() => return None,
        }
        let outcome = runtime.calls().outcome(principal, &record).await.ok()?;
        let message = match subscription {
            Some(id) => {
                let task = detailed(&record, outcome, Era::Modern)
                    .with("_meta", &Object::new().with(meta::SUBSCRIPTION_ID, id));
                encode::notification("notifications/tasks", &task)
            }
            None => encode::notification("notifications/tasks/status", &summary(&record, &outcome, Era::Legacy)),
        };
        outbox.send(Outbound::Interim(message)).await.ok()?;
    }
    Some(())
}

pub(super) async fn answer(request: &Request, method: &str, params: &Object<'_>) -> Answer {
    let era = request.era();
    match (method, era) {
        ("tasks/list", Era::Legacy) => return list(request).await,
        ("tasks/get" | "tasks/cancel" | "tasks/result", Era::Legacy) => {}
        ("tasks/get" | "tasks/cancel" | "tasks/update", Era::Modern) if request.client.has_tasks() => {}
        ("tasks/get" | "tasks/cancel" | "tasks/update", Era::Modern) => {
            let needed = json!({"requiredCapabilities": {"extensions": {meta::TASKS_EXTENSION: {}}}});
            return Err(RpcError::new(code::MISSING_CAPABILITY, "The request does not declare the tasks extension")
                .with_data(&needed));
        }
        _ => return Err(RpcError::method_not_found(method)),
    }
    let id = required(params, "taskId")?;
    let (record, outcome) = look_up(request, &id).await?;
    match method {
        "tasks/get" => {
            if era == Era::Modern {
                held::mark_collected(request, &outcome).await;
            }
            Ok(detailed(&record, outcome, era).to_raw())
        }
        "tasks/result" => result(request, record.id()).await,
        "tasks/update" => update(request, &id, params.get("inputResponses")).await,
        _ => match request.runtime().cancel(&request.principal, record.id()).await {
            Ok(_) | Err(Error::Conflict(_)) if era == Era::Modern => Ok(Object::new().to_raw()),
            Ok(_) => look_up(request, &id).await.map(|(record, outcome)| summary(&record, &outcome, era).to_raw()),
            Err(error) => Err(rpc_error(error)),
        },
    }
}

async fn list(request: &Request) -> Answer {
    let ids = request.session().map(|session| session.tasks.lock().clone()).unwrap_or_default();
    let mut tasks = Vec::new();
    for id in ids {
        tasks.push(
            look_up(request, &id.to_string()).await.map(|(record, outcome)| summary(&record, &outcome, Era::Legacy))?,
        );
    }
    Ok(Object::new().with("tasks", &tasks).to_raw())
}

/// Handles `tasks/result`. Waits for the task to end, with no timeout, and relays the tool's questions meanwhile.
async fn result(request: &Request, call: CallId) -> Answer {
    let relay = CallRelay::new(request, Kind::Tool, None, false);
    let outcome = tokio::select! {
        waited = request.runtime().wait(&request.principal, call) => waited.map_err(rpc_error)?,
        () = request.cancel.cancelled() => return Err(RpcError::invalid_request("Cancelled")),
        () = request.outbox.closed() => return Err(RpcError::invalid_request("The client is gone")),
    };
    let outcome = relay.relay_questions(outcome, true).await?;
    held::mark_collected(request, &outcome).await;
    let result = render::outcome(Kind::Tool, outcome)?;
    let mut result = Object::open_or_empty(Some(&result));
    set_related_task(&mut result, call);
    Ok(result.to_raw())
}

/// Handles `tasks/update`. Answers that the task is not waiting for are ignored.
///
/// A call runs briefly after each answer, even if other questions are still open. This waits for it to pause, so that
/// an answer sent in that interval is not lost, and a client that answered only some questions still sees the rest.
async fn update(request: &Request, id: &str, given: Option<&RawValue>) -> Answer {
    let given = well_formed_answers(given.unwrap_or(RawValue::NULL))?;
    let mut used_ticket = None;
    while let Some(Reply::Question(Question { requests, state: Some(ticket) })) =
        wait_for_pause(request, id).await?.reply
    {
        let [asked, mut answers] = [&requests, &given].map(|members| Object::open_or_empty(Some(members)));
        let asked: HashSet<_> = asked.iter().map(|(key, _)| key).collect();
        answers.retain(|key| asked.contains(key));
        if answers.is_empty() {
            break;
        }
        let is_partial = answers.iter().count() < asked.len();
        let answers = Answers {
            principal: request.principal.clone(),
            ticket: ticket.clone(),
            answers: Some(answers.to_raw()),
            repeated: None,
            options: CallOptions { detach: Detach::AtOnce, ..CallOptions::default() },
        };
        match request.runtime().calls().answer(answers).await {
            // Another update used this ticket first, so retry with the next one.
            Err(Error::Invalid(_)) if used_ticket.as_ref() != Some(&ticket) => used_ticket = Some(ticket),
            Err(error) => return Err(rpc_error(error)),
            Ok(_) => {
                if is_partial {
                    wait_for_pause(request, id).await?;
                }
                break;
            }
        }
    }
    Ok(Object::new().to_raw())
}

/// Returns the task's outcome once it stops running, or its current outcome after `PAUSE_TIMEOUT`.
async fn wait_for_pause(request: &Request, id: &str) -> Result<Outcome, RpcError> {
    let record = held::own_record(request, id).await.map_err(rpc_error)?;
    if record.status() == CallStatus::Running {
        let moved = request.runtime().calls().wait_for_move(&request.principal, record.id(), CallStatus::Running);
        let _ = tokio::time::timeout(PAUSE_TIMEOUT, moved).await;
    }
    Ok(look_up(request, id).await?.1)
}
