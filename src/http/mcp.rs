//! `/mcp`: MCP over streamable HTTP, for both legacy (session-based) and modern (stateless) clients.

use std::ops::Deref;
use std::sync::Arc;

use actix_web::dev::RequestHead;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap, HeaderName};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, web};
use futures_util::{StreamExt, stream};
use sentinel_actors::internal::{Claim, bulk, queue};
use sentinel_actors::json::{self, Object, RawValue};
use sentinel_actors::mcp::headers::{self, MirroredArgument};
use sentinel_actors::mcp::{Era, Message, Revision, RpcError, code, encode};
use sentinel_actors::{Kind, Principal};
use tokio_util::sync::DropGuard;

use super::body::Chunks;
use super::credentials::{Credentials, header_text};
use super::guard::{self, text};
use super::stream::{KEEP_ALIVE, events};
use super::{State, body};
use crate::mcp::{self, Inbound, Outbound, Outbox, Queued, Request, Session};

const SESSION_ID: HeaderName = HeaderName::from_static(headers::SESSION_ID);
const PROTOCOL_VERSION: HeaderName = HeaderName::from_static(headers::PROTOCOL_VERSION);

pub(super) fn refusal(mut response: HttpResponseBuilder, id: &RawValue, error: &RpcError) -> HttpResponse {
    response.content_type(header::ContentType::json()).body(encode::response(id, Err(error)))
}

/// A response that is known at once. Unlike an `HttpResponse`, it can pass between threads.
struct Immediate(StatusCode, Vec<u8>);

const ACCEPTED: Immediate = Immediate(StatusCode::ACCEPTED, Vec::new());

impl From<Immediate> for HttpResponse {
    fn from(Immediate(status, message): Immediate) -> Self {
        match message.is_empty() {
            true => Self::new(status),
            false => Self::build(status).content_type(header::ContentType::json()).body(message),
        }
    }
}

fn bad_request(id: &RawValue, error: &RpcError) -> Immediate {
    Immediate(StatusCode::BAD_REQUEST, encode::response(id, Err(error)))
}

pub(super) async fn principal(state: &State, request: &HttpRequest) -> Result<Principal, HttpResponse> {
    let refuse = |why: guard::Refusal| {
        refusal(why.response(), RawValue::NULL, &RpcError::new(code::NOT_CARRIED_OUT, why.message()))
    };
    guard::identify(state, request).await.map(|caller| caller.principal).map_err(refuse)
}

fn session(state: &State, head: &HeaderMap, principal: &Principal, id: &RawValue) -> Result<Arc<Session>, Immediate> {
    let missing =
        || bad_request(id, &RpcError::invalid_request("The Mcp-Session-Id header is missing; send initialize first"));
    let unknown = || {
        let error = RpcError::invalid_request("The session is unknown or has ended; send initialize again");
        Immediate(StatusCode::NOT_FOUND, encode::response(id, Err(&error)))
    };
    let given = header_text(head, SESSION_ID).ok_or_else(missing)?;
    state.sessions.find(&state.node.runtime, principal, given).ok_or_else(unknown)
}

fn has_modern_header(head: &HeaderMap) -> bool {
    header_text(head, PROTOCOL_VERSION)
        .is_some_and(|version| Revision::parse(version).is_none_or(|revision| revision.era() == Era::Modern))
}

pub(super) async fn read_body(
    state: &State,
    principal: &Principal,
    head: &HeaderMap,
    payload: impl Chunks,
) -> Result<(web::Bytes, Option<Claim>), HttpResponse> {
    body::read(state, principal, head, payload).await.map_err(|(status, why)| {
        let code = if status == StatusCode::TOO_MANY_REQUESTS { code::NOT_CARRIED_OUT } else { code::INVALID_REQUEST };
        refusal(HttpResponse::build(status), RawValue::NULL, &RpcError::new(code, why))
    })
}

pub async fn post(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    match principal(&state, &request).await {
        Ok(principal) => post_as(state, principal, Credentials::of(&request), request.head(), payload).await,
        Err(refusal) => refusal,
    }
}

/// Answers the POST of a caller who has been identified. `head` is dropped as soon as it has been read.
pub(super) async fn post_as(
    state: web::Data<State>,
    principal: Principal,
    credentials: Credentials,
    head: impl Deref<Target = RequestHead>,
    payload: impl Chunks,
) -> HttpResponse {
    let accepts_events = header_text(&head.headers, header::ACCEPT)
        .is_none_or(|accepted| accepted.contains("text/event-stream") || accepted.contains("*/*"));
    let started = match read_body(&state, &principal, &head.headers, payload).await {
        Err(refusal) => return refusal,
        Ok((body, claim)) if body.len() < bulk::LARGE_BYTES => start(&state, &head.headers, principal, &body, claim),
        Ok((body, claim)) => {
            let (state, head, owner) = (state.clone(), head.headers.clone(), principal.shared_name());
            Box::pin(bulk::run(&owner, body.len(), move || start(&state, &head, principal, &body, claim))).await
        }
    };
    drop(head);
    match started {
        Ok(started) => reply(state, credentials, accepts_events, started).await,
        Err(immediate) => immediate.into(),
    }
}

fn start(
    state: &State,
    head: &HeaderMap,
    principal: Principal,
    body: &[u8],
    claim: Option<Claim>,
) -> Result<Started, Immediate> {
    let (is_small, body) = (body.len() < bulk::LARGE_BYTES, json::mend(body));
    let inbound = Inbound::parse(&body).map_err(|(id, error)| bad_request(id, &error))?;
    let mut outbox = outbox(state, &principal);
    // A large body is parsed on another thread.
    outbox.0.is_local = is_small;
    // The request makes a claim of its own when it starts.
    drop(claim);
    guard::trace_parent(head).enter(|| match inbound {
        Inbound::One(Message::Request { id, method, params }) if mcp::is_modern(params) || has_modern_header(head) => {
            modern(state, head, principal, id, &method, params, outbox)
        }
        Inbound::One(_) if has_modern_header(head) && !head.contains_key(SESSION_ID) => Err(ACCEPTED),
        inbound => legacy(state, head, principal, inbound, outbox),
    })
}

/// A request whose answer is on its way.
struct Started {
    principal: Principal,
    /// The id of the session that the request has opened.
    new_session: Option<String>,
    outbound: queue::Receiver<Queued>,
    /// Only a modern request has this. It cancels the request if the client disconnects before the answer.
    guard: Option<DropGuard>,
}

pub(super) fn outbox(state: &State, principal: &Principal) -> (Outbox, queue::Receiver<Queued>) {
    mcp::outbox(state.node.runtime.node().quotas().replies.account(principal.name()))
}

fn legacy(
    state: &State,
    head: &HeaderMap,
    principal: Principal,
    inbound: Inbound<'_>,
    (outbox, outbound): (Outbox, queue::Receiver<Queued>),
) -> Result<Started, Immediate> {
    let mut new_session = None;
    let session = match &inbound {
        Inbound::One(Message::Request { method, params, .. }) if method == "initialize" => {
            let session = Session::new(principal, mcp::legacy_client(*params));
            new_session = Some(state.sessions.add(&state.node.runtime, session.clone()));
            session
        }
        Inbound::One(Message::Request { id, .. }) => session(state, head, &principal, id)?,
        _ => session(state, head, &principal, RawValue::NULL)?,
    };
    match session.receive(&state.node, inbound, outbox) {
        Ok(true) => Ok(Started { principal: session.principal.clone(), new_session, outbound, guard: None }),
        Ok(false) => Err(ACCEPTED),
        Err(error) => Err(bad_request(RawValue::NULL, &error)),
    }
}

fn modern(
    state: &State,
    head: &HeaderMap,
    principal: Principal,
    id: &RawValue,
    method: &str,
    params: Option<&RawValue>,
    (outbox, outbound): (Outbox, queue::Receiver<Queued>),
) -> Result<Started, Immediate> {
    let members = Object::open_or_empty(params);
    let stated = mcp::stated_version(&members).map_err(|error| bad_request(id, &error))?;
    let mismatch = |why: String| bad_request(id, &RpcError::new(code::HEADER_MISMATCH, why));
    check_header(head, headers::PROTOCOL_VERSION, Some(&stated)).map_err(mismatch)?;
    let client = mcp::modern_client(&members).map_err(|error| bad_request(id, &error))?;
    check_header(head, headers::METHOD, Some(method)).map_err(mismatch)?;
    if let Some(name) = headers::name_member(method).and_then(|member| members.string(member)) {
        check_header(head, headers::NAME, Some(&name)).map_err(mismatch)?;
        let tool = state.node.runtime.catalog().listed(Kind::Tool, &name).filter(|_| method == Kind::Tool.method());
        for mirrored in
            tool.and_then(|tool| MirroredArgument::from_definition(tool.definition()).ok()).unwrap_or_default()
        {
            check_header(
                head,
                &mirrored.header,
                members.get("arguments").and_then(|arguments| mirrored.value(arguments)).as_deref(),
            )
            .map_err(mismatch)?;
        }
    }
    let mut work = Request::new(&state.node, principal.clone(), Arc::new(client), id, outbox);
    let param_headers = head.iter().filter(|(name, _)| name.as_str().starts_with(headers::PARAM_PREFIX));
    work.param_headers.extend(
        param_headers
            .filter_map(|(name, value)| Some((name.to_string(), headers::decode(value.to_str().ok()?)?.into_owned()))),
    );
    let cancel_on_disconnect = work.cancel.clone().drop_guard();
    work.start(method, params);
    Ok(Started { principal, new_session: None, outbound, guard: Some(cancel_on_disconnect) })
}

/// Checks that a header matches the body. A modern request repeats parts of its body in headers for routers to read,
/// and the two must not differ.
fn check_header(head: &HeaderMap, name: &str, expected: Option<&str>) -> Result<(), String> {
    let stated = header_text(head, name).map(headers::decode);
    match (stated.as_ref().map(Option::as_deref), expected) {
        (None, None) => Ok(()),
        (Some(stated), Some(_)) if stated == expected => Ok(()),
        (None, Some(_)) => Err(format!("The {name} header is missing")),
        _ => Err(format!("The {name} header does not agree with the body")),
    }
}

/// Responds with plain JSON if the answer is the first message and arrives within `KEEP_ALIVE`, or if the client does
/// not accept events. Otherwise responds with an event stream.
async fn reply(
    state: web::Data<State>,
    credentials: Credentials,
    accepts_events: bool,
    started: Started,
) -> HttpResponse {
    let Started { principal, new_session, mut outbound, guard } = started;
    let respond = || {
        let mut response = HttpResponse::Ok();
        if let Some(id) = new_session {
            response.insert_header((SESSION_ID, id));
        }
        response
    };
    let first = loop {
        match tokio::time::timeout(KEEP_ALIVE, outbound.recv()).await {
            Ok(Some((Outbound::Answer { message, error }, claim))) => {
                let mut response = respond();
                if guard.map(DropGuard::disarm).is_some() {
                    response.status(modern_status(error));
                }
                return super::stream::json(response, message, claim);
            }
            Ok(Some((Outbound::Interim(_), _))) | Err(_) if !accepts_events => {}
            Ok(first) => break first,
            Err(_) => break None,
        }
    };
    let rest = stream::unfold((outbound, guard), async |(mut outbound, mut guard)| {
        let next = outbound.recv().await?;
        if matches!(next.0, Outbound::Answer { .. }) {
            guard.take().map(DropGuard::disarm);
        }
        Some((next, (outbound, guard)))
    });
    let access_ended = guard::access_ended(state, credentials, principal);
    events(respond(), stream::iter(first).chain(rest).take_until(access_ended))
}

fn modern_status(error: Option<i64>) -> StatusCode {
    match error {
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(code::UNSUPPORTED_VERSION..=code::HEADER_MISMATCH) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

async fn legacy_session(state: &State, request: &HttpRequest) -> Result<Arc<Session>, HttpResponse> {
    let principal = principal(state, request).await?;
    if !request.headers().contains_key(SESSION_ID) {
        let mut response = HttpResponse::MethodNotAllowed();
        response.insert_header((header::ALLOW, "POST"));
        return Err(refusal(
            response,
            RawValue::NULL,
            &RpcError::invalid_request(
                "Without a session, /mcp takes only POST (streamable HTTP); for HTTP+SSE, use /sse",
            ),
        ));
    }
    Ok(session(state, request.headers(), &principal, RawValue::NULL)?)
}

/// Opens the session's event stream, which carries the messages that belong to no request.
pub async fn get(state: web::Data<State>, request: HttpRequest) -> HttpResponse {
    legacy_session(&state, &request).await.map_or_else(
        |refusal| refusal,
        |session| {
            let (outbox, mut outbound) = outbox(&state, &session.principal);
            mcp::follow_notices(&session, &state.node.runtime, outbox);
            let access_ended = guard::access_ended(state.clone(), Credentials::of(&request), session.principal.clone());
            let messages = stream::poll_fn(move |context| outbound.poll_recv(context)).take_until(access_ended);
            events(HttpResponse::Ok(), messages)
        },
    )
}

pub async fn delete(state: web::Data<State>, request: HttpRequest) -> HttpResponse {
    legacy_session(&state, &request).await.map_or_else(
        |refusal| refusal,
        |_| {
            state.sessions.end(text(&request, SESSION_ID).unwrap_or_default());
            HttpResponse::Ok().finish()
        },
    )
}
