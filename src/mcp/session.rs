//! What is remembered of one client between its messages: a legacy session, or a stdio connection.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use sentinel_actors::doors::{Lock, random_token};
use sentinel_actors::json::{self, Object, RawValue};
use sentinel_actors::mcp::{Answer, Client, LogLevel, Message, RpcError, encode};
use sentinel_actors::{CallId, Principal};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::notices::{self, Interest};
use super::{Inbound, Outbound, Outbox, Request, greeting, inbound};
use crate::node::Node;

const MOST_REMEMBERED_TASKS: usize = 1000;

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

    /// Takes what the client sent, and says whether an answer will come to `outbox`.
    pub fn receive(self: &Arc<Self>, node: &Node, inbound: Inbound, outbox: Outbox) -> Result<bool, RpcError> {
        match inbound {
            Inbound::One(message) => Ok(self.receive_one(node, message, outbox)),
            Inbound::Batch(_) if !self.client().revision.has_batches() => {
                Err(RpcError::invalid_request("Only revision 2025-03-26 has batches"))
            }
            Inbound::Batch(messages) => {
                let (members, answers) = super::outbox();
                let answered = messages.into_iter().map(|message| match message {
                    Ok(message) => self.receive_one(node, message, members.clone()),
                    Err(error) => members
                        .try_send(Outbound::Answer {
                            message: encode::response(RawValue::NULL, Err(&error)),
                            error: None,
                        })
                        .is_ok(),
                });
                let is_answered = answered.filter(|is_answered| *is_answered).count() > 0;
                tokio::spawn(gather(answers, outbox));
                Ok(is_answered)
            }
        }
    }

    fn receive_one(self: &Arc<Self>, node: &Node, message: Message, outbox: Outbox) -> bool {
        match message {
            Message::Request { id, method, params } => {
                let modern = inbound::is_modern(params).then(|| inbound::modern_client(&Object::open_or_empty(params)));
                if modern.is_none() && method == "initialize" {
                    self.client
                        .store(hearing_all(Client { session: self.client().session.clone(), ..greeting(params) }));
                }
                match modern.map_or_else(|| Ok(self.client()), |client| client.map(Arc::new)) {
                    Ok(client) => Request::new(node, self.principal.clone(), client, id, outbox)
                        .within(self)
                        .start(&method, params),
                    Err(error) => drop(outbox.try_send(Outbound::Answer {
                        message: encode::response(id, Err(&error)),
                        error: Some(error.code),
                    })),
                }
                return true;
            }
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                Object::open_or_empty(params).get("requestId").inspect(|id| self.cancel(id));
            }
            Message::Notification { .. } => {}
            Message::Response { id, answer } => {
                if let Some(waiter) = json::read(id).and_then(|id: u64| self.asked.lock().remove(&id)) {
                    let _ = waiter.send(answer.map(RawValue::to_owned));
                }
            }
        }
        false
    }

    /// An id that several requests share cancels none of them.
    fn cancel(&self, id: &RawValue) {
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

    /// From now on, what belongs to no request goes to `outbox` and nowhere else.
    pub fn follow_notices(self: &Arc<Self>, node: &Node, outbox: Outbox) {
        let stop = self.closed.child_token();
        self.unsolicited.lock().replace((outbox.downgrade(), stop.clone())).inspect(|(_, earlier)| earlier.cancel());
        let (session, runtime, notices) = (self.clone(), node.runtime.clone(), node.runtime.notices());
        tokio::spawn(stop.run_until_cancelled_owned(async move {
            notices::relay_to_session(&runtime, notices, &session, &outbox).await
        }));
    }

    pub(super) fn unsolicited_outbox(&self) -> Option<Outbox> {
        self.unsolicited.lock().as_ref()?.0.upgrade()
    }

    pub(super) fn remember_task(&self, call: CallId) {
        let mut tasks = self.tasks.lock();
        if !tasks.contains(&call) {
            tasks.truncate(MOST_REMEMBERED_TASKS - 1);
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

/// Answers a batch as one array.
async fn gather(mut members: tokio::sync::mpsc::Receiver<Outbound>, outbox: Outbox) {
    let mut answers = Vec::new();
    while let Some(outbound) = members.recv().await {
        match outbound {
            Outbound::Answer { message, .. } => answers.push(message),
            interim => drop(outbox.send(interim).await),
        }
    }
    if !answers.is_empty() {
        let _ = outbox
            .send(Outbound::Answer { message: [&b"["[..], &answers.join(&b','), b"]"].concat(), error: None })
            .await;
    }
}
