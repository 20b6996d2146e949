//! What is remembered of one client between its messages: a legacy session, or a stdio connection.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use sentinel_actors::internal::{Lock, random_token};
use sentinel_actors::json::{self, Object, RawValue};
use sentinel_actors::mcp::{Answer, Client, LogLevel, encode};
use sentinel_actors::{CallId, Principal};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::interest::Interest;
use super::{Outbound, Outbox};

const MAX_REMEMBERED_TASKS: usize = 1000;

pub struct Session {
    pub principal: Principal,
    client: ArcSwap<Client>,
    counter: AtomicU64,
    /// The client's requests in flight. Some clients use one id for several at once.
    in_flight: Lock<HashMap<u64, (Box<str>, CancellationToken)>>,
    /// Our requests that the client has yet to answer.
    asked: Lock<HashMap<u64, oneshot::Sender<Answer>>>,
    pub(super) interest: Arc<Lock<Interest>>,
    /// Where messages go that belong to no request, and what stops the task that sends them.
    unsolicited: Lock<Option<(tokio::sync::mpsc::WeakSender<Outbound>, CancellationToken)>>,
    pub(super) tasks: Lock<VecDeque<CallId>>,
    pub(super) closed: CancellationToken,
    finished: Notify,
}

/// Until a legacy client sets a level, it hears whatever its servers log.
fn hearing_all(client: Client) -> Arc<Client> {
    Arc::new(Client { log_level: Some(LogLevel::Debug), ..client })
}

impl Session {
    pub fn new(principal: Principal, client: Client) -> Arc<Self> {
        Arc::new(Self {
            principal,
            client: ArcSwap::new(hearing_all(Client {
                session: client.session.or_else(|| Some(random_token()[..24].into())),
                ..client
            })),
            counter: AtomicU64::new(1),
            in_flight: Lock::default(),
            asked: Lock::default(),
            interest: Arc::new(Lock::new(Interest::in_all_lists())),
            unsolicited: Lock::default(),
            tasks: Lock::default(),
            closed: CancellationToken::new(),
            finished: Notify::new(),
        })
    }

    pub fn client(&self) -> Arc<Client> {
        self.client.load_full()
    }

    pub(super) fn set_log_level(&self, level: LogLevel) {
        self.client.store(Arc::new(Client { log_level: Some(level), ..(*self.client()).clone() }));
    }

    /// Ends its streams and subscriptions. Calls in flight go on, since only a cancellation cancels.
    pub fn close(&self) {
        self.closed.cancel();
        self.asked.lock().clear();
        *self.interest.lock() = Interest::default();
    }

    /// Waits until none of the client's requests is in flight.
    pub async fn quiet(&self) {
        while !self.in_flight.lock().is_empty() {
            self.finished.notified().await;
        }
    }

    /// Takes a second `initialize`, which keeps the session's name.
    pub(super) fn greet(&self, client: Client) {
        self.client.store(hearing_all(Client { session: self.client().session.clone(), ..client }));
    }

    /// Takes the client's answer to one of our requests.
    pub(super) fn answered(&self, id: &RawValue, answer: Answer) {
        if let Some(waiter) = json::read(id).and_then(|id: u64| self.asked.lock().remove(&id)) {
            let _ = waiter.send(answer);
        }
    }

    /// An id that several requests share cancels none of them.
    pub(super) fn cancel(&self, id: &RawValue) {
        let in_flight = self.in_flight.lock();
        let mut named = in_flight.values().filter(|(own, _)| **own == *id.get());
        if let (Some((_, cancel)), None) = (named.next(), named.next()) {
            cancel.cancel();
        }
    }

    pub(super) fn enter(self: &Arc<Self>, id: &RawValue, cancel: &CancellationToken) -> InSession {
        let key = self.counter.fetch_add(1, Ordering::Relaxed);
        self.in_flight.lock().insert(key, (id.get().into(), cancel.clone()));
        InSession { session: self.clone(), key }
    }

    /// Puts a request to the client. `None` if the client is gone.
    pub(super) async fn ask(self: &Arc<Self>, outbox: &Outbox, method: &str, params: &Object<'_>) -> Option<Answer> {
        let (key, (waiter, answer)) = (self.counter.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.asked.lock().insert(key, waiter);
        let _forget = InSession { session: self.clone(), key };
        if let Err(unsent) = outbox.send(Outbound::Interim(encode::request(&key, method, params))).await {
            self.unsolicited_outbox()?.send(unsent.0).await.ok()?;
        }
        self.closed.run_until_cancelled(answer).await?.ok()
    }

    /// Makes `outbox` the place for what belongs to no request. The token tells when it no longer is.
    pub(super) fn redirect_unsolicited(&self, outbox: &Outbox) -> CancellationToken {
        let stop = self.closed.child_token();
        self.unsolicited.lock().replace((outbox.downgrade(), stop.clone())).inspect(|(_, earlier)| earlier.cancel());
        stop
    }

    pub(super) fn unsolicited_outbox(&self) -> Option<Outbox> {
        self.unsolicited.lock().as_ref()?.0.upgrade()
    }

    pub(super) fn remember_task(&self, call: CallId) {
        let mut tasks = self.tasks.lock();
        if !tasks.contains(&call) {
            tasks.truncate(MAX_REMEMBERED_TASKS - 1);
            tasks.push_front(call);
        }
    }
}

/// An entry in a session's tables, for as long as this lives.
pub(super) struct InSession {
    pub session: Arc<Session>,
    key: u64,
}

impl Drop for InSession {
    fn drop(&mut self) {
        self.session.in_flight.lock().remove(&self.key);
        self.session.asked.lock().remove(&self.key);
        self.session.finished.notify_one();
    }
}
