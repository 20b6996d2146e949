//! Ties the lifetime of an upstream task to the call that created it.

use std::sync::Arc;
use std::time::Duration;

use super::error::UpstreamError;
use super::exchange::{Exchange, Outgoing};
use super::link::Link;
use super::pending::Caller;
use crate::protocol::json::Object;
use crate::types::tool::{Failure, Report};
use crate::util::backoff::Backoff;

const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// Cancels a task when its call is dropped.
pub(super) struct TaskGuard {
    pub link: Arc<Link>,
    pub id: String,
    pub caller: Caller,
    /// The request that created the task, whose id is the token of the task's progress.
    pub first_request: u64,
    has_ended: bool,
}

impl TaskGuard {
    pub fn new(link: &Arc<Link>, id: &str, first_request: u64, caller: &Caller) -> Self {
        caller.observer.iter().for_each(|observer| observer(Report::Detached));
        Self { link: link.clone(), id: id.to_owned(), caller: caller.clone(), first_request, has_ended: false }
    }

    pub fn disarm(mut self) {
        self.has_ended = true;
    }

    /// Sends `tasks/result`, which blocks until a 2025-11-25 task ends and carries its questions meanwhile.
    pub async fn await_result(&self, backoff: &mut Backoff) -> Result<Exchange, Failure> {
        loop {
            let request = task_request(&self.id, "tasks/result").by(&self.caller);
            match self.link.start(Outgoing { task: Some((self.id.clone(), self.first_request)), ..request }).await {
                Ok(exchange) => return Ok(exchange),
                Err(error) => self.wait_out(error, backoff).await?,
            }
        }
    }

    /// Waits if the fault may pass, since reading a task is safe to repeat. The call's timeout ends the attempts.
    pub async fn wait_out(&self, error: UpstreamError, backoff: &mut Backoff) -> Result<(), Failure> {
        match error.retry_delay().filter(|_| !self.link.closed.is_cancelled()) {
            Some(pause) => tokio::time::sleep(pause.max(backoff.next())).await,
            None => return Err(lost(error)),
        }
        Ok(())
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !self.has_ended) {
            let caller = Caller { observer: None, wants_progress: false, ..self.caller.clone() };
            let (link, request) = (self.link.clone(), task_request(&self.id, "tasks/cancel").by(&caller));
            runtime.spawn(async move { drop(link.ask(request, CANCEL_TIMEOUT).await) });
        }
    }
}

/// Maps any failure to `Lost`: the call itself was delivered, even if a later request about its task was not.
pub(super) fn lost(failure: impl Into<Failure>) -> Failure {
    Failure::Lost(format!("its task could not be followed: {}", failure.into()))
}

pub(super) fn task_request<'a>(task: &str, method: &'a str) -> Outgoing<'a> {
    Outgoing::new(method, Object::new().with("taskId", task))
}
