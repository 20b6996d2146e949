//! Turns a server's requests for input ("questions") into rounds of a call. A legacy server asks in the middle of a
//! call, so that call is parked until the answer arrives.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::exchange::{Exchange, Received};
use super::pending::Caller;
use super::task_guard::TaskGuard;
use crate::protocol::json::{self, Object, Raw, RawValue};
use crate::protocol::mcp::{Answer, RpcError, code, encode, translate};
use crate::types::tool::{Failure, QUESTION_TIMEOUT, Question, REFUSAL_KEY, Reply};
use crate::util::backoff::Backoff;
use crate::util::lock::Lock;
use crate::util::random::random_token;

const MAX_PARKED_CALLS: usize = 1024;
/// The `inputRequests` key of a parked call's only question.
const QUESTION_KEY: &str = "request";

/// How to resume a call after a question. It is stored in [`Question::state`].
#[derive(Serialize, Deserialize)]
pub(super) enum Resume {
    /// Send the call again, with the modern server's `requestState`.
    Repeat(Option<String>),
    /// Answer the parked call that has this handle.
    Parked(String),
    /// Update a modern server's task.
    Task { id: String, answered: Vec<String> },
}

impl Resume {
    pub fn ask(self, requests: Raw) -> Reply {
        Reply::Question(Question { requests, state: Some(json::text(&self)) })
    }
}

pub(super) fn reply(answer: Answer) -> Reply {
    answer.map_or_else(Reply::Error, |result| Reply::Result(translate::neutral_result(result)))
}

/// Returns the error with which the client declined one of the questions, if it did.
pub(super) fn refusal(answers: Option<&RawValue>) -> Option<RpcError> {
    Object::open_or_empty(answers).iter().find_map(|(_, answer)| Object::open(answer)?.read(REFUSAL_KEY))
}

struct Parked {
    exchange: Exchange,
    task: Option<TaskGuard>,
    /// The id and text of the server's request.
    asked: (Raw, Raw),
    _expiry: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct ParkedCalls(Arc<Lock<HashMap<String, Parked>>>);

impl ParkedCalls {
    /// Waits for a legacy call's answer or next question. A question parks the call.
    pub async fn follow(&self, mut exchange: Exchange, task: Option<TaskGuard>) -> Result<Reply, Failure> {
        let mut backoff = None;
        loop {
            let received = match (exchange.next().await, &task) {
                (Err(error), Some(task)) => {
                    let backoff = backoff.get_or_insert_with(|| Box::new(Backoff::for_passing_faults()));
                    Box::pin(task.wait_out(error, backoff)).await?;
                    exchange = Box::pin(task.await_result(backoff)).await?;
                    continue;
                }
                (received, _) => received?,
            };
            match received {
                Received::Answer(answer) => {
                    task.into_iter().for_each(TaskGuard::disarm);
                    return Ok(reply(answer));
                }
                Received::ServerRequest { id, .. } if self.0.lock().len() >= MAX_PARKED_CALLS => {
                    let full = RpcError::new(
                        code::NOT_CARRIED_OUT,
                        format!("{MAX_PARKED_CALLS} questions are waiting for answers already"),
                    );
                    exchange.link.tell(encode::response(&id, Err(&full)));
                }
                Received::ServerRequest { id, request } => return Ok(self.park(exchange, task, (id, request))),
                Received::Subscribed => {}
            }
        }
    }

    fn park(&self, exchange: Exchange, task: Option<TaskGuard>, asked: (Raw, Raw)) -> Reply {
        let (handle, calls) = (random_token(), Arc::downgrade(&self.0));
        let question = Resume::Parked(handle.clone()).ask(Object::new().with(QUESTION_KEY, &asked.1).to_raw());
        let expired = handle.clone();
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(QUESTION_TIMEOUT).await;
            calls.upgrade().map(Self).inspect(|parked_calls| parked_calls.abandon(&expired));
        });
        // This round ends with the question, so detach its observer.
        exchange.link.pending.lock().redirect(exchange.id, None);
        self.0.lock().insert(handle, Parked { exchange, task, asked, _expiry: AbortOnDropHandle::new(expiry) });
        question
    }

    pub async fn resume(&self, handle: &str, answers: Option<&RawValue>, caller: &Caller) -> Result<Reply, Failure> {
        let gone = || Failure::Lost("the connection on which the server asked its question is gone".into());
        let Parked { exchange, mut task, asked, .. } = self.0.lock().remove(handle).ok_or_else(gone)?;
        let given = Object::open_or_empty(answers);
        let Some(answer) = given.get(QUESTION_KEY).filter(|answer| answer.get().starts_with('{')) else {
            return Ok(self.park(exchange, task, asked));
        };
        exchange.link.pending.lock().redirect(exchange.id, caller.observer.clone());
        task.iter_mut().for_each(|task| task.caller.observer = caller.observer.clone());
        exchange.link.tell(encode::response(&asked.0, refusal(answers).as_ref().map_or(Ok(answer), Err)));
        self.follow(exchange, task).await
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn abandon(&self, handle: &str) {
        let parked = self.0.lock().remove(handle);
        if let Some(Parked { exchange, asked: (id, _), .. }) = parked {
            exchange
                .link
                .tell(encode::response(&id, Err(&RpcError::new(code::NOT_CARRIED_OUT, "The caller did not answer"))));
        }
    }
}
