//! `tools/call`, `prompts/get` and `resources/read`: from the request to an outcome, through holds and questions.

use sentinel_actors::internal::{Answers, CallOptions, CallSource, Detach, Frontend, Payload};
use sentinel_actors::json::{Object, RawValue};
use sentinel_actors::mcp::{Answer, Era, RpcError, meta, translate};
use sentinel_actors::{Arguments, Error, Kind, Outcome, Proposal};

use super::following::{CallRelay, well_formed_answers};
use super::request::{required, rpc_error};
use super::{Request, held, render, search, tasks};

/// `params` without what belongs to this hop.
pub(super) fn passed_on(mut params: Object) -> Object {
    if params.has("_meta") {
        translate::set_meta(&mut params, |entries| entries.retain(|key| !meta::is_per_hop(key)));
    }
    params
}

pub(super) async fn govern(request: &Request, kind: Kind, mut params: Object<'_>) -> Answer {
    let name = required(&params, kind.name_member())?;
    params.take(kind.name_member());
    let arguments = match params.take("arguments").filter(|arguments| arguments.get() != "null") {
        Some(arguments) => {
            Arguments::try_from(arguments.into_owned()).map_err(|error| RpcError::invalid_params(error.to_string()))?
        }
        None => Arguments::default(),
    };
    let (name, arguments) = match &*name {
        _ if kind != Kind::Tool || !request.node.settings.load().tools_by_search => (name, arguments),
        search::SEARCH => return Ok(Box::pin(search::search(request, &arguments)).await),
        search::CALL => match search::inner_call(&arguments) {
            Ok(inner) => inner,
            Err(why) => return Ok(render::tool_error(&why)),
        },
        _ => (name, arguments),
    };
    let token = params.child("_meta").get(meta::PROGRESS_TOKEN).map(RawValue::to_owned);
    let wants_progress = token.is_some();
    let following =
        CallRelay::new(request, kind, token, params.get("task").is_some_and(|task| task.get().starts_with('{')));
    if let Some(given) = params.get("inputResponses") {
        let answers = well_formed_answers(given)?.to_raw();
        params.set("inputResponses", &answers);
    }
    let ticket = params.has("requestState").then(|| required(&params, "requestState")).transpose()?;
    let answers =
        params.take("requestState").and_then(|_| params.take("inputResponses")).map(|answers| answers.into_owned());
    let payload = Payload {
        arguments,
        extra: passed_on(params).to_raw_if_any(),
        client: Some(request.client.clone()),
        wants_progress,
    };

    let (runtime, principal, options) = (request.runtime(), request.principal.clone(), following.options());
    let is_await = kind == Kind::Tool && name == held::AWAIT;
    let outcome = match ticket {
        Some(ticket) => {
            let repeated = (!is_await).then(|| (kind, name.clone(), payload));
            Box::pin(runtime.answer(Answers { principal, ticket, answers, repeated, options })).await
        }
        None if is_await => match Box::pin(held::look_up(request, &payload.arguments)).await {
            Err(error @ (Error::NotFound(_) | Error::Invalid(_))) => return Ok(render::tool_error(&error.to_string())),
            other => other,
        },
        None => {
            // The request's task ends only with its answer.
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
    match outcome.map_err(rpc_error)? {
        outcome if outcome.is_unknown_name => Err(render::unknown(kind, &name, &outcome)),
        outcome if outcome.status().is_final() && !outcome.was_held() && following.detach != Detach::AtOnce => {
            render::outcome(kind, outcome)
        }
        outcome => Box::pin(see_through(&following, outcome)).await,
    }
}

/// Follows a call that is held, has a question or has become a task, to what its client is to be told.
async fn see_through(following: &CallRelay<'_>, mut outcome: Outcome) -> Answer {
    if following.detach == Detach::AtOnce || (following.detach == Detach::IfSlow && outcome.status().is_under_way()) {
        return tasks::handle(following.request, outcome.id()).await;
    }
    if outcome.status().is_under_way() {
        outcome = held::hold(following, outcome).await.map_err(rpc_error)?;
    }
    if following.request.era() == Era::Legacy {
        outcome = following.put_questions(outcome, false).await?;
    }
    held::hand_over(following.request, &outcome).await;
    render::outcome(following.kind, outcome)
}
