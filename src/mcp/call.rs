//! `tools/call`, `prompts/get` and `resources/read`: from the request to an outcome, through holds and questions.

use std::sync::Arc;

use sentinel_actors::doors::{
    Answers, Attendance, Detach, Door, Lock, Observer, Payload, QUESTION_PATIENCE, Question, REFUSAL, Reply, Report,
    Via,
};
use sentinel_actors::json::{Object, Raw, RawValue};
use sentinel_actors::mcp::{Answer, Era, Revision, RpcError, encode, meta, translate};
use sentinel_actors::{Arguments, CallId, Error, Kind, Outcome, Proposal};

use super::request::{required, rpc_error};
use super::{Outbound, Request, held, render, search, tasks};

/// A call as the door follows it.
pub(super) struct Following<'a> {
    pub request: &'a Request,
    pub kind: Kind,
    pub observer: Observer,
    /// Set when the caller has asked for a task, or would take one.
    pub detach: Detach,
}

/// `params` without what belongs to this hop.
pub(super) fn passed_on(mut params: Object) -> Object {
    if params.has("_meta") {
        translate::set_meta(&mut params, |entries| entries.retain(|key| !meta::is_per_hop(key)));
    }
    params
}

/// An answer that is no object counts as missing, so its question is asked again.
pub(super) fn well_formed_answers(given: &RawValue) -> Result<Object<'_>, RpcError> {
    let all = Object::open(given).ok_or_else(|| RpcError::invalid_params("inputResponses must be an object"))?;
    let mut answers = all.clone();
    answers.retain(|key| all.get(key).is_some_and(|answer| answer.get().starts_with('{')));
    Ok(answers)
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
        Following::new(request, kind, token, params.get("task").is_some_and(|task| task.get().starts_with('{')));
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

    let (runtime, principal, attendance) = (request.runtime(), request.principal.clone(), following.attendance());
    let is_await = kind == Kind::Tool && name == held::AWAIT;
    let outcome = match ticket {
        Some(ticket) => {
            let repeated = (!is_await).then(|| (kind, name.clone(), payload));
            Box::pin(runtime.answer(Answers { principal, ticket, answers, repeated, attendance })).await
        }
        None if is_await => match Box::pin(held::look_up(request, &payload.arguments)).await {
            Err(error @ (Error::NotFound(_) | Error::Invalid(_))) => return Ok(render::tool_error(&error.to_string())),
            other => other,
        },
        None => {
            // The request's task ends only with its answer.
            let attendance = Attendance { stays: true, ..attendance };
            let via = Via { kind, origin: Door::Mcp.into(), joins_retries: true, attendance, ..Via::default() };
            runtime.propose(Proposal::through(via, principal, name.clone(), payload)).await
        }
    };
    match outcome.map_err(rpc_error)? {
        outcome if outcome.is_unknown_name => Err(render::unknown(kind, &name, &outcome)),
        outcome if outcome.status().is_final() && !outcome.was_held() && following.detach != Detach::AtOnce => {
            render::outcome(kind, outcome)
        }
        outcome => Box::pin(following.see_through(outcome)).await,
    }
}

impl<'a> Following<'a> {
    pub fn new(request: &'a Request, kind: Kind, progress_token: Option<Raw>, asks_for_task: bool) -> Self {
        let detach = match request.client.revision {
            _ if kind != Kind::Tool => Detach::Never,
            Revision::V2025_11_25 if asks_for_task => Detach::AtOnce,
            Revision::V2026_07_28 if request.client.has_tasks() => Detach::IfSlow,
            _ => Detach::Never,
        };
        Self { request, kind, observer: observer(request, progress_token), detach }
    }

    fn attendance(&self) -> Attendance {
        Attendance {
            observer: Some(self.observer.clone()),
            cancel: Some(self.request.cancel.clone()),
            detach: self.detach,
            stays: false,
        }
    }

    async fn see_through(&self, mut outcome: Outcome) -> Answer {
        if self.detach == Detach::AtOnce || (self.detach == Detach::IfSlow && outcome.status().is_under_way()) {
            return tasks::handle(self.request, outcome.id()).await;
        }
        if outcome.status().is_under_way() {
            outcome = held::hold(self, outcome).await.map_err(rpc_error)?;
        }
        if self.request.era() == Era::Legacy {
            outcome = self.put_questions(outcome, false).await?;
        }
        held::hand_over(self.request, &outcome).await;
        render::outcome(self.kind, outcome)
    }

    /// Turns a tool's questions into requests to a legacy client, round after round.
    pub async fn put_questions(&self, mut outcome: Outcome, as_task: bool) -> Result<Outcome, RpcError> {
        let Request { principal, cancel, .. } = self.request;
        while let Some(Reply::Question(Question { requests, state: Some(ticket) })) = &outcome.reply {
            let task = as_task.then(|| outcome.id());
            let asking = tokio::time::timeout(QUESTION_PATIENCE, self.ask_all(requests, task));
            let next = match cancel.run_until_cancelled(asking).await {
                Some(Ok(Some(answers))) => {
                    let attendance = Attendance {
                        cancel: (!as_task).then(|| cancel.clone()),
                        detach: Detach::Never,
                        ..self.attendance()
                    };
                    let answers = Answers {
                        principal: principal.clone(),
                        ticket: ticket.clone(),
                        answers: Some(answers),
                        repeated: None,
                        attendance,
                    };
                    self.request.runtime().answer(answers).await
                }
                // A task outlives the request that waits for it.
                _ if as_task => return Err(RpcError::invalid_request("The task's question was not answered")),
                _ => self.request.runtime().cancel(principal, outcome.id()).await,
            };
            outcome = next.map_err(rpc_error)?;
        }
        Ok(outcome)
    }

    async fn ask_all(&self, requests: &RawValue, task: Option<CallId>) -> Option<Raw> {
        let (session, mut answers) = (self.request.session()?, Object::new());
        for (key, question) in Object::open(requests)?.iter() {
            let question = Object::open_or_empty(Some(question));
            let (method, mut params) = (question.string("method").unwrap_or_default(), question.child("params"));
            task.inspect(|task| tasks::relate(&mut params, *task));
            if params.string("mode").as_deref() == Some("url") && !params.has("elicitationId") {
                params.set("elicitationId", key);
            }
            let answer = match self.request.client.abilities.can_answer(&method, &params) {
                true => session.ask(&self.request.outbox, &method, &params).await?,
                false => Err(RpcError::method_not_found(&method)),
            };
            answers.set(
                key.to_owned(),
                &answer.map_or_else(|error| Object::new().with(REFUSAL, &error).to_raw(), translate::neutral_result),
            );
        }
        Some(answers.to_raw())
    }
}

/// Passes on progress under the client's own token, and the logs that it wants.
fn observer(request: &Request, token: Option<Raw>) -> Observer {
    let (client, outbox, highest) = (request.client.clone(), request.outbox.downgrade(), Lock::new(f64::NEG_INFINITY));
    // Once a legacy request has been answered with a task, what the task reports belongs to no request.
    let session = request.session().filter(|_| request.era() == Era::Legacy).map(Arc::downgrade);
    Arc::new(move |report| {
        let message = match &report {
            Report::Progress(params) => token.as_deref().and_then(|token| {
                let (params, mut highest) = (Object::open(params)?, highest.lock());
                // Progress must rise, and some servers leave it out.
                *highest = params.read("progress").filter(|progress| *progress > *highest)?;
                Some(encode::notification("notifications/progress", &params.with(meta::PROGRESS_TOKEN, token)))
            }),
            Report::Log(params) => Object::open(params)
                .filter(|log| client.wants_log(log))
                .map(|log| encode::notification("notifications/message", &log)),
            Report::Detached => None,
        };
        if let Some((message, outbox)) =
            message.zip(outbox.upgrade().or_else(|| session.as_ref()?.upgrade()?.unsolicited_outbox()))
        {
            let _ = outbox.try_send(Outbound::Interim(message));
        }
    })
}
