//! One request to a server, from sending to response. Dropping an unanswered [`Exchange`] cancels the request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::error::UpstreamError;
use super::http::request::ReplyStream;
use super::link::{Link, Transport};
use super::pending::{Caller, Incoming, PendingRequest};
use crate::protocol::json::{Object, Raw};
use crate::protocol::mcp::content::ResultView;
use crate::protocol::mcp::{self, Abilities, Answer, Client, Era, Revision, encode, headers, meta, translate};
use crate::telemetry::{Span, names};
use crate::types::tool::Failure;
use crate::util::queue;

const MAX_UNANSWERED_QUESTIONS: usize = 32;

pub(super) struct Outgoing<'a> {
    pub method: &'a str,
    pub params: Object<'a>,
    pub caller: Option<Caller>,
    /// The `Mcp-Param-*` headers of a modern request.
    pub mirrored_headers: Vec<(String, String)>,
    pub task: Option<(String, u64)>,
}

impl<'a> Outgoing<'a> {
    pub fn new(method: &'a str, params: Object<'a>) -> Self {
        Self { method, params, caller: None, mirrored_headers: Vec::new(), task: None }
    }

    pub fn by(self, caller: &Caller) -> Self {
        Self { caller: Some(caller.clone()), ..self }
    }
}

pub(super) enum Received {
    Answer(Answer),
    ServerRequest { id: Raw, request: Raw },
    Subscribed,
}

pub(super) struct Exchange {
    pub link: Arc<Link>,
    pub id: u64,
    inbox: queue::Receiver<Incoming>,
    stream: Option<ReplyStream>,
    /// Whether dropping the unanswered request sends `notifications/cancelled`.
    cancel_by_message: bool,
    span: Span,
}

impl Link {
    /// Finds out whether a session has expired, with a request that is safe to lose. A call would not be.
    pub async fn refuses_ping(self: &Arc<Self>) -> bool {
        let answer = self.ask(Outgoing::new("ping", Object::new()), Duration::from_secs(5)).await;
        match answer {
            Ok(answer) => answer.is_err_and(|error| error.code != mcp::code::METHOD_NOT_FOUND),
            Err(error) => error.may_be_about_session(),
        }
    }

    pub fn start(self: &Arc<Self>, outgoing: Outgoing<'_>) -> impl Future<Output = Result<Exchange, UpstreamError>> {
        self.start_in(self.revision(), outgoing)
    }

    /// Sends a request in `revision`, which is `None` for `initialize` because none has been negotiated yet.
    pub async fn start_in(
        self: &Arc<Self>,
        revision: Option<Revision>,
        outgoing: Outgoing<'_>,
    ) -> Result<Exchange, UpstreamError> {
        let Outgoing { method, mut params, caller, mut mirrored_headers, task } = outgoing;
        let (id, is_modern) = (self.next_request_id(), revision.is_some_and(|revision| revision.era() == Era::Modern));
        let wants_progress = task.is_none() && caller.as_ref().is_some_and(|caller| caller.wants_progress);
        let span = Span::upstream_request(method, id, &params, revision, &self.upstream.name, self.endpoint());
        // This stands unless an answer comes.
        span.set_error(Some("no_answer"), false);
        let trace = span.context();
        if is_modern || wants_progress || !trace.is_empty() {
            translate::set_meta(&mut params, |entries| {
                if !trace.is_empty() {
                    entries.take(names::TRACESTATE);
                    trace.iter().for_each(|(name, value)| entries.set(name.clone(), value));
                }
                if wants_progress {
                    entries.set(meta::PROGRESS_TOKEN, &id);
                }
                if is_modern {
                    add_client_meta(entries, caller.as_ref(), self.upstream.client());
                }
            });
        }
        if is_modern {
            mirrored_headers.push((headers::METHOD.into(), method.into()));
            mirrored_headers.extend(
                headers::name_member(method)
                    .and_then(|member| Some((headers::NAME.into(), params.string(member)?.into_owned()))),
            );
        }
        mirrored_headers.extend(trace);
        let message = encode::request(&id, method, &params);
        let not_sent = |why: String| UpstreamError::Failed(Failure::NotSent(why));
        let principal = caller.as_ref().map(|caller| caller.principal.clone());
        let (sender, inbox) = queue::bounded(MAX_UNANSWERED_QUESTIONS);
        self.pending
            .lock()
            .insert(id, PendingRequest { inbox: sender, caller, task, sent_at: Instant::now() })
            .map_err(UpstreamError::Stale)?;
        // Modern HTTP cancels by closing the connection, and a handshake cannot be cancelled at all.
        let cancel_by_message =
            self.handshake_result.get().is_some() && !(is_modern && matches!(self.transport, Transport::Http(_)));
        let mut exchange = Exchange { link: self.clone(), id, inbox, stream: None, cancel_by_message, span };
        let sent = match &self.transport {
            Transport::Pipe(outbox) => outbox.send(principal.as_deref(), message).map(|()| None).map_err(not_sent),
            Transport::Http(post) => post.request(self, id, revision, &mirrored_headers, message).await,
        };
        exchange.stream = sent.inspect_err(|error| {
            if !matches!(error, UpstreamError::Failed(Failure::Lost(_))) {
                self.fail(id, String::new());
            }
        })?;
        Ok(exchange)
    }

    /// Sends one of Sentinel's own requests, and waits up to `timeout` for the answer.
    pub async fn ask(self: &Arc<Self>, outgoing: Outgoing<'_>, timeout: Duration) -> Result<Answer, UpstreamError> {
        let method = outgoing.method;
        let asked = tokio::time::timeout(timeout, async { self.start(outgoing).await?.answer().await });
        let timed_out =
            || Failure::Lost(format!("it did not answer {method} within {}", humantime::format_duration(timeout)));
        asked.await.unwrap_or_else(|_| Err(UpstreamError::Failed(timed_out())))
    }
}

/// Adds the `_meta` entries that describe the client. The modern era sends them in place of a handshake.
fn add_client_meta(entries: &mut Object, caller: Option<&Caller>, sole_client: Option<Arc<Client>>) {
    entries.set(meta::PROTOCOL_VERSION, &Revision::MODERN);
    let client = caller.map_or(sole_client.as_deref(), |caller| caller.client.as_deref());
    match client {
        Some(client) if client.revision.era() == Era::Modern => {
            entries.set(meta::CLIENT_CAPABILITIES, &client.capabilities)
        }
        // Declare the tasks extension, because Sentinel waits for tasks on behalf of callers that cannot use them.
        _ => {
            let unknown = || if caller.is_some() { Object::new() } else { Abilities::ALL.to_capabilities() };
            let capabilities = client.map_or_else(unknown, Client::relayed_capabilities);
            let extensions = capabilities.child("extensions").with(meta::TASKS_EXTENSION, &Object::new()).to_raw();
            entries.set(meta::CLIENT_CAPABILITIES, &capabilities.with("extensions", &extensions));
        }
    }
    match client.and_then(|client| client.info.as_ref()) {
        Some(info) => entries.set(meta::CLIENT_INFO, info),
        None => entries.set(meta::CLIENT_INFO, &mcp::implementation()),
    }
    if let Some(level) = client.and_then(|client| client.log_level) {
        entries.set(meta::LOG_LEVEL, &level);
    }
}

impl Exchange {
    pub async fn next(&mut self) -> Result<Received, UpstreamError> {
        let incoming = loop {
            let Some(stream) = &mut self.stream else { break self.inbox.recv().await };
            tokio::select! {
                biased;
                incoming = self.inbox.recv() => break incoming,
                read = stream.read_next(&self.link, self.id) => if let Err(why) = read {
                    self.stream = None;
                    // This does nothing if the answer was in the stream's last bytes.
                    self.link.fail(self.id, why);
                }
            }
        };
        match incoming.unwrap_or_else(|| Incoming::Lost("the connection closed".into())) {
            Incoming::Answer(answer, _backlog) => {
                self.stream.take().into_iter().for_each(ReplyStream::finish);
                self.end_span(&answer);
                Ok(Received::Answer(answer))
            }
            Incoming::ServerRequest { id, request } => Ok(Received::ServerRequest { id, request }),
            Incoming::Subscribed => Ok(Received::Subscribed),
            Incoming::Lost(why) => Err(UpstreamError::Failed(Failure::Lost(why))),
        }
    }

    fn end_span(&mut self, answer: &Answer) {
        let span = std::mem::take(&mut self.span);
        match answer {
            _ if !span.is_on() => {}
            Ok(result) => span.set_error(ResultView::of(result).is_error().then_some(names::TOOL_ERROR), false),
            Err(error) => span.set_error_code(error.code),
        }
    }

    /// Waits for the answer and ignores other messages. Use it when there is no caller to forward questions to.
    pub async fn answer(&mut self) -> Result<Answer, UpstreamError> {
        loop {
            if let Received::Answer(answer) = self.next().await? {
                return Ok(answer);
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let was_open = self.link.pending.lock().abandon(self.id);
        if was_open && self.cancel_by_message {
            self.link.tell(encode::notification("notifications/cancelled", &Object::new().with("requestId", &self.id)));
        }
    }
}
