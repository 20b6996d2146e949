//! `sentinel mcp --url`: a stdio client's messages, carried to a running Sentinel's `/mcp` and back.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use sentinel_actors::json::{Object, Raw, RawValue};
use sentinel_actors::mcp::framing::{self, Events};
use sentinel_actors::mcp::headers::{self, Mirrored};
use sentinel_actors::mcp::{MAX_MESSAGE_SIZE, Message, RpcError, code};
use sentinel_actors::net::{self, Endpoint, Method, NetError, Response};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Streams, refuse};
use crate::mcp::{self, Outbound, Outbox};

/// The server applies its own limit, which may have been raised.
const LIMIT: usize = 16 * MAX_MESSAGE_SIZE;
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const LAST_REQUESTS: Duration = Duration::from_secs(10);

struct Bridge {
    endpoint: Endpoint,
    outbox: Outbox,
    session: RefCell<Option<String>>,
    /// The arguments that each tool wants repeated as headers, learned from the lists that pass by.
    marks: RefCell<HashMap<String, Vec<Mirrored>>>,
    /// The modern requests in flight, which are cancelled by hanging up.
    modern: RefCell<HashMap<String, CancellationToken>>,
    /// Ends the streams that would otherwise last for ever.
    closing: CancellationToken,
}

pub async fn run(mut endpoint: Endpoint, stop: impl Future<Output = ()>) {
    let _ = endpoint.set_header("accept", headers::ACCEPT_BOTH);
    let (mut streams, requests) = (Streams::open(LIMIT), TaskTracker::new());
    let bridge = Rc::new(Bridge {
        endpoint,
        outbox: streams.outbox.clone(),
        session: RefCell::default(),
        marks: RefCell::default(),
        modern: RefCell::default(),
        closing: CancellationToken::new(),
    });
    let carrying = async {
        while let Some(line) = streams.next_line().await {
            bridge.take(line, &requests).await;
        }
        bridge.closing.cancel();
        requests.close();
        let _ = tokio::time::timeout(LAST_REQUESTS, requests.wait()).await;
    };
    tokio::select! {
        () = carrying => {}
        () = stop => bridge.closing.cancel(),
    }
    if bridge.session.borrow().is_some() {
        let _ = tokio::time::timeout(RECONNECT_DELAY, bridge.in_session().send(Method::DELETE, Bytes::new())).await;
    }
    drop(bridge);
    streams.flush().await;
}

impl Bridge {
    fn in_session(&self) -> Endpoint {
        let mut endpoint = self.endpoint.clone();
        self.session.borrow().iter().for_each(|id| drop(endpoint.set_header(headers::SESSION_ID, id)));
        endpoint
    }

    /// Requests go side by side. Anything else goes in order, as does the handshake that the rest depends on.
    async fn take(self: &Rc<Self>, line: Bytes, requests: &TaskTracker) {
        let this = self.clone();
        match Message::parse(&line) {
            Ok(Message::Request { id, method, params }) if mcp::is_modern(params) => {
                let cancel = if method == "subscriptions/listen" {
                    self.closing.child_token()
                } else {
                    CancellationToken::new()
                };
                self.modern.borrow_mut().insert(id.get().into(), cancel.clone());
                let (endpoint, id, line) =
                    (self.mirroring(&method, &Object::open_or_empty(params)), id.to_owned(), line.clone());
                requests.spawn_local(async move {
                    cancel.run_until_cancelled(this.carry(endpoint, line, Some(id.clone()))).await;
                    this.modern.borrow_mut().remove(id.get());
                });
            }
            Ok(Message::Request { id, method, .. }) if method == "initialize" => {
                self.carry(self.endpoint.clone(), line.clone(), Some(id.to_owned())).await;
            }
            Ok(Message::Notification { method, params }) => {
                let cancelled = Object::open_or_empty(params)
                    .get("requestId")
                    .and_then(|id| self.modern.borrow_mut().remove(id.get()));
                cancelled.inspect(|request| request.cancel());
                if self.session.borrow().is_some() {
                    self.carry(self.in_session(), line.clone(), None).await;
                }
                if method == "notifications/initialized" {
                    requests.spawn_local(
                        self.closing.clone().run_until_cancelled_owned(async move { this.listen().await }),
                    );
                }
            }
            Ok(Message::Response { .. }) => self.carry(self.in_session(), line.clone(), None).await,
            // The server judges batches and malformed lines.
            other => {
                let id = if let Ok(Message::Request { id, .. }) = other { id } else { RawValue::NULL }.to_owned();
                let line = line.clone();
                requests.spawn_local(async move { this.carry(this.in_session(), line, Some(id)).await });
            }
        }
    }

    fn mirroring(&self, method: &str, params: &Object) -> Endpoint {
        let name = headers::name_member(method).and_then(|member| params.read::<String>(member));
        let mut mirrored = vec![(headers::METHOD.to_owned(), method.to_owned())];
        mirrored.extend(mcp::stated_version(params).map(|version| (headers::PROTOCOL_VERSION.into(), version)));
        if let Some((marks, arguments)) =
            name.as_ref().and_then(|name| self.marks.borrow().get(name).cloned()).zip(params.get("arguments"))
        {
            mirrored.extend(marks.into_iter().filter_map(|mark| Some((mark.header.clone(), mark.value(arguments)?))));
        }
        mirrored.extend(name.map(|name| (headers::NAME.into(), name)));
        let mut endpoint = self.endpoint.clone();
        mirrored.iter().for_each(|(header, value)| drop(endpoint.set_header(header, &headers::encode(value))));
        endpoint
    }

    /// Posts a message and passes on what comes back. A request whose answer is lost is told so, and never sent again.
    async fn carry(&self, endpoint: Endpoint, message: Bytes, id: Option<Raw>) {
        let carried = async {
            let response = endpoint.send(Method::POST, message).await?;
            if let Some(session) = response.headers().get(headers::SESSION_ID).and_then(|session| session.to_str().ok())
            {
                self.session.replace(Some(session.into()));
            }
            self.pass_on(response, id.as_deref()).await
        };
        if let Err(error) = carried.await {
            let doubt =
                if matches!(error, NetError::Connect(_)) { "" } else { "; the request may have been carried out" };
            let why = format!("No answer from Sentinel at {}: {error}{doubt}", self.endpoint.shown());
            log::warn!("{why}");
            if let Some(id) = id {
                refuse(&self.outbox, &id, &RpcError::new(code::NOT_CARRIED_OUT, why)).await;
            }
        }
    }

    async fn pass_on(&self, response: Response, id: Option<&RawValue>) -> Result<(), NetError> {
        if net::is_event_stream(&response) {
            let (mut body, mut events) = (response.into_body(), Events::new(LIMIT));
            while let Some(chunk) = body.chunk().await? {
                events.push(&chunk);
                while let Some(event) = events.pop() {
                    self.deliver(event.map_err(|oversized| NetError::TooLarge(oversized.limit))?.data.into()).await;
                }
            }
            return Ok(());
        }
        let (status, body) = (response.status(), net::read_body(response, LIMIT).await?);
        match (Message::parse(&body), id) {
            // A refusal made before the body was read, such as of a wrong key, has no id yet.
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
        if let Ok(Message::Response { answer: Ok(result), .. }) = Message::parse(&message) {
            let tools = Object::open_or_empty(Some(result)).read::<Vec<Raw>>("tools").unwrap_or_default();
            let marks =
                tools.iter().filter_map(|tool| Some((Object::open(tool)?.read("name")?, Mirrored::all_in(tool).ok()?)));
            self.marks.borrow_mut().extend(marks);
        }
        framing::flatten(&mut message);
        let _ = self.outbox.send(Outbound::Interim(message)).await;
    }

    /// Keeps the session's own stream open, through restarts of the server.
    async fn listen(&self) {
        loop {
            if let Ok(response) = self.in_session().send(Method::GET, Bytes::new()).await {
                let _ = self.pass_on(response, None).await;
            }
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }
}
