//! `sentinel mcp --url`: forwards a stdio client's messages to a running Sentinel's `/mcp`, and the replies back.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use sentinel_actors::json::{Object, Raw, RawValue};
use sentinel_actors::mcp::framing::{self, Events};
use sentinel_actors::mcp::headers::{self, MirroredArgument};
use sentinel_actors::mcp::{MAX_MESSAGE_SIZE, Message, RpcError, code};
use sentinel_actors::net::{self, Endpoint, Method, NetError, Response};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Streams, refuse};
use crate::mcp::{self, Outbound, Outbox};

/// This is generous because the server applies its own limit, which may have been raised.
const MAX_MESSAGE_BYTES: usize = 16 * MAX_MESSAGE_SIZE;
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

struct Bridge {
    endpoint: Endpoint,
    outbox: Outbox,
    session: RefCell<Option<String>>,
    /// For each tool, the arguments that must be repeated as headers. They are read from forwarded tool lists.
    mirrored_arguments: RefCell<HashMap<String, Vec<MirroredArgument>>>,
    /// The modern requests in flight. Each is cancelled by closing its connection.
    modern_requests: RefCell<HashMap<String, CancellationToken>>,
    /// Cancelled at shutdown, to end the streams that would otherwise stay open forever.
    closing: CancellationToken,
}

pub async fn run(mut endpoint: Endpoint, stop: impl Future<Output = ()>) {
    let _ = endpoint.set_header("accept", headers::ACCEPT_BOTH);
    let (mut streams, requests) = (Streams::open(MAX_MESSAGE_BYTES), TaskTracker::new());
    let bridge = Rc::new(Bridge {
        endpoint,
        outbox: streams.outbox.clone(),
        session: RefCell::default(),
        mirrored_arguments: RefCell::default(),
        modern_requests: RefCell::default(),
        closing: CancellationToken::new(),
    });
    let forwarding = async {
        while let Some(line) = streams.next_line().await {
            bridge.handle_line(line, &requests).await;
        }
        bridge.closing.cancel();
        requests.close();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, requests.wait()).await;
    };
    tokio::select! {
        () = forwarding => {}
        () = stop => bridge.closing.cancel(),
    }
    if bridge.session.borrow().is_some() {
        let _ =
            tokio::time::timeout(RECONNECT_DELAY, bridge.session_endpoint().send(Method::DELETE, Bytes::new())).await;
    }
    drop(bridge);
    streams.flush().await;
}

impl Bridge {
    fn session_endpoint(&self) -> Endpoint {
        let mut endpoint = self.endpoint.clone();
        self.session.borrow().iter().for_each(|id| drop(endpoint.set_header(headers::SESSION_ID, id)));
        endpoint
    }

    /// Forwards one line from the client. Requests are sent concurrently. Notifications and responses are sent in
    /// order, and so is `initialize`, because later messages depend on it.
    async fn handle_line(self: &Rc<Self>, line: Bytes, requests: &TaskTracker) {
        let this = self.clone();
        match Message::parse(&line) {
            Ok(Message::Request { id, method, params }) if mcp::is_modern(params) => {
                let cancel = if method == "subscriptions/listen" {
                    self.closing.child_token()
                } else {
                    CancellationToken::new()
                };
                self.modern_requests.borrow_mut().insert(id.get().into(), cancel.clone());
                let (endpoint, id, line) =
                    (self.endpoint_with_headers(&method, &Object::open_or_empty(params)), id.to_owned(), line.clone());
                requests.spawn_local(async move {
                    cancel.run_until_cancelled(this.post(endpoint, line, Some(id.clone()))).await;
                    this.modern_requests.borrow_mut().remove(id.get());
                });
            }
            Ok(Message::Request { id, method, .. }) if method == "initialize" => {
                self.post(self.endpoint.clone(), line.clone(), Some(id.to_owned())).await;
            }
            Ok(Message::Notification { method, params }) => {
                let cancelled = Object::open_or_empty(params)
                    .get("requestId")
                    .and_then(|id| self.modern_requests.borrow_mut().remove(id.get()));
                cancelled.inspect(|request| request.cancel());
                if self.session.borrow().is_some() {
                    self.post(self.session_endpoint(), line.clone(), None).await;
                }
                if method == "notifications/initialized" {
                    requests.spawn_local(
                        self.closing.clone().run_until_cancelled_owned(async move { this.listen().await }),
                    );
                }
            }
            Ok(Message::Response { .. }) => self.post(self.session_endpoint(), line.clone(), None).await,
            // Legacy requests, batches and malformed lines are forwarded unchanged. The server validates them.
            other => {
                let id = if let Ok(Message::Request { id, .. }) = other { id } else { RawValue::NULL }.to_owned();
                let line = line.clone();
                requests.spawn_local(async move { this.post(this.session_endpoint(), line, Some(id)).await });
            }
        }
    }

    fn endpoint_with_headers(&self, method: &str, params: &Object) -> Endpoint {
        let name = headers::name_member(method).and_then(|member| params.read::<String>(member));
        let mut mirrored = vec![(headers::METHOD.to_owned(), method.to_owned())];
        mirrored.extend(mcp::stated_version(params).map(|version| (headers::PROTOCOL_VERSION.into(), version)));
        if let Some((mirrored_arguments, arguments)) = name
            .as_ref()
            .and_then(|name| self.mirrored_arguments.borrow().get(name).cloned())
            .zip(params.get("arguments"))
        {
            mirrored.extend(
                mirrored_arguments
                    .into_iter()
                    .filter_map(|argument| Some((argument.header.clone(), argument.value(arguments)?))),
            );
        }
        mirrored.extend(name.map(|name| (headers::NAME.into(), name)));
        let mut endpoint = self.endpoint.clone();
        mirrored.iter().for_each(|(header, value)| drop(endpoint.set_header(header, &headers::encode(value))));
        endpoint
    }

    /// Posts a message and forwards the response. If a request's answer is lost, the client gets an error. The request
    /// is never resent.
    async fn post(&self, endpoint: Endpoint, message: Bytes, id: Option<Raw>) {
        let posted = async {
            let response = endpoint.send(Method::POST, message).await?;
            if let Some(session) = response.headers().get(headers::SESSION_ID).and_then(|session| session.to_str().ok())
            {
                self.session.replace(Some(session.into()));
            }
            self.forward_response(response, id.as_deref()).await
        };
        if let Err(error) = posted.await {
            let caveat =
                if matches!(error, NetError::Connect(_)) { "" } else { "; the request may have been carried out" };
            let why = format!("No answer from Sentinel at {}: {error}{caveat}", self.endpoint.shown());
            log::warn!("{why}");
            if let Some(id) = id {
                refuse(&self.outbox, &id, &RpcError::new(code::NOT_CARRIED_OUT, why)).await;
            }
        }
    }

    async fn forward_response(&self, response: Response, id: Option<&RawValue>) -> Result<(), NetError> {
        if net::is_event_stream(&response) {
            let (mut body, mut events) = (response.into_body(), Events::new(MAX_MESSAGE_BYTES));
            while let Some(chunk) = body.chunk().await? {
                events.push(&chunk);
                while let Some(event) = events.pop() {
                    self.deliver(event.map_err(|oversized| NetError::TooLarge(oversized.limit))?.data.into()).await;
                }
            }
            return Ok(());
        }
        let (status, body) = (response.status(), net::read_body(response, MAX_MESSAGE_BYTES).await?);
        match (Message::parse(&body), id) {
            // An error sent before the server read the body, such as for a wrong key, has no id. The request's id is
            // added here.
            (Ok(Message::Response { answer: Err(mut error), .. }), Some(id)) => {
                if status.as_u16() == 401 {
                    error.message += ". `sentinel mcp` sends the key that is in SENTINEL_KEY";
                }
                refuse(&self.outbox, id, &error).await
            }
            (_, Some(_)) if !status.is_success() => return Err(NetError::Broken(format!("it answered HTTP {status}"))),
            (_, Some(_)) if !body.is_empty() => self.deliver(body).await,
            _ => {}
        }
        Ok(())
    }

    async fn deliver(&self, mut message: Vec<u8>) {
        let parsed = Message::parse(&message);
        if matches!(parsed, Ok(Message::Notification { .. })) && !self.outbox.has_room_for_notification(message.len()) {
            return;
        }
        if let Ok(Message::Response { answer: Ok(result), .. }) = parsed {
            let tools = Object::open_or_empty(Some(result)).read::<Vec<Raw>>("tools").unwrap_or_default();
            let mirrored_arguments = tools.iter().filter_map(|tool| {
                Some((Object::open(tool)?.read("name")?, MirroredArgument::from_definition(tool).ok()?))
            });
            self.mirrored_arguments.borrow_mut().extend(mirrored_arguments);
        }
        framing::flatten(&mut message);
        let _ = self.outbox.send(Outbound::Interim(message)).await;
    }

    /// Keeps the session's event stream open, and reconnects if the server restarts.
    async fn listen(&self) {
        loop {
            if let Ok(response) = self.session_endpoint().send(Method::GET, Bytes::new()).await {
                let _ = self.forward_response(response, None).await;
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }
}
