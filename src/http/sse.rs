//! `/sse` and `/messages`: the HTTP+SSE transport of revision 2024-11-05. A session lasts as long as its stream.

use std::collections::HashMap;
use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, web};
use futures_util::{StreamExt, stream};
use sentinel_actors::internal::{Lock, bulk, random_token};
use sentinel_actors::json::{self, RawValue};
use sentinel_actors::mcp::{Client, Message, Revision, RpcError};

use super::credentials::Credentials;
use super::mcp::{outbox, principal, read_body, refusal};
use super::stream::events_after;
use super::{State, guard};
use crate::mcp::{self, Inbound, Outbox, Session};

#[derive(Default)]
pub struct Streams(Lock<HashMap<String, (Arc<Session>, Outbox)>>);

/// Ends the session when its stream is dropped.
struct Open(web::Data<State>, String);

impl Drop for Open {
    fn drop(&mut self) {
        let ended = self.0.sse_streams.0.lock().remove(&self.1);
        ended.inspect(|(session, _)| session.close());
    }
}

pub async fn open(state: web::Data<State>, request: HttpRequest) -> HttpResponse {
    let principal = match principal(&state, &request).await {
        Ok(principal) => principal,
        Err(refusal) => return refusal,
    };
    let (id, (outbox, outbound)) = (random_token(), outbox(&state, &principal));
    let session = Session::new(principal.clone(), Client::new(Revision::NEWEST_LEGACY, None, None));
    state.sse_streams.0.lock().insert(id.clone(), (session, outbox));
    // The address is relative, so that it also holds behind a proxy that adds a path.
    let endpoint = format!("event: endpoint\ndata: messages?sessionId={id}\n\n");
    let messages = stream::unfold((outbound, Open(state.clone(), id)), async |(mut outbound, open)| {
        Some((outbound.recv().await?, (outbound, open)))
    });
    let access_ended = guard::access_ended(state, Credentials::of(&request), principal);
    events_after(endpoint.into(), HttpResponse::Ok(), messages.take_until(access_ended))
}

pub async fn post(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    let accepted = async {
        let principal = principal(&state, &request).await?;
        let id = url::form_urlencoded::parse(request.query_string().as_bytes()).find(|(name, _)| name == "sessionId");
        let stream = id.and_then(|(_, id)| state.sse_streams.0.lock().get(&*id).cloned());
        let (session, outbox) = stream.filter(|(session, _)| session.principal == principal).ok_or_else(|| {
            let error = RpcError::invalid_request("The session is unknown or has ended; open /sse again");
            refusal(HttpResponse::NotFound(), RawValue::NULL, &error)
        })?;
        let ((body, claim), node) =
            (read_body(&state, &principal, request.headers(), payload).await?, state.node.clone());
        let parent = super::guard::trace_parent(request.headers());
        let received = bulk::run(principal.name(), body.len(), move || {
            let body = json::mend(&body);
            let inbound = Inbound::parse(&body).map_err(|(id, error)| (id.to_owned(), error))?;
            drop(claim);
            if matches!(&inbound, Inbound::One(Message::Notification { method, .. }) if method == "notifications/initialized")
            {
                mcp::follow_notices(&session, &node.runtime, outbox.clone());
            }
            parent.enter(|| session.receive(&node, inbound, outbox)).map_err(|error| (RawValue::NULL.to_owned(), error))
        });
        received.await.map_err(|(id, error)| refusal(HttpResponse::BadRequest(), &id, &error))
    };
    accepted.await.map_or_else(|refusal| refusal, |_| HttpResponse::Accepted().finish())
}
