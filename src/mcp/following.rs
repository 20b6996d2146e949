//! What passes between a running call and its client: progress, logs, and the tool's questions.

use std::sync::Arc;

use sentinel_actors::internal::{
    Answers, CallOptions, Detach, Lock, Observer, QUESTION_TIMEOUT, Question, REFUSAL, Reply, Report,
};
use sentinel_actors::json::{Object, Raw, RawValue};
use sentinel_actors::mcp::{Era, Revision, RpcError, encode, meta, translate};
use sentinel_actors::{CallId, Kind, Outcome};
use serde_json::json;

use super::request::rpc_error;
use super::{Outbound, Request};

/// A call as the door follows it.
pub(super) struct CallRelay<'a> {
    pub request: &'a Request,
    pub kind: Kind,
    pub observer: Observer,
    /// Set when the caller has asked for a task, or would take one.
    pub detach: Detach,
}

/// An answer that is no object counts as missing, so its question is asked again.
pub(super) fn well_formed_answers(given: &RawValue) -> Result<Object<'_>, RpcError> {
    let all = Object::open(given).ok_or_else(|| RpcError::invalid_params("inputResponses must be an object"))?;
    let mut answers = all.clone();
    answers.retain(|key| all.get(key).is_some_and(|answer| answer.get().starts_with('{')));
    Ok(answers)
}

impl<'a> CallRelay<'a> {
    pub fn new(request: &'a Request, kind: Kind, progress_token: Option<Raw>, asks_for_task: bool) -> Self {
        let detach = match request.client.revision {
            _ if kind != Kind::Tool => Detach::Never,
            Revision::V2025_11_25 if asks_for_task => Detach::AtOnce,
            Revision::V2026_07_28 if request.client.has_tasks() => Detach::IfSlow,
            _ => Detach::Never,
        };
        Self { request, kind, observer: observer(request, progress_token), detach }
    }

    pub fn options(&self) -> CallOptions {
        CallOptions {
            observer: Some(self.observer.clone()),
            cancel: Some(self.request.cancel.clone()),
            detach: self.detach,
            stays: false,
        }
    }

    /// Turns a tool's questions into requests to a legacy client, round after round.
    pub async fn put_questions(&self, mut outcome: Outcome, as_task: bool) -> Result<Outcome, RpcError> {
        let Request { principal, cancel, .. } = self.request;
        while let Some(Reply::Question(Question { requests, state: Some(ticket) })) = &outcome.reply {
            let task = as_task.then(|| outcome.id());
            let asking = tokio::time::timeout(QUESTION_TIMEOUT, self.ask_all(requests, task));
            let next = match cancel.run_until_cancelled(asking).await {
                Some(Ok(Some(answers))) => {
                    let options = CallOptions {
                        cancel: (!as_task).then(|| cancel.clone()),
                        detach: Detach::Never,
                        ..self.options()
                    };
                    let answers = Answers {
                        principal: principal.clone(),
                        ticket: ticket.clone(),
                        answers: Some(answers),
                        repeated: None,
                        options,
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
            task.inspect(|task| relate(&mut params, *task));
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

/// Marks a legacy message as being about a task.
pub(super) fn relate(message: &mut Object, task: CallId) {
    translate::set_meta(message, |entries| entries.set(meta::RELATED_TASK, &json!({"taskId": task})));
}
