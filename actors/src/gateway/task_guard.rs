//! Ties the lifetime of an upstream task to the call that created it.

use std::sync::Arc;
use std::time::Duration;

use super::exchange::Outgoing;
use super::link::Link;
use super::pending::Caller;
use crate::protocol::json::Object;
use crate::types::tool::Report;

const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// Cancels a task when its call is dropped.
pub(super) struct TaskGuard(Option<(Arc<Link>, String, Caller)>);

impl TaskGuard {
    pub fn new(link: &Arc<Link>, task: &str, caller: &Caller) -> Self {
        caller.observer.iter().for_each(|observer| observer(Report::Detached));
        Self(Some((link.clone(), task.to_owned(), Caller { observer: None, wants_progress: false, ..caller.clone() })))
    }

    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        if let Some(((link, task, caller), runtime)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(async move {
                drop(link.ask(task_request(&task, "tasks/cancel").by(&caller), CANCEL_TIMEOUT).await)
            });
        }
    }
}

pub(super) fn task_request<'a>(task: &str, method: &'a str) -> Outgoing<'a> {
    Outgoing::new(method, Object::new().with("taskId", task))
}
