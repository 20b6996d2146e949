//! Handles `tools/call`, `prompts/get` and `resources/read`, including waits for approval and the tool's questions.

use sentinel_actors::internal::{Answers, CallOptions, CallSource, Detach, Frontend, Payload};
use sentinel_actors::json::{Object, Raw, RawValue};
use sentinel_actors::mcp::{Answer, Era, MAX_ID_BYTES, RpcError, meta, translate};
use sentinel_actors::{Arguments, Error, Kind, Outcome, Proposal};

use super::relay::{CallRelay, well_formed_answers};
use super::request::{required, rpc_error};
use super::{Request, held, render, search, tasks};

/// Removes the `_meta` entries that apply only to this hop, so that `params` can be forwarded.
pub(super) fn forwarded_params(mut params: Object) -> Object {
    if params.has("_meta") {
        translate::set_meta(&mut params, |entries| entries.retain(|key| !meta::is_per_hop(key)));
    }
    params
}

/// What a client's call says.
pub(super) struct CallParams {
    name: String,
    payload: Payload,
    progress_token: Option<Raw>,
    asks_for_task: bool,
    /// These two continue a call whose tool has asked a question.
    ticket: Option<String>,
    answers: Option<Raw>,
}

impl CallParams {
    pub fn read(request: &Request, kind: Kind, mut params: Object) -> Result<Self, RpcError> {
        let name = required(&params, kind.name_member())?;
        params.take(kind.name_member());
        let arguments = match params.take("arguments").filter(|arguments| arguments.get() != "null") {
            Some(arguments) => Arguments::try_from(arguments.into_owned())
                .map_err(|error| RpcError::invalid_params(error.to_string()))?,
            None => Arguments::default(),
        };
        let progress_token = params.child("_meta").get(meta::PROGRESS_TOKEN).map(RawValue::to_owned);
        // Every progress message repeats the token.
        if progress_token.as_ref().is_some_and(|token| token.get().len() > MAX_ID_BYTES) {
            let why = format!("progressToken is longer than the limit of {MAX_ID_BYTES} bytes");
            return Err(RpcError::invalid_params(why));
        }
        let asks_for_task = params.get("task").is_some_and(|task| task.get().starts_with('{'));
        if let Some(given) = params.get("inputResponses") {
            let answers = well_formed_answers(given)?;
            params.set("inputResponses", &answers);
        }
        let ticket = params.has("requestState").then(|| required(&params, "requestState")).transpose()?;
        let answers =
            params.take("requestState").and_then(|_| params.take("inputResponses")).map(|answers| answers.into_owned());
        let payload = Payload {
            arguments,
            extra: forwarded_params(params).to_raw_if_any(),
            client: Some(request.client.clone()),
            wants_progress: progress_token.is_some(),
            param_headers: request.param_headers.clone(),
        };
        Ok(Self { name, payload, progress_token, asks_for_task, ticket, answers })
    }
}

pub(super) async fn handle_call(request: &Request, kind: Kind, params: CallParams) -> Answer {
    let CallParams { mut name, mut payload, progress_token, asks_for_task, ticket, answers } = params;
    match &*name {
        _ if kind != Kind::Tool || !request.node.settings.load().tools_by_search => {}
        search::SEARCH => return Ok(Box::pin(search::search(request, &payload.arguments)).await),
        search::CALL => match search::inner_call(&payload.arguments) {
            Ok(inner) => (name, payload.arguments) = inner,
            Err(why) => return Ok(render::tool_error(&why)),
        },
        _ => {}
    }
    let relay = CallRelay::new(request, kind, progress_token, asks_for_task);
    let (runtime, principal, options) = (request.runtime(), request.principal.clone(), relay.options());
    let is_await = kind == Kind::Tool && name == held::AWAIT;
    let outcome = match ticket {
        Some(ticket) => {
            let repeated = (!is_await).then(|| (kind, name.clone(), payload));
            Box::pin(runtime.calls().answer(Answers { principal, ticket, answers, repeated, options })).await
        }
        None if is_await => match Box::pin(held::look_up(request, &payload.arguments)).await {
            Err(error @ (Error::NotFound(_) | Error::Invalid(_))) => return Ok(render::tool_error(&error.to_string())),
            other => other,
        },
        None => {
            // The request's tokio task always runs until it has an answer, so the call needs no task of its own.
            let options = CallOptions { stays: true, ..options };
            let source = CallSource {
                kind,
                origin: Frontend::Mcp.into(),
                joins_retries: true,
                options,
                ..CallSource::default()
            };
            runtime.propose(Proposal::through(source, principal, name.clone(), payload)).await
        }
    };
    match outcome.inspect(|outcome| outcome.describe_in(&request.span)).map_err(rpc_error)? {
        outcome if outcome.is_unknown_name => Err(render::unknown(kind, &name, &outcome)),
        outcome if outcome.status().is_final() && !outcome.was_held() && relay.detach != Detach::AtOnce => {
            render::outcome(kind, outcome)
        }
        outcome => Box::pin(finish_call(&relay, outcome)).await,
    }
}

/// Builds the client's answer for a call that is held, has asked a question or has become a task.
async fn finish_call(relay: &CallRelay<'_>, mut outcome: Outcome) -> Answer {
    if relay.detach == Detach::AtOnce || (relay.detach == Detach::IfSlow && outcome.status().is_in_progress()) {
        return tasks::task_response(relay.request, outcome.id()).await;
    }
    if outcome.status().is_in_progress() {
        outcome = held::hold(relay, outcome).await.map_err(rpc_error)?;
    }
    if relay.request.era() == Era::Legacy {
        outcome = relay.relay_questions(outcome, false).await?;
    }
    held::mark_collected(relay.request, &outcome).await;
    outcome.describe_in(&relay.request.span);
    render::outcome(relay.kind, outcome)
}
