//! One connection to a server, and the routing of what the server sends on it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::Upstream;
use super::http::post::{HttpSender, spawn_background};
use super::pacing::REQUEST_UNITS;
use super::pending::{Caller, Incoming, Pending};
use super::stdio::pipe::PipeSender;
use crate::protocol::json::{self, Object, Raw, RawValue};
use crate::protocol::mcp::salvage::{Salvaged, salvage};
use crate::protocol::mcp::{Era, Message, Revision, RpcError, code, encode, meta, translate};
use crate::types::tool::{Kind, Report, ServerEvent};
use crate::util::bulk::Backlog;
use crate::util::lock::Lock;
use crate::util::net::Endpoint;

/// A session that has been quiet for this long is pinged before a call is sent on it.
const QUIET_SESSION_AGE: Duration = Duration::from_secs(1);
/// Events are queued for every listener, so a larger log message or URI that belongs to no call is dropped.
const MAX_EVENT_BYTES: usize = 32 * 1024;
/// What looks like a broken reply may be a shortened copy in a log line, which the real reply follows at once.
const BROKEN_REPLY_DELAY: Duration = Duration::from_millis(250);

pub(super) enum Transport {
    Pipe(PipeSender),
    /// Streamable HTTP, or the POST half of HTTP+SSE.
    Http(HttpSender),
}

/// What the server reported about itself in the handshake.
pub(super) struct Handshake {
    pub revision: Revision,
    pub capabilities: Raw,
    pub instructions: Option<String>,
}

pub(super) struct Link {
    pub this: Weak<Self>,
    pub upstream: Arc<Upstream>,
    pub transport: Transport,
    pub pending: Lock<Pending>,
    pub handshake_result: OnceLock<Handshake>,
    pub closed: CancellationToken,
    /// A legacy session's own event stream is open, which shows that the server still knows the session.
    pub has_stream: AtomicBool,
    /// When the server last showed that it knows the session. `None` after an answer that suggests it does not.
    pub last_received: Lock<Option<Instant>>,
    /// A notification was sent after the last answer, so an error without an id may be about that.
    has_just_notified: AtomicBool,
    next_id: AtomicU64,
    messages_received: AtomicU64,
}

impl Link {
    pub fn new(upstream: Arc<Upstream>, transport: Transport) -> Arc<Self> {
        let (next_id, messages_received) = (AtomicU64::new(1), AtomicU64::new(0));
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            upstream,
            transport,
            pending: Lock::default(),
            handshake_result: OnceLock::new(),
            closed: CancellationToken::new(),
            has_stream: AtomicBool::new(false),
            last_received: Lock::new(Some(Instant::now())),
            has_just_notified: AtomicBool::new(true),
            next_id,
            messages_received,
        })
    }

    pub fn next_request_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Returns the number of messages received. The health check takes an increase as proof that the server is alive.
    pub fn messages_received(&self) -> u64 {
        self.messages_received.load(Ordering::Relaxed)
    }

    /// Whether the server could have restarted, or dropped this HTTP session, without that being noticed.
    pub fn session_may_have_expired(&self) -> bool {
        self.has_session()
            && !self.has_stream.load(Ordering::Relaxed)
            && self.last_received.lock().is_none_or(|at| at.elapsed() > QUIET_SESSION_AGE)
    }

    pub fn has_session(&self) -> bool {
        matches!(&self.transport, Transport::Http(post) if post.session.get().is_some())
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        if let Transport::Http(sender) = &self.transport { Some(&sender.endpoint) } else { None }
    }

    pub fn is_child(&self) -> bool {
        matches!(self.transport, Transport::Pipe(_))
    }

    /// Whether the server has a way to say that its tools have changed.
    pub fn announces_changes(&self) -> bool {
        match &self.transport {
            _ if self.era() == Era::Modern => self.capabilities().child("tools").is_true("listChanged"),
            Transport::Http(post) => post.is_sse || self.has_stream.load(Ordering::Relaxed),
            Transport::Pipe(_) => true,
        }
    }

    pub fn revision(&self) -> Option<Revision> {
        self.handshake_result.get().map(|handshake| handshake.revision)
    }

    pub fn era(&self) -> Era {
        self.revision().map_or(Era::Legacy, Revision::era)
    }

    pub fn capabilities(&self) -> Object<'_> {
        Object::open_or_empty(self.handshake_result.get().map(|handshake| &*handshake.capabilities))
    }

    pub fn close(&self, reason: &str) {
        self.pending.lock().close(reason);
        self.closed.cancel();
    }

    pub fn fail(&self, id: u64, reason: String) {
        self.pending.lock().finish(id, Incoming::Lost(reason));
    }

    /// Sends a notification or a response, without waiting to see whether it arrives.
    pub fn tell(&self, message: Vec<u8>) {
        self.has_just_notified.store(true, Ordering::Relaxed);
        match &self.transport {
            Transport::Pipe(outbox) => drop(outbox.send(None, message)),
            Transport::Http(post) => post.send_in_background(self.revision(), message),
        }
    }

    /// Handles one line or event from the server. `via_request` is the request whose HTTP response contained it.
    /// Returns `false` for text that has nothing to do with the protocol.
    pub fn receive(&self, text: &[u8], via_request: Option<u64>) -> bool {
        let text = self.upstream.without_tokens(text);
        let text = json::mend(&text);
        if let Ok(message) = Message::parse(&text) {
            self.route(message, text.len(), via_request);
            return true;
        }
        self.upstream.pacer.charge(1, text.len());
        let readable = String::from_utf8_lossy(&text);
        let found = salvage(&readable);
        let is_noise = found.is_empty() && !text.trim_ascii().is_empty();
        if is_noise {
            // Send no error response, because it could provoke more invalid output.
            self.log_noise(&text);
        }
        for part in found {
            match part {
                Salvaged::Message(message) => self.route(message, 0, via_request),
                Salvaged::Reply(id, answer) => self.deliver(Some(id), Incoming::Answer(answer, None), 0),
                Salvaged::Broken(id) if self.pending.lock().get(id).is_none() => {}
                Salvaged::Broken(id) => {
                    let why = format!("its reply is not valid JSON-RPC: {}", self.upstream.sanitize(&text));
                    // A line that is cut short may run into the reply to another principal.
                    let is_private = via_request.is_some() || !self.pending.lock().is_shared();
                    let why = if is_private { why } else { "its reply is not valid JSON-RPC".into() };
                    if self.is_child() { self.fail_soon(id, why) } else { self.fail(id, why) }
                }
            }
        }
        !is_noise
    }

    fn fail_soon(&self, id: u64, reason: String) {
        let link = self.this.clone();
        spawn_background(async move {
            tokio::time::sleep(BROKEN_REPLY_DELAY).await;
            link.upgrade().inspect(|link| link.deliver(Some(id), Incoming::Lost(reason), 0));
        });
    }

    fn deliver(&self, id: Option<u64>, last_message: Incoming, size: usize) {
        self.messages_received.fetch_add(1, Ordering::Relaxed);
        if !id.is_some_and(|id| self.pending.lock().finish(id, last_message)) {
            self.upstream.pacer.charge(1, size);
        }
    }

    fn log_noise(&self, text: &[u8]) {
        let Upstream { name, pacer, .. } = &*self.upstream;
        let left_out = match pacer.may_log() {
            None => return,
            Some(0) => String::new(),
            Some(count) => format!(" (after {count} lines that were not logged)"),
        };
        log::info!("server {name} printed something that is not MCP{left_out}: {}", self.upstream.sanitize(text));
    }

    fn route(&self, message: Message, size: usize, via_request: Option<u64>) {
        self.messages_received.fetch_add(1, Ordering::Relaxed);
        *self.last_received.lock() = Some(Instant::now());
        match message {
            // A server that could not read a request cannot give its id. With one call in flight, that is plain.
            Message::Response { id, answer: Err(error) } if id.get() == "null" && via_request.is_none() => {
                let is_about_call = !self.has_just_notified.swap(false, Ordering::Relaxed)
                    || [code::PARSE_ERROR, code::INVALID_REQUEST].contains(&error.code);
                let why = format!("it reported: {}", self.upstream.sanitize(error.to_string().as_bytes()));
                let call =
                    self.pending.lock().only_call().filter(|_| is_about_call && error.code != code::METHOD_NOT_FOUND);
                self.deliver(call, Incoming::Lost(why), size);
            }
            Message::Response { id, answer } => {
                self.has_just_notified.store(false, Ordering::Relaxed);
                let answer = Incoming::Answer(answer.map(RawValue::to_owned), Backlog::of(size));
                self.deliver(json::own_id(id).or(via_request), answer, size);
            }
            Message::Request { id, method, params } => {
                self.upstream.pacer.charge(REQUEST_UNITS, size);
                if let Some(answer) = self.relay_request(id, &method, Object::open_or_empty(params), via_request) {
                    self.tell(encode::response(id, answer.as_deref()));
                }
            }
            Message::Notification { method, params } => {
                self.upstream.pacer.charge(1, size);
                self.handle_notification(&method, &Object::open_or_empty(params), via_request)
            }
        }
    }

    /// Forwards a server's request to the call that it belongs to and returns `None`, or returns the answer to send.
    fn relay_request(
        &self,
        id: &RawValue,
        method: &str,
        mut params: Object,
        via_request: Option<u64>,
    ) -> Option<Result<Raw, RpcError>> {
        if method == "ping" {
            return Some(Ok(Object::new().to_raw()));
        }
        let task = related_task(&params);
        translate::set_meta(&mut params, |entries| entries.retain(|key| !meta::is_per_hop(key)));
        let refuse =
            |code, why: &str| Some(Err(RpcError::new(code, format!("Sentinel did not relay {method:.100}: {why}"))));
        let pending = self.pending.lock();
        let owner = pending.owner(via_request, task.as_deref()).and_then(|slot| Some((slot, slot.caller.as_ref()?)));
        let can_answer =
            |caller: &Caller| caller.client.as_ref().is_some_and(|client| client.abilities.can_answer(method, &params));
        // Roots belong to the client and not to a call, and a server may ask for them while a call is ending.
        if (owner.is_none() || method == "roots/list")
            && !pending.is_shared()
            && let Some(sole) = &self.upstream.sole_client
            && sole.relay(self, id, method, &params).is_some()
        {
            return None;
        }
        let Some((slot, caller)) = owner else {
            return refuse(code::NOT_CARRIED_OUT, "it cannot be tied to one caller");
        };
        if !can_answer(caller) {
            return refuse(code::METHOD_NOT_FOUND, "the caller does not support it");
        }
        let request = Object::new().with("method", method).with("params", &params).to_raw();
        // The last slot in the inbox is reserved for the answer.
        if slot.inbox.free_places() <= 1
            || slot.inbox.try_send(Incoming::ServerRequest { id: id.to_owned(), request }).is_err()
        {
            return refuse(code::NOT_CARRIED_OUT, "too many requests of this call are unanswered");
        }
        None
    }

    fn handle_notification(&self, method: &str, params: &Object, via_request: Option<u64>) {
        let event = match method.strip_prefix("notifications/").unwrap_or_default() {
            "tools/list_changed" => Some(ServerEvent::ListChanged(Kind::Tool)),
            "prompts/list_changed" => Some(ServerEvent::ListChanged(Kind::Prompt)),
            "resources/list_changed" => Some(ServerEvent::ListChanged(Kind::Resource)),
            "resources/updated" => params
                .string("uri")
                .filter(|uri| uri.len() <= MAX_EVENT_BYTES)
                .map(|uri| ServerEvent::ResourceUpdated { uri: uri.into_owned(), only_for: None }),
            "message" => self.relay_log(params, via_request),
            "progress" => return self.relay_progress(params),
            "subscriptions/acknowledged" => {
                let id = via_request.or_else(|| json::own_id(params.child("_meta").get(meta::SUBSCRIPTION_ID)?));
                id.and_then(|id| self.pending.lock().get(id)?.inbox.try_send(Incoming::Subscribed).ok());
                None
            }
            "cancelled" if self.era() == Era::Modern => {
                params
                    .get("requestId")
                    .and_then(json::own_id)
                    .inspect(|id| self.fail(*id, "the server ended the request".into()));
                None
            }
            _ => None,
        };
        // Events during the handshake are dropped, because the first listing includes those changes.
        if let Some(event) = event.filter(|_| self.handshake_result.get().is_some()) {
            self.upstream.emit(event);
        }
    }

    fn relay_progress(&self, params: &Object) {
        let token = params.get(meta::PROGRESS_TOKEN).and_then(json::own_id);
        let caller = token.and_then(|token| self.pending.lock().by_progress_token(token)?.caller.clone());
        if let Some(observer) = caller.and_then(|caller| caller.observer) {
            observer(Report::Progress(params.to_raw()));
        }
    }

    fn relay_log(&self, params: &Object, via_request: Option<u64>) -> Option<ServerEvent> {
        let pending = self.pending.lock();
        let task = related_task(params);
        // A server may log about a call long after it has ended, so the call in flight proves nothing on a shared link.
        let is_attributable = via_request.is_some() || task.is_some() || !pending.is_shared();
        let caller = pending
            .owner(via_request, task.as_deref())
            .filter(|_| is_attributable)
            .and_then(|slot| slot.caller.clone());
        let principal = pending.sole_principal().cloned();
        drop(pending);
        match (caller, principal) {
            (Some(caller), _) => caller.observer.iter().for_each(|observer| observer(Report::Log(params.to_raw()))),
            (None, Some(principal)) => {
                let log = Some(params.to_raw()).filter(|log| log.get().len() <= MAX_EVENT_BYTES)?;
                return Some(ServerEvent::Log(principal, log));
            }
            (None, None) => {
                log::debug!(
                    "server {}: {}",
                    self.upstream.name,
                    self.upstream.sanitize(params.to_raw().get().as_bytes())
                )
            }
        }
        None
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.closed.cancel();
        if let Transport::Http(post) = &self.transport {
            post.end_session(self.revision());
        }
    }
}

fn related_task(params: &Object) -> Option<String> {
    params.child("_meta").child(meta::RELATED_TASK).read("taskId")
}
