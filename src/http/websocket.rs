//! GraphQL over a WebSocket, in the `graphql-transport-ws` protocol.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::time::Duration;

use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, web};
use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, CloseReason};
use sentinel_actors::Principal;
use sentinel_actors::internal::bulk;
use sentinel_actors::json::{self, Object, Raw};
use sentinel_actors::mcp::MAX_ID_BYTES;
use sentinel_schema::{Context, Request, subscribe};
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

use super::credentials::{Credentials, bearer};
use super::socket::{MAX_MESSAGE_BYTES, Socket};
use super::{State, guard};

const PROTOCOL: &str = "graphql-transport-ws";
const INIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a connection is pinged, and its key checked again.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const MAX_OPERATIONS: usize = 64;
/// About what an operation holds besides its own text.
const OPERATION_BYTES: usize = 4096;

#[derive(Deserialize)]
struct Message {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    payload: Option<Raw>,
}

type Closing = (u16, String);

pub async fn upgrade(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    let refuse = |mut response: actix_web::HttpResponseBuilder, why: String| {
        response.json(serde_json::json!({"errors": [{"message": why}]}))
    };
    if let Err(
        refusal @ (guard::Refusal::ForeignOrigin
        | guard::Refusal::WrongKey
        | guard::Refusal::ExpiredKey
        | guard::Refusal::Token(_)
        | guard::Refusal::OverQuota(_)),
    ) = guard::identify(&state, &request).await
    {
        return refuse(refusal.response(), refusal.message());
    }
    if !guard::text(&request, header::SEC_WEBSOCKET_PROTOCOL)
        .is_some_and(|offered| offered.split(',').any(|name| name.trim() == PROTOCOL))
    {
        return refuse(HttpResponse::BadRequest(), format!("The WebSocket must offer the subprotocol {PROTOCOL}"));
    }
    let (mut response, socket, messages) = match Socket::accept(&request, payload).await {
        Ok(upgraded) => upgraded,
        Err(error) => return error.error_response(),
    };
    response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(PROTOCOL));
    actix_web::rt::spawn(async move {
        let connection = Connection {
            state,
            request,
            socket: socket.clone(),
            key: None,
            principal: OnceCell::new(),
            operations: HashMap::new(),
        };
        let (code, why) = connection.run(messages).await;
        // The reason in a close frame is limited to 123 bytes.
        let description = Some(why[..why.floor_char_boundary(120)].to_owned());
        let _ = socket.session.close(Some(CloseReason { code: CloseCode::from(code), description })).await;
    });
    response
}

struct Connection {
    state: web::Data<State>,
    request: HttpRequest,
    socket: Socket,
    /// `Some` after `connection_init`. The inner value is the key from that message, if it had one.
    key: Option<Option<String>>,
    principal: OnceCell<Principal>,
    operations: HashMap<String, AbortOnDropHandle<()>>,
}

impl Connection {
    async fn run(mut self, mut messages: AggregatedMessageStream) -> Closing {
        let runtime = self.state.node.runtime.clone();
        let mut keep_alive = tokio::time::interval_at(tokio::time::Instant::now() + INIT_TIMEOUT, KEEP_ALIVE);
        loop {
            let handled = tokio::select! {
                () = runtime.config().wait_until(|| self.key.is_some() && self.context().is_err()) => self.context().map(drop),
                () = guard::expired(&self.state, self.current_key()) => Err((4403, "The token has expired".into())),
                () = runtime.node().stopping().cancelled() => Err((1001, "Sentinel is shutting down".into())),
                _ = keep_alive.tick() => self.keep_alive().await,
                message = messages.recv() => match message.inspect(|_| self.socket.received_message()) {
                    Some(Ok(AggregatedMessage::Text(text))) => self.receive(&json::mend_str(&text)).await,
                    Some(Ok(AggregatedMessage::Ping(bytes))) => self.socket.session.pong(&bytes).await.map_err(|_| (1000, String::new())),
                    Some(Ok(AggregatedMessage::Pong(_))) => Ok(()),
                    Some(Ok(AggregatedMessage::Binary(_)) | Err(_)) => Err((4400, format!("Messages are JSON text of at most {MAX_MESSAGE_BYTES} bytes"))),
                    Some(Ok(AggregatedMessage::Close(_))) | None => Err((1000, String::new())),
                },
            };
            if let Err(closing) = handled {
                return closing;
            }
        }
    }

    async fn keep_alive(&mut self) -> Result<(), Closing> {
        self.key.as_ref().ok_or((4408, "Connection initialisation timeout".to_owned()))?;
        // A console key expires without any change of the config.
        self.context()?;
        self.socket.session.ping(b"").await.map_err(|_| (1000, String::new()))
    }

    fn current_key(&self) -> Option<&str> {
        self.key.as_ref()?.as_deref().or(bearer(self.request.headers()))
    }

    fn credentials(&self) -> Credentials {
        Credentials { key: self.current_key().map(Into::into), ..Credentials::of(&self.request) }
    }

    /// Identifies the caller again on every use, so that a key removed from the config stops working on open
    /// connections too.
    fn context(&self) -> Result<Context, Closing> {
        let caller = match self.key {
            Some(_) => guard::identify_now(&self.state, &self.credentials(), self.request.conn_data()),
            None => return Err((4401, "Unauthorized".to_owned())),
        };
        let caller = caller.map_err(|refusal| (4403, refusal.message()))?;
        // Subscriptions that are running would go on with the old role.
        if *self.principal.get_or_init(|| caller.principal.clone()) != caller.principal {
            return Err((4403, "The key's name or role has changed; connect again".into()));
        }
        Ok(Context::new(self.state.node.runtime.clone(), caller))
    }

    async fn receive(&mut self, text: &str) -> Result<(), Closing> {
        let malformed = || (4400, format!("Not a message of {PROTOCOL}"));
        let Message { kind, id, payload } =
            json::check(text.as_bytes()).ok().and_then(|()| serde_json::from_str(text).ok()).ok_or_else(malformed)?;
        match (&*kind, id) {
            (_, Some(id)) if id.len() > MAX_ID_BYTES => {
                return Err((4400, format!("An id is longer than the limit of {MAX_ID_BYTES} bytes")));
            }
            ("connection_init", _) if self.key.is_some() => {
                return Err((4429, "Too many initialisation requests".into()));
            }
            ("connection_init", _) => {
                // A browser cannot set a WebSocket's headers, so the key may be sent in this payload.
                let payload = Object::open_or_empty(payload.as_deref());
                let headers = payload.child("headers");
                let stated =
                    payload.iter().chain(headers.iter()).find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
                self.key = Some(
                    stated.and_then(|(_, value)| json::string(value)?.split_whitespace().last().map(str::to_owned)),
                );
                let _ = guard::identify_first(&self.state, &self.credentials(), self.request.conn_data()).await;
                self.socket.belongs_to(&self.context()?.caller.principal, self.state.node.runtime.node().quotas());
                self.socket.send(Object::new().with("type", "connection_ack")).await;
            }
            ("ping", _) => self.socket.send(Object::new().with("type", "pong")).await,
            ("pong", _) => {}
            ("complete", Some(id)) => drop(self.operations.remove(&id)),
            ("subscribe", Some(id)) => {
                self.start(id, payload.as_deref().and_then(json::read).ok_or_else(malformed)?).await?
            }
            _ => return Err(malformed()),
        }
        Ok(())
    }

    async fn start(&mut self, id: String, request: Request) -> Result<(), Closing> {
        let (context, mut socket, name) = (self.context()?, self.socket.clone(), id.clone());
        let message = move |kind: &str| Object::new().with("type", kind).with("id", &name);
        self.operations.retain(|_, task| !task.is_finished());
        if self.operations.contains_key(&id) {
            return Err((4409, format!("Subscriber for {id} already exists")));
        }
        let (requests, size) = (&context.runtime.node().quotas().requests, request.size() + id.len() + OPERATION_BYTES);
        let claim = match self.operations.len() {
            MAX_OPERATIONS.. => Err(format!("A connection may have {MAX_OPERATIONS} operations at once")),
            _ => requests.claim(context.caller.principal.name(), size).map_err(|exceeded| exceeded.to_string()),
        };
        if let Err(why) = &claim {
            socket.send(message("error").with("payload", &[serde_json::json!({"message": why})])).await;
            return Ok(());
        }
        let task = actix_web::rt::spawn(async move {
            // The operation may move to another thread, which the socket cannot.
            let (results, mut received) = tokio::sync::mpsc::channel(1);
            let running =
                bulk::movable(context.caller.principal.shared_name(), Box::pin(subscribe(request, context, results)));
            let relaying = async {
                while let Some((payload, _claim)) = received.recv().await {
                    socket.send(message("next").with("payload", &payload)).await;
                }
            };
            let (ended, ()) = tokio::join!(running, relaying);
            drop(claim);
            let last = ended.map_or_else(|errors| message("error").with("payload", &errors), |()| message("complete"));
            socket.send(last).await;
        });
        self.operations.insert(id, AbortOnDropHandle::new(task));
        Ok(())
    }
}
