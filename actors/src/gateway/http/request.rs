//! One request over HTTP: posts it, classifies error statuses, and reads the response stream.

use http::{Method, StatusCode};

use super::body::{Body, open_stream};
use super::post::{HttpSender, MAX_ERROR_BODY_BYTES, spawn_background};
use crate::gateway::error::{UpstreamError, failure};
use crate::gateway::link::Link;
use crate::protocol::mcp::{Era, Message, Revision, headers};
use crate::types::tool::Failure;
use crate::util::net::{self, Endpoint, NetError, Response};

const MAX_EMPTY_RESUMPTIONS: u32 = 3;

impl HttpSender {
    pub async fn request(
        &self,
        link: &Link,
        id: u64,
        revision: Option<Revision>,
        mirrored_headers: &[(String, String)],
        message: Vec<u8>,
    ) -> Result<Option<ReplyStream>, UpstreamError> {
        let mut endpoint = self.endpoint_for(revision);
        for (name, value) in mirrored_headers {
            endpoint
                .set_header(name, &headers::encode(value))
                .map_err(|why| UpstreamError::Failed(Failure::NotSent(why)))?;
        }
        let response = endpoint
            .send(Method::POST, message)
            .await
            .map_err(|error| UpstreamError::Failed(failure(&link.upstream, &error)))?;
        if !response.status().is_success() {
            return Box::pin(self.handle_error_response(link, id, revision, response)).await.map(|()| None);
        }
        if revision.is_none() {
            response.headers().get(headers::SESSION_ID).inspect(|session| drop(self.session.set((*session).clone())));
        }
        if self.is_sse || response.status() == StatusCode::ACCEPTED {
            spawn_background(net::read_body(response, MAX_ERROR_BODY_BYTES));
            return Ok(None);
        }
        let resume_at = (revision.map(Revision::era) != Some(Era::Modern) && net::is_event_stream(&response))
            .then(|| self.endpoint_for(revision));
        Ok(Some(ReplyStream { body: Body::of(response, &link.upstream), resume_at, resumptions: 0 }))
    }

    /// Classifies an error response. Returns `Ok` if its body was the request's JSON-RPC answer, and has been routed.
    async fn handle_error_response(
        &self,
        link: &Link,
        id: u64,
        revision: Option<Revision>,
        response: Response,
    ) -> Result<(), UpstreamError> {
        let status = response.status();
        let body = net::read_body(response, MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
        let why = format!("it answered HTTP {status}: {}", link.upstream.sanitize(&body));
        let has_session = self.is_sse || self.session.get().is_some();
        if status == StatusCode::NOT_FOUND && has_session {
            return Err(UpstreamError::Stale(why));
        }
        let is_modern = revision.is_some_and(|revision| revision.era() == Era::Modern);
        let is_answer = matches!(Message::parse(&body), Ok(Message::Response { id: echoed, answer: Err(error) })
            if echoed.get() == id.to_string() || (is_modern && error.is_modern()));
        match status.as_u16() {
            401 | 403 => {
                Err(UpstreamError::Failed(Failure::NotSent(format!("{why}; check the server's headers in the config"))))
            }
            _ if is_answer => {
                link.receive(&body, Some(id));
                link.last_received.lock().take();
                Ok(())
            }
            400 => Err(UpstreamError::BadRequest(why)),
            404 | 405 => Err(UpstreamError::Rejected(why)),
            301..=308 => {
                Err(UpstreamError::Failed(Failure::NotSent(format!("{why}; configure the URL that it redirects to"))))
            }
            // These say that the request was turned away. Any other status may have come after the tool ran.
            402 | 406 | 407 | 410 | 411 | 413..=415 | 421 | 426 | 429 | 431 | 451 => {
                Err(UpstreamError::Failed(Failure::NotSent(why)))
            }
            _ => Err(UpstreamError::Failed(Failure::Lost(why))),
        }
    }
}

/// The body of the reply to one request.
pub(in crate::gateway) struct ReplyStream {
    body: Body,
    /// The endpoint at which a legacy server's dropped stream can be resumed.
    resume_at: Option<Endpoint>,
    resumptions: u32,
}

impl ReplyStream {
    /// Reads and routes the next messages, resuming a dropped stream if possible. An error says why the stream ended.
    pub async fn read_next(&mut self, link: &Link, id: u64) -> Result<(), String> {
        let read = self.body.read(|_, message| {
            self.resumptions = 0;
            link.receive(message, Some(id));
        });
        let why = match read.await {
            Ok(true) => return Ok(()),
            Ok(false) => "the server ended its reply without an answer".into(),
            Err(error @ NetError::TooLarge(_)) => return Err(error.to_string()),
            Err(error) => failure(&link.upstream, &error).to_string(),
        };
        let can_resume = self.resumptions < MAX_EMPTY_RESUMPTIONS && link.pending.lock().get(id).is_some();
        let Some((endpoint, (event, pause))) =
            self.resume_at.clone().zip(self.body.resume_point()).filter(|_| can_resume)
        else {
            return Err(why);
        };
        self.resumptions += 1;
        tokio::time::sleep(pause).await;
        let response = Box::pin(open_stream(endpoint, Some(&event)))
            .await
            .ok()
            .filter(|response| response.status().is_success())
            .ok_or(why)?;
        self.body = Body::of(response, &link.upstream);
        self.body.set_resume_point(event, pause);
        Ok(())
    }

    pub fn finish(self) {
        self.body.finish();
    }
}
