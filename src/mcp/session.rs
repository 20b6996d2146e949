//! The state kept for one client between messages, for a legacy session or a stdio connection.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use sentinel_actors::internal::{Claim, FastMap, Lock, Quota, random_token};
use sentinel_actors::json::{self, Object, RawValue};
use sentinel_actors::mcp::{Abilities, Answer, Client, LogLevel, Revision, encode};
use sentinel_actors::{CallId, Principal};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::channel::SessionChannel;
use super::interest::Interest;
use super::outbox::WeakOutbox;
use super::{Outbound, Outbox};

const MAX_REMEMBERED_TASKS: usize = 1000;
/// How much of `clientInfo` and `capabilities` a session keeps.
const MAX_CLIENT_BYTES: usize = 64 * 1024;

pub struct Session {
    pub principal: Principal,
    client: ArcSwap<Client>,
    client_claim: Lock<Option<Claim>>,
    counter: AtomicU64,
    /// The client's requests in flight. Some clients use one id for several at once.
    in_flight: Lock<FastMap<u64, (Box<str>, CancellationToken)>>,
    /// Our requests that the client has yet to answer.
    awaiting_answer: Lock<FastMap<u64, oneshot::Sender<Answer>>>,
    pub(super) interest: Arc<Lock<Interest>>,
    /// The outbox for messages that belong to no request, and the token that stops the task that sends them.
    unsolicited: Lock<Option<(WeakOutbox, CancellationToken)>>,
    pub(super) tasks: Lock<VecDeque<CallId>>,
    pub(super) closed: CancellationToken,
    finished: Notify,
    has_unsolicited_outbox: Notify,
    pub(super) roots_changed: Arc<Notify>,
}

/// A client of which nothing is known but what Sentinel itself acts on.
pub fn bare_client(revision: Revision, abilities: Abilities, has_tasks: bool) -> Client {
    let mut capabilities = abilities.to_capabilities();
    if has_tasks {
        capabilities.set("tasks", &Object::new());
    }
    Client::new(revision, Some(&capabilities.to_raw()), None)
}

/// Enables every log level. A legacy client receives all of its servers' logs until it sets a level.
fn with_all_logs(client: Client) -> Arc<Client> {
    Arc::new(Client { log_level: Some(LogLevel::Debug), ..client })
}

impl Session {
    pub fn new(principal: Principal, client: Client) -> Arc<Self> {
        let (closed, roots_changed) = (CancellationToken::new(), Arc::<Notify>::default());
        Arc::new_cyclic(|session| Self {
            principal,
            client: ArcSwap::new(with_all_logs(Client {
                session: client.session.or_else(|| Some(random_token()[..24].into())),
                channel: Some(Arc::new(SessionChannel {
                    session: session.clone(),
                    closed: closed.clone(),
                    roots_changed: roots_changed.clone(),
                })),
                ..client
            })),
            client_claim: Lock::default(),
            counter: AtomicU64::new(1),
            in_flight: Lock::default(),
            awaiting_answer: Lock::default(),
            interest: Arc::new(Lock::new(Interest::in_all_lists())),
            unsolicited: Lock::default(),
            tasks: Lock::default(),
            closed,
            finished: Notify::new(),
            has_unsolicited_outbox: Notify::new(),
            roots_changed,
        })
    }

    pub fn client(&self) -> Arc<Client> {
        self.client.load_full()
    }

    pub(super) fn set_log_level(&self, level: LogLevel) {
        self.client.store(Arc::new(Client { log_level: Some(level), ..(*self.client()).clone() }));
    }

    /// Ends the session's streams and subscriptions. Calls in flight continue, because only an explicit cancellation
    /// stops a call.
    pub fn close(&self) {
        self.closed.cancel();
        self.awaiting_answer.lock().clear();
        *self.interest.lock() = Interest::default();
    }

    /// Waits until none of the client's requests is in flight.
    pub async fn wait_until_idle(&self) {
        while !self.in_flight.lock().is_empty() {
            self.finished.notified().await;
        }
    }

    /// Applies an `initialize` to an existing session. The session keeps its name.
    pub(super) fn reinitialize(&self, mut client: Client, quota: &Quota) {
        let size = client.capabilities.get().len() + client.info.as_ref().map_or(0, |info| info.get().len());
        let claim = (size <= MAX_CLIENT_BYTES).then(|| quota.claim(self.principal.name(), size).ok()).flatten();
        if claim.is_none() {
            log::debug!(
                "a session of {} keeps only what Sentinel uses of its client's {size} bytes of details",
                self.principal.name()
            );
            client = bare_client(client.revision, client.abilities, client.has_tasks());
        }
        *self.client_claim.lock() = claim;
        let Client { session, channel, .. } = &*self.client();
        self.client.store(with_all_logs(Client { session: session.clone(), channel: channel.clone(), ..client }));
    }

    /// Delivers the client's answer to the request of ours that is waiting for it.
    pub(super) fn deliver_answer(&self, id: &RawValue, answer: Answer) {
        if let Some(waiter) = json::own_id(id).and_then(|id| self.awaiting_answer.lock().remove(&id)) {
            let _ = waiter.send(answer);
        }
    }

    /// Cancels the request with this id. If several requests share the id, none is cancelled.
    pub(super) fn cancel(&self, id: &RawValue) {
        let in_flight = self.in_flight.lock();
        let mut named =
            in_flight.values().filter(|(own, _)| own.trim_end_matches(".0") == id.get().trim_end_matches(".0"));
        if let (Some((_, cancel)), None) = (named.next(), named.next()) {
            cancel.cancel();
        }
    }

    pub(super) fn enter(self: &Arc<Self>, id: &RawValue, cancel: &CancellationToken) -> SessionEntry {
        let key = self.counter.fetch_add(1, Ordering::Relaxed);
        self.in_flight.lock().insert(key, (id.get().into(), cancel.clone()));
        SessionEntry { session: self.clone(), key }
    }

    /// Sends a request to the client and waits for its answer. Returns `None` if the client has disconnected.
    pub(super) async fn ask(self: &Arc<Self>, outbox: &Outbox, method: &str, params: &Object<'_>) -> Option<Answer> {
        let (key, (waiter, answer)) = (self.counter.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.awaiting_answer.lock().insert(key, waiter);
        let _entry = SessionEntry { session: self.clone(), key };
        if let Err(unsent) = outbox.send(Outbound::Interim(encode::request(&key, method, params))).await {
            self.unsolicited_outbox()?.send(unsent).await.ok()?;
        }
        self.closed.run_until_cancelled(answer).await?.ok()
    }

    /// Makes `outbox` the destination for messages that belong to no request. The returned token is cancelled when
    /// another outbox replaces it or the session closes.
    pub(super) fn redirect_unsolicited(&self, outbox: &Outbox) -> CancellationToken {
        let stop = self.closed.child_token();
        self.unsolicited.lock().replace((outbox.downgrade(), stop.clone())).inspect(|(_, earlier)| earlier.cancel());
        self.has_unsolicited_outbox.notify_waiters();
        stop
    }

    /// Returns `None` if the session ends first.
    pub(super) async fn wait_for_unsolicited_outbox(&self) -> Option<Outbox> {
        loop {
            let opened = self.has_unsolicited_outbox.notified();
            if let Some(outbox) = self.unsolicited_outbox() {
                return Some(outbox);
            }
            self.closed.run_until_cancelled(opened).await?;
        }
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

impl Drop for Session {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

/// A guard that removes a request from the session's tables when it is dropped.
pub(super) struct SessionEntry {
    pub session: Arc<Session>,
    key: u64,
}

impl Drop for SessionEntry {
    fn drop(&mut self) {
        self.session.in_flight.lock().remove(&self.key);
        self.session.awaiting_answer.lock().remove(&self.key);
        self.session.finished.notify_one();
    }
}
