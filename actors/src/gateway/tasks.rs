//! Waits for an upstream task to finish, so that the ledger records the real outcome and any caller can receive it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::exchange::Outgoing;
use super::link::Link;
use super::pending::Caller;
use super::questions::{self, ParkedCalls, Resume};
use super::task_guard::{TaskGuard, task_request};
use crate::protocol::json::{Object, Raw, RawValue};
use crate::protocol::mcp::{Answer, RpcError, code};
use crate::types::tool::{Failure, Reply};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Maps any failure to `Lost`: the call itself was delivered, even if a later request about its task was not.
fn lost(failure: impl Into<Failure>) -> Failure {
    Failure::Lost(format!("its task could not be followed: {}", failure.into()))
}

/// Waits for a 2025-11-25 task. `tasks/result` blocks until the task ends, and carries its questions meanwhile.
pub(super) async fn follow_legacy(
    link: &Arc<Link>,
    task: String,
    first_request: u64,
    caller: &Caller,
    parked_calls: &ParkedCalls,
) -> Result<Reply, Failure> {
    let guard = TaskGuard::new(link, &task, caller);
    let waiting =
        Outgoing { task: Some((task.clone(), first_request)), ..task_request(&task, "tasks/result").by(caller) };
    parked_calls.follow(link.start(waiting).await.map_err(lost)?, Some(guard)).await
}

/// Waits for a 2026-07-28 task. Sends `answers`, if any, and then polls `tasks/get`.
pub(super) async fn follow_modern(
    link: &Arc<Link>,
    task: String,
    mut answered: Vec<String>,
    answers: Option<&RawValue>,
    caller: &Caller,
) -> Result<Reply, Failure> {
    let guard = TaskGuard::new(link, &task, caller);
    let caller = Caller { wants_progress: false, ..caller.clone() };
    let ask = async |outgoing: Outgoing| -> Result<Answer, Failure> {
        link.start(outgoing.by(&caller)).await.map_err(lost)?.answer().await.map_err(lost)
    };
    if let Some(error) = questions::refusal(answers) {
        return Ok(Reply::Error(error));
    }
    if let Some(answers) = answers {
        answered.extend(Object::open_or_empty(Some(answers)).iter().map(|(key, _)| key.to_owned()));
        let mut update = task_request(&task, "tasks/update");
        update.params.set_raw("inputResponses", answers);
        if let Err(error) = ask(update).await? {
            return Ok(Reply::Error(error));
        }
    }
    let reply = loop {
        let state =
            ask(task_request(&task, "tasks/get")).await?.map_err(|error| lost(Failure::Lost(error.to_string())))?;
        let state = Object::open_or_empty(Some(&state));
        let ended = |how: &str| RpcError::new(code::INTERNAL_ERROR, format!("The server's task {how}"));
        // The task may still list a question that was just answered. Do not ask it twice.
        let mut open = state.child("inputRequests");
        let done: HashSet<_> = answered.iter().map(String::as_str).collect();
        open.retain(|key| !done.contains(key));
        match state.string("status").as_deref() {
            Some("completed") => {
                break questions::reply(state.read::<Raw>("result").ok_or_else(|| ended("has no result")));
            }
            Some("failed") => break Reply::Error(state.read("error").unwrap_or_else(|| ended("failed"))),
            Some("cancelled") => break Reply::Error(ended("was cancelled")),
            Some("input_required") if !open.is_empty() => {
                break Resume::Task { id: task.clone(), answered }.ask(open.to_raw());
            }
            _ => {}
        }
        let interval = Duration::from_millis(state.read("pollIntervalMs").unwrap_or(500));
        tokio::time::sleep(interval.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
    };
    guard.disarm();
    Ok(reply)
}
