//! The Senteniel-compatible `/agent` routes. They respond when the run ends or is suspended.

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, web};
use sentinel_actors::{Error, Principal, RunRecord, RunRequest, RunStatus, Runtime};
use sentinel_schema::decision_of;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{State, body, guard};

#[derive(Default, Deserialize)]
struct Parameters {
    task: Option<String>,
    orchestrator: Option<String>,
}

pub async fn run(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    answer(&state, &request, payload, None).await
}

pub async fn crew(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    answer(&state, &request, payload, Some("crewai")).await
}

pub async fn autogen(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    answer(&state, &request, payload, Some("autogen")).await
}

fn refuse(status: StatusCode, detail: impl ToString) -> HttpResponse {
    HttpResponse::build(status).json(json!({"detail": detail.to_string()}))
}

/// Reads the parameters from the query string or from a JSON body. A body keeps the task out of proxy logs.
async fn parameters(
    state: &State,
    principal: &Principal,
    request: &HttpRequest,
    payload: web::Payload,
) -> Result<Parameters, (StatusCode, String)> {
    let unreadable = |why: String| {
        (
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("Give `task` and perhaps `orchestrator`, in the query or as a JSON body: {why}"),
        )
    };
    let query = web::Query::<Parameters>::from_query(request.query_string())
        .map_err(|error| unreadable(error.to_string()))?
        .into_inner();
    let (body, _claim) = body::read(state, principal, request.headers(), payload).await?;
    if query.task.is_some() || body.is_empty() {
        return Ok(query);
    }
    let sent: Parameters = serde_json::from_slice(&sentinel_actors::json::mend(&body))
        .map_err(|error| unreadable(format!("the body is not that, at column {}", error.column())))?;
    Ok(Parameters { task: sent.task, orchestrator: query.orchestrator.or(sent.orchestrator) })
}

async fn answer(
    state: &State,
    request: &HttpRequest,
    payload: web::Payload,
    route_orchestrator: Option<&str>,
) -> HttpResponse {
    let principal = match guard::identify(state, request).await {
        Ok(caller) => caller.principal,
        Err(refusal) => return refusal.response().json(json!({"detail": refusal.message()})),
    };
    let (task, orchestrator) = match parameters(state, &principal, request, payload).await {
        Ok(Parameters { task: Some(task), orchestrator }) if !task.trim().is_empty() => {
            (task, route_orchestrator.map(str::to_owned).or(orchestrator))
        }
        Ok(_) => return refuse(StatusCode::UNPROCESSABLE_ENTITY, "The parameter `task` is required"),
        Err((status, why)) => return refuse(status, why),
    };
    let runtime = &state.node.runtime;
    let ran = async {
        let started = runtime
            .start_run(RunRequest::new(principal.clone(), &task).orchestrator(orchestrator.unwrap_or_default()))
            .await?;
        let run = runtime.wait_for_run_to_pause(&principal, started.id()).await?;
        Ok((last_decision(runtime, &principal, &run).await?, run))
    };
    let (decision, run) = match ran.await {
        Ok(ran) => ran,
        Err(error @ Error::Invalid(_)) => return refuse(StatusCode::BAD_REQUEST, error),
        Err(error @ Error::Forbidden(_)) => return refuse(StatusCode::FORBIDDEN, error),
        Err(error @ Error::Throttled(_)) => return refuse(StatusCode::TOO_MANY_REQUESTS, error),
        Err(error) => return refuse(StatusCode::SERVICE_UNAVAILABLE, error),
    };
    // If the run is a single call, its failure (such as a block) is reported as a decision. Any other failure, such as
    // a model error, is an HTTP error.
    let is_run_error = run.status() == RunStatus::Failed && !run.is_direct_call();
    let result = run.answer().map_or_else(|| decision["reason"].clone(), Value::from);
    let mut reply = match route_orchestrator {
        _ if is_run_error => json!({"detail": run.error(), "tool_decision": run.last_call().map(|_| decision)}),
        Some(name) => {
            json!({"orchestrator": name, "task": task, "result": result, "tool_decision": run.last_call().map(|_| decision)})
        }
        None => decision,
    };
    (reply["run_id"], reply["status"], reply["answer"]) = (json!(run.id()), json!(run.status()), json!(run.answer()));
    if let Some(warning) = run.warning() {
        reply["warning"] = warning.into();
    }
    HttpResponse::build(if is_run_error { StatusCode::BAD_GATEWAY } else { StatusCode::OK }).json(reply)
}

async fn last_decision(runtime: &Runtime, principal: &Principal, run: &RunRecord) -> Result<Value, Error> {
    let Some(call) = run.last_call() else {
        return Ok(json!({
            "tool_call_id": "n/a", "decision": "ALLOW", "reason": "No tool required", "result": run.answer(),
            "policy_citations": [], "incident_refs": [], "control_refs": [],
        }));
    };
    let outcome = runtime.calls().outcome(principal, &runtime.call(principal, call).await?).await?;
    let verdict = outcome.verdict();
    Ok(json!({
        "tool_call_id": call, "decision": decision_of(&outcome), "reason": outcome.reason(), "result": outcome.text(),
        "policy_citations": verdict.rule.as_slice(), "incident_refs": verdict.incidents, "control_refs": verdict.controls,
    }))
}
