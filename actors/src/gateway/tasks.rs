//! Waits for an upstream task to finish, so that the ledger records the real outcome and any caller can receive it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::exchange::Outgoing;
use super::link::Link;
use super::pending::Caller;
use super::questions::{self, ParkedCalls, Resume};
use super::task_guard::{TaskGuard, lost, task_request};
use crate::protocol::json::{Object, Raw, RawValue};
use crate::protocol::mcp::{RpcError, code};
use crate::types::tool::{Failure, Reply};
use crate::util::backoff::Backoff;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A server throttles with an error, so an error that does not disown the task is tried again this often.
const MAX_ERRORS_IN_A_ROW: usize = 6;

/// Waits for a 2025-11-25 task.
pub(super) async fn follow_legacy(
    link: &Arc<Link>,
    task: String,
    first_request: u64,
    caller: &Caller,
    parked_calls: &ParkedCalls,
) -> Result<Reply, Failure> {
    let guard = TaskGuard::new(link, &task, first_request, caller);
    parked_calls.follow(guard.await_result(&mut Backoff::for_passing_faults()).await?, Some(guard)).await
}

/// Waits for a 2026-07-28 task. Sends `answers`, if any, and then polls `tasks/get`, at first after `interval` ms.
pub(super) async fn follow_modern(
    link: &Arc<Link>,
    task: String,
    mut answered: Vec<String>,
    answers: Option<&RawValue>,
    mut interval: Option<u64>,
    caller: &Caller,
) -> Result<Reply, Failure> {
    let guard = TaskGuard::new(link, &task, 0, caller);
    let caller = Caller { wants_progress: false, ..caller.clone() };
    let ask = async |outgoing: Outgoing| link.start(outgoing.by(&caller)).await?.answer().await;
    if let Some(error) = questions::refusal(answers) {
        return Ok(Reply::Error(error));
    }
    if let Some(answers) = answers {
        answered.extend(Object::open_or_empty(Some(answers)).iter().map(|(key, _)| key.to_owned()));
        let mut update = task_request(&task, "tasks/update");
        update.params.set_raw("inputResponses", answers);
        if let Err(error) = ask(update).await.map_err(lost)? {
            return Ok(Reply::Error(error));
        }
    }
    let (mut backoff, mut errors) = (Backoff::for_passing_faults(), 0);
    let reply = loop {
        if let Some(interval) = interval {
            tokio::time::sleep(Duration::from_millis(interval).max(MIN_POLL_INTERVAL)).await;
        }
        let state = match ask(task_request(&task, "tasks/get")).await {
            Ok(Ok(state)) => state,
            Ok(Err(error)) => {
                errors += 1;
                if errors == MAX_ERRORS_IN_A_ROW || [code::INVALID_PARAMS, code::METHOD_NOT_FOUND].contains(&error.code)
                {
                    return Err(lost(Failure::Lost(error.to_string())));
                }
                tokio::time::sleep(backoff.next()).await;
                continue;
            }
            Err(error) => {
                guard.wait_out(error, &mut backoff).await?;
                continue;
            }
        };
        backoff.reset();
        errors = 0;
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
            Some("failed") => break Reply::Error(state.get("error").map_or_else(|| ended("failed"), RpcError::read)),
            Some("cancelled") => break Reply::Error(ended("was cancelled")),
            Some("input_required") if !open.is_empty() => {
                break Resume::Task { id: task.clone(), answered }.ask(open.to_raw());
            }
            _ => {}
        }
        interval = state.read("pollIntervalMs").or(interval).or(Some(500));
    };
    guard.disarm();
    Ok(reply)
}
