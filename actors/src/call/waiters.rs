//! The tasks on this node that wait for a call to change its status.

use std::collections::HashMap;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::types::ids::CallId;
use crate::types::status::CallStatus;
use crate::types::tool::{Observer, Report};
use crate::util::FastMap;
use crate::util::lock::Lock;

#[derive(Default)]
pub(super) struct Waiters {
    waiting: Lock<FastMap<CallId, Waiting>>,
    /// The running calls that can be cancelled by id.
    running: Lock<FastMap<CallId, CancellationToken>>,
}

struct Waiting {
    changed: watch::Sender<()>,
    /// The status that the waiters last saw. Another status in the database means that another node has moved the call.
    seen: Option<CallStatus>,
    observers: Vec<Observer>,
}

pub(super) struct Waiter<'a> {
    waiters: &'a Waiters,
    call: CallId,
    changed: watch::Receiver<()>,
    observer: Option<Observer>,
}

impl Waiters {
    pub fn register(&self, call: CallId, observer: Option<Observer>) -> Waiter<'_> {
        let mut waiting = self.waiting.lock();
        let entry = waiting.entry(call).or_insert_with(|| Waiting {
            changed: watch::Sender::new(()),
            seen: None,
            observers: Vec::new(),
        });
        entry.observers.extend(observer.clone());
        Waiter { waiters: self, call, changed: entry.changed.subscribe(), observer }
    }

    pub fn wake(&self, call: CallId) {
        self.waiting.lock().get(&call).inspect(|waiting| waiting.changed.send_replace(()));
    }

    /// Wakes the waiters whose call has changed its status. A call that is not in `open` has ended.
    pub fn wake_moved(&self, open: &HashMap<CallId, CallStatus>) {
        for (call, waiting) in self.waiting.lock().iter() {
            if waiting.seen.is_some_and(|seen| open.get(call) != Some(&seen)) {
                waiting.changed.send_replace(());
            }
        }
    }

    pub fn report(&self, call: CallId, report: &Report) {
        let observers = self.waiting.lock().get(&call).map(|waiting| waiting.observers.clone());
        observers.into_iter().flatten().for_each(|observer| observer(report.clone()));
    }

    pub fn started(&self, call: CallId, cancel: CancellationToken) {
        self.running.lock().insert(call, cancel);
        self.wake(call);
    }

    pub fn ended(&self, call: CallId) {
        self.running.lock().remove(&call);
        self.wake(call);
    }

    /// Cancels a running call. Returns false if it is not running on this node.
    pub fn cancel(&self, call: CallId) -> bool {
        self.running.lock().get(&call).inspect(|token| token.cancel()).is_some()
    }
}

impl Waiter<'_> {
    pub async fn moved_from(&mut self, status: CallStatus) {
        self.waiters.waiting.lock().entry(self.call).and_modify(|waiting| waiting.seen = Some(status));
        let _ = self.changed.changed().await;
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut waiting = self.waiters.waiting.lock();
        let Some(entry) = waiting.get_mut(&self.call) else { return };
        entry.observers.retain(|other| !self.observer.as_ref().is_some_and(|own| std::sync::Arc::ptr_eq(own, other)));
        // The receiver is dropped under the lock, so that two waiters who leave together do not count each other.
        self.changed = watch::channel(()).1;
        if entry.changed.receiver_count() == 0 {
            waiting.remove(&self.call);
        }
    }
}
