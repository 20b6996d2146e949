//! Relays progress, logs and the tool's questions between a running call and its client.

use std::borrow::Cow;
use std::sync::Arc;

use sentinel_actors::internal::{
    Answers, CallOptions, Detach, Lock, Observer, QUESTION_TIMEOUT, Question, REFUSAL_KEY, Reply, Report,
};
use sentinel_actors::json::{Object, Raw, RawValue};
use sentinel_actors::mcp::{Era, Revision, RpcError, encode, meta, translate};
use sentinel_actors::{CallId, Kind, Outcome};
use serde_json::json;

use super::request::rpc_error;
use super::{Outbound, Request};

/// The state needed to relay one call's messages to its client.
pub(super) struct CallRelay<'a> {
    pub request: &'a Request,
    pub kind: Kind,
    pub observer: Observer,
    /// When the call becomes a task. It is `Never` unless the client asked for a task or supports tasks.
    pub detach: Detach,
}

/// Drops the answers that are not objects. They count as missing, so their questions are asked again.
pub(super) fn well_formed_answers(given: &RawValue) -> Result<Raw, RpcError> {
    let all = Object::open(given).ok_or_else(|| RpcError::invalid_params("inputResponses must be an object"))?;
    let objects = all.iter().filter(|(_, answer)| answer.get().starts_with('{'));
    Ok(objects.map(|(key, answer)| (key, Cow::Borrowed(answer))).collect::<Object>().to_raw())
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

    /// Sends a tool's questions to a legacy client as requests, and repeats until the tool has no more questions.
    pub async fn relay_questions(&self, mut outcome: Outcome, as_task: bool) -> Result<Outcome, RpcError> {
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
                    self.request.runtime().calls().answer(answers).await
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
        let (session, mut answers) = (self.request.session()?, Vec::new());
        for (key, question) in Object::open(requests)?.iter() {
            let question = Object::open_or_empty(Some(question));
            let (method, mut params) = (question.string("method").unwrap_or_default(), question.child("params"));
            task.inspect(|task| set_related_task(&mut params, *task));
            if params.string("mode").as_deref() == Some("url") && !params.has("elicitationId") {
                params.set("elicitationId", key);
            }
            let answer = match self.request.client.abilities.can_answer(&method, &params) {
                true => session.ask(&self.request.outbox, &method, &params).await?,
                false => Err(RpcError::method_not_found(&method)),
            };
            let refusal = |error| Object::new().with(REFUSAL_KEY, &error).to_raw();
            answers.push((key.to_owned(), Cow::Owned(answer.map_or_else(refusal, translate::neutral_result))));
        }
        Some(Object::from_iter(answers).to_raw())
    }
}

/// Builds an observer that forwards progress under the client's own token, and logs at the levels the client wants.
fn observer(request: &Request, token: Option<Raw>) -> Observer {
    let (client, outbox, highest) = (request.client.clone(), request.outbox.downgrade(), Lock::new(f64::NEG_INFINITY));
    // After a legacy request is answered with a task, the task's reports go to the session's own stream.
    let session = request.session().filter(|_| request.era() == Era::Legacy).map(Arc::downgrade);
    Arc::new(move |report| {
        let (Report::Progress(params) | Report::Log(params)) = &report else { return };
        let outbox = outbox.upgrade().or_else(|| session.as_ref()?.upgrade()?.unsolicited_outbox());
        // This comes first, so that nothing is encoded for a client that has stopped reading.
        let Some(outbox) = outbox.filter(|outbox| outbox.has_room_for_notification(params.get().len())) else { return };
        let message = match &report {
            Report::Progress(params) => token.as_deref().and_then(|token| {
                let (params, mut highest) = (Object::open(params)?, highest.lock());
                // Progress must increase. Some servers omit the value, and those reports are dropped too.
                *highest = params.read("progress").filter(|progress| *progress > *highest)?;
                Some(encode::notification("notifications/progress", &params.with(meta::PROGRESS_TOKEN, token)))
            }),
            Report::Log(params) => Object::open(params)
                .filter(|log| client.wants_log(log))
                .map(|log| encode::notification("notifications/message", &log)),
            Report::Detached => None,
        };
        // The client's own token makes the message larger than the report.
        if let Some(message) = message.filter(|message| outbox.has_room_for_notification(message.len())) {
            outbox.try_send(Outbound::Interim(message));
        }
    })
}

/// Marks a legacy message as related to a task.
pub(super) fn set_related_task(message: &mut Object, task: CallId) {
    translate::set_meta(message, |entries| entries.set(meta::RELATED_TASK, &json!({"taskId": task})));
}
