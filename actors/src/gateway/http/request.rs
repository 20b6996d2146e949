//! One request over HTTP: posts it, classifies error statuses, and reads the response stream.

use std::borrow::Cow;
use std::time::Duration;

use http::{Method, StatusCode};

use super::body::{Body, ResumePoint, open_stream};
use super::post::{HttpSender, MAX_ERROR_BODY_BYTES, spawn_background};
use crate::gateway::error::{UpstreamError, failure};
use crate::gateway::link::Link;
use crate::protocol::mcp::{Era, Message, Revision, headers};
use crate::types::tool::Failure;
use crate::util::backoff::Backoff;
use crate::util::net::{self, Endpoint, NetError, Response};

const MAX_FAILED_RESUMPTIONS: usize = 6;
const DEFAULT_RETRY: Duration = Duration::from_millis(250);

impl HttpSender {
    pub async fn request(
        &self,
        link: &Link,
        id: u64,
        revision: Option<Revision>,
        mirrored_headers: &[(String, String)],
        message: Vec<u8>,
    ) -> Result<Option<ReplyStream>, UpstreamError> {
        let mut endpoint = match revision.is_some() && revision == link.revision() {
            true => Cow::Borrowed(&**self.settled.get_or_init(|| self.endpoint_for(revision).into())),
            false => Cow::Owned(self.endpoint_for(revision)),
        };
        for (name, value) in mirrored_headers {
            endpoint
                .to_mut()
                .set_header(name, &headers::encode(value))
                .map_err(|why| UpstreamError::Failed(Failure::NotSent(why)))?;
        }
        let response =
            endpoint.send(Method::POST, message).await.map_err(|error| UpstreamError::of(&link.upstream, &error))?;
        if !response.status().is_success() {
            return Box::pin(self.handle_error_response(link, id, revision, response)).await.map(|()| None);
        }
        if revision.is_none() {
            response.headers().get(headers::SESSION_ID).inspect(|session| drop(self.session.set((*session).clone())));
        }
        if self.is_sse || response.status() == StatusCode::ACCEPTED {
            let (link, limit) = (link.this.clone(), link.upstream.settings.max_message_size);
            spawn_background(async move {
                // The answer is due on the event stream, but some servers put it here.
                let body = net::read_body(response, limit).await.ok()?;
                memchr::memmem::find(&body, b"\"jsonrpc\"").and(link.upgrade()).map(|link| link.receive(&body, None))
            });
            return Ok(None);
        }
        let resume_at = (revision.map(Revision::era) != Some(Era::Modern) && net::is_event_stream(&response))
            .then(|| Box::new(self.endpoint_for(revision)));
        let body = Body::of(response, &link.upstream);
        Ok(Some(ReplyStream { body, resume_at, point: ResumePoint::default(), other_text: None }))
    }

    /// Classifies an error response. Returns `Ok` if its body was the request's JSON-RPC answer, and has been routed.
    async fn handle_error_response(
        &self,
        link: &Link,
        id: u64,
        revision: Option<Revision>,
        response: Response,
    ) -> Result<(), UpstreamError> {
        let (status, retry_after) = (response.status(), net::retry_after(&response));
        let body = net::read_body(response, MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
        let why = format!("it answered HTTP {status}: {}", link.upstream.sanitize(&body));
        let has_session = self.is_sse || self.session.get().is_some();
        if has_session && status == StatusCode::NOT_FOUND {
            return Err(UpstreamError::Stale(why));
        }
        let is_modern = revision.is_some_and(|revision| revision.era() == Era::Modern);
        let is_answer = matches!(Message::parse(&body), Ok(Message::Response { id: echoed, answer: Err(error) })
            if echoed.get() == id.to_string() || (is_modern && error.is_modern()));
        let is_signed_in = link.upstream.account.as_ref().is_some_and(|account| account.has_grant());
        let failure = match status.as_u16() {
            401 | 403 if is_signed_in && !is_answer => Failure::NotSent(why),
            401 | 403 if !(is_signed_in || (is_answer && has_session)) => {
                Failure::NotSent(format!("{why}; check the server's headers in the config"))
            }
            _ if is_answer => {
                link.receive(&body, Some(id));
                link.last_received.lock().take();
                return Ok(());
            }
            400 => return Err(UpstreamError::BadRequest(why)),
            404 | 405 => return Err(UpstreamError::Rejected(why)),
            // 303 is left out, because it says that the request was carried out.
            301 | 302 | 307 | 308 => Failure::NotSent(format!("{why}; configure the URL that it redirects to")),
            // These say that the request was turned away. Any other status may have come after the tool ran.
            402 | 406 | 407 | 410 | 411 | 413..=415 | 421 | 426 | 429 | 431 | 451 => match retry_after {
                Some(pause) => Failure::NotSent(format!("{why}; try again in {} s", pause.as_secs_f64().ceil())),
                None => Failure::NotSent(why),
            },
            _ => Failure::Lost(why),
        };
        Err(UpstreamError::Status { status, retry_after, failure })
    }
}

/// The body of the reply to one request.
pub(in crate::gateway) struct ReplyStream {
    body: Body,
    /// The endpoint at which a legacy server's dropped stream can be resumed.
    resume_at: Option<Box<Endpoint>>,
    point: ResumePoint,
    /// The last text that was not a message. It is often the reason why no answer comes.
    other_text: Option<String>,
}

impl ReplyStream {
    /// Reads and routes the next messages, resuming a dropped stream if possible. An error says why the stream ended.
    pub async fn read_next(&mut self, link: &Link, id: u64) -> Result<(), String> {
        let read = self.body.read(|_, message| {
            if !link.receive(message, Some(id)) {
                self.other_text = Some(link.upstream.sanitize(message));
            }
        });
        let why = match read.await {
            Ok(true) => return Ok(()),
            Ok(false) => {
                let said = self.other_text.take().map(|text| format!(", after this: {text}")).unwrap_or_default();
                format!("the server ended its reply without an answer{said}")
            }
            Err(error @ NetError::TooLarge(_)) => return Err(error.to_string()),
            Err(error) => failure(&link.upstream, &error).to_string(),
        };
        self.body.update(&mut self.point);
        let is_awaited = link.pending.lock().get(id).is_some();
        let Some((endpoint, event)) = self.resume_at.as_deref().zip(self.point.event.as_ref()).filter(|_| is_awaited)
        else {
            return Err(why);
        };
        // A server may close the stream as often as it likes, so only attempts that fail are counted.
        let (retry, mut backoff) = (self.point.retry.unwrap_or(DEFAULT_RETRY), Backoff::for_passing_faults());
        let mut pause = retry;
        for _ in 0..MAX_FAILED_RESUMPTIONS {
            tokio::time::sleep(pause).await;
            pause = backoff.next().max(retry);
            let Ok(response) = Box::pin(open_stream(endpoint.clone(), Some(event))).await else { continue };
            match response.status().as_u16() {
                200 => {
                    self.body = Body::of(response, &link.upstream);
                    return Ok(());
                }
                408 | 409 | 429 | 500.. => pause = pause.max(net::retry_after(&response).unwrap_or_default()),
                _ => break,
            }
        }
        Err(why)
    }

    pub fn finish(self) {
        self.body.finish();
    }
}
