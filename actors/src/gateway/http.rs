//! The two HTTP transports: streamable HTTP, and the HTTP+SSE that came before it.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use hyper::body::Incoming;

use super::Upstream;
use super::exchange::Trouble;
use super::link::{Link, Wire};
use crate::backoff::Backoff;
use crate::json::RawValue;
use crate::mcp::framing::{Event, Events};
use crate::mcp::{Era, Message, Revision, headers};
use crate::net::{self, Endpoint, NetError, Response};
use crate::tool::{Failure, ServerNews};

/// For messages that nobody waits on.
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(5);
const MOST_RESUMPTIONS_WITHOUT_NEWS: u32 = 3;
const LARGEST_ERROR_BODY: usize = 64 * 1024;

/// Where a link's messages are posted.
pub(super) struct Post {
    endpoint: Endpoint,
    session: OnceLock<HeaderValue>,
    /// HTTP+SSE: a POST is only acknowledged, and its answer comes on the link's event stream.
    answers_elsewhere: bool,
}

impl Post {
    pub fn streamable(endpoint: Endpoint) -> Self {
        Self { endpoint, session: OnceLock::new(), answers_elsewhere: false }
    }

    fn address(&self, revision: Option<Revision>) -> Endpoint {
        let mut endpoint = self.endpoint.clone();
        endpoint.headers.insert(ACCEPT, HeaderValue::from_static(headers::ACCEPT_BOTH));
        if let Some(revision) = revision.filter(|revision| *revision >= Revision::V2025_06_18) {
            endpoint.headers.insert(
                const { HeaderName::from_static(headers::PROTOCOL_VERSION) },
                HeaderValue::from_static(revision.as_str()),
            );
        }
        if let Some(session) = self.session.get() {
            endpoint.headers.insert(const { HeaderName::from_static(headers::SESSION_ID) }, session.clone());
        }
        endpoint
    }

    pub async fn deliver(&self, revision: Option<Revision>, message: Vec<u8>) -> Result<(), NetError> {
        deliver(self.address(revision), Method::POST, message).await
    }

    pub fn send_in_background(&self, revision: Option<Revision>, message: Vec<u8>) {
        in_background(deliver(self.address(revision), Method::POST, message));
    }

    pub fn end_session(&self, revision: Option<Revision>) {
        if self.session.get().is_some() {
            in_background(deliver(self.address(revision), Method::DELETE, Vec::new()));
        }
    }

    pub async fn request(
        &self,
        link: &Link,
        id: u64,
        revision: Option<Revision>,
        mirrored: &[(String, String)],
        message: Vec<u8>,
    ) -> Result<Option<ReplyStream>, Trouble> {
        let mut endpoint = self.address(revision);
        for (name, value) in mirrored {
            endpoint.set_header(name, &headers::encode(value)).map_err(|why| Trouble::Failed(Failure::NotSent(why)))?;
        }
        let response = endpoint
            .send(Method::POST, message)
            .await
            .map_err(|error| Trouble::Failed(failure(&link.upstream, &error)))?;
        if !response.status().is_success() {
            return self.refusal(link, id, revision, response).await.map(|()| None);
        }
        if revision.is_none() {
            response.headers().get(headers::SESSION_ID).inspect(|session| drop(self.session.set((*session).clone())));
        }
        if self.answers_elsewhere || response.status() == StatusCode::ACCEPTED {
            in_background(net::read_body(response, LARGEST_ERROR_BODY));
            return Ok(None);
        }
        let resume_at = (revision.map(Revision::era) != Some(Era::Modern) && net::is_event_stream(&response))
            .then(|| self.address(revision));
        Ok(Some(ReplyStream { body: Body::of(response, &link.upstream), resume_at, resumptions: 0 }))
    }

    /// `Ok` if the body was the request's own answer, which has then been routed.
    async fn refusal(
        &self,
        link: &Link,
        id: u64,
        revision: Option<Revision>,
        response: Response,
    ) -> Result<(), Trouble> {
        let status = response.status();
        let body = net::read_body(response, LARGEST_ERROR_BODY).await.unwrap_or_default();
        let why = format!("it answered HTTP {status}: {}", link.upstream.quote(&body));
        let has_session = self.answers_elsewhere || self.session.get().is_some();
        if status == StatusCode::NOT_FOUND && has_session {
            return Err(Trouble::Stale(why));
        }
        let is_modern = revision.is_some_and(|revision| revision.era() == Era::Modern);
        let is_answer = matches!(Message::parse(&body), Ok(Message::Response { id: echoed, answer: Err(error) })
            if echoed.get() == id.to_string() || (is_modern && error.is_modern()));
        let blames_session = || ["session", "initializ"].iter().any(|word| why.to_lowercase().contains(word));
        match status.as_u16() {
            401 | 403 => {
                Err(Trouble::Failed(Failure::NotSent(format!("{why}; check the server's headers in the config"))))
            }
            _ if is_answer => {
                link.accept(&body, Some(id));
                Ok(())
            }
            400 if blames_session() => Err(Trouble::Stale(why)),
            400 | 404 | 405 => Err(Trouble::Rejected(why)),
            301..=308 => {
                Err(Trouble::Failed(Failure::NotSent(format!("{why}; configure the URL that it redirects to"))))
            }
            402..=499 => Err(Trouble::Failed(Failure::NotSent(why))),
            _ => Err(Trouble::Failed(Failure::Lost(why))),
        }
    }
}

pub(super) fn failure(upstream: &Upstream, error: &NetError) -> Failure {
    let why = upstream.quote(error.to_string().as_bytes());
    if matches!(error, NetError::Connect(_)) { Failure::NotSent(why) } else { Failure::Lost(why) }
}

async fn deliver(endpoint: Endpoint, method: Method, message: Vec<u8>) -> Result<(), NetError> {
    net::read_body(endpoint.send(method, message).await?, LARGEST_ERROR_BODY).await.map(drop)
}

/// Does nothing outside a runtime, which is where a link is dropped as the process ends.
fn in_background(work: impl Future<Output: Send> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(tokio::time::timeout(BACKGROUND_PATIENCE, work));
    }
}

/// A response body, as the messages in it.
struct Body {
    incoming: Incoming,
    format: Format,
    limit: usize,
}

enum Format {
    Events(Box<Events>),
    /// One JSON value; or, from servers that mislabel a stream, several in a row.
    Json(Vec<u8>),
}

impl Body {
    fn of(response: Response, upstream: &Upstream) -> Self {
        let limit = upstream.tuning.max_message_size;
        let format = if net::is_event_stream(&response) {
            Format::Events(Box::new(Events::new(limit)))
        } else {
            Format::Json(Vec::new())
        };
        Self { incoming: response.into_body(), format, limit }
    }

    /// Reads once, and hands over each message that this completes. `false` at the end of the body.
    async fn read(&mut self, mut take: impl FnMut(&str, &[u8])) -> Result<bool, NetError> {
        let chunk: Option<Bytes> = net::chunk(&mut self.incoming).await?;
        let has_more = chunk.is_some() && !hyper::body::Body::is_end_stream(&self.incoming);
        let chunk = chunk.unwrap_or_default();
        match &mut self.format {
            Format::Events(events) => {
                events.push(&chunk);
                while let Some(event) = events.pop() {
                    let Event { name, data } = event.map_err(|oversized| NetError::TooLarge(oversized.limit))?;
                    take(&name, &data);
                }
            }
            Format::Json(text) if text.len() + chunk.len() > self.limit => return Err(NetError::TooLarge(self.limit)),
            Format::Json(text) if !has_more && text.is_empty() && !chunk.trim_ascii().contains(&b'\n') => {
                take("", &chunk)
            }
            Format::Json(text) => {
                text.extend_from_slice(&chunk);
                if !has_more || chunk.ends_with(b"}\n") {
                    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<&RawValue>();
                    values.by_ref().map_while(Result::ok).for_each(|value| take("", value.get().as_bytes()));
                    let taken = values.byte_offset();
                    text.drain(..taken);
                }
            }
        }
        Ok(has_more)
    }

    fn bookmark(&self) -> Option<(String, Duration)> {
        let Format::Events(events) = &self.format else { return None };
        Some((events.last_id.clone()?, events.retry.unwrap_or(Duration::from_millis(250))))
    }
}

async fn open_stream(mut endpoint: Endpoint, after: Option<&str>) -> Result<Response, NetError> {
    endpoint.headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
    if let Some(event) = after {
        let _ = endpoint.set_header("last-event-id", event);
    }
    endpoint.send(Method::GET, Bytes::new()).await
}

/// The body of the reply to one request.
pub(super) struct ReplyStream {
    body: Body,
    /// Where a legacy server lets a dropped stream be taken up again.
    resume_at: Option<Endpoint>,
    resumptions: u32,
}

impl ReplyStream {
    /// Routes the next messages. An error says why no more will come.
    pub async fn pump(&mut self, link: &Link, id: u64) -> Result<(), String> {
        let read = self.body.read(|_, message| {
            self.resumptions = 0;
            link.accept(message, Some(id));
        });
        let why = match read.await {
            Ok(true) => return Ok(()),
            Ok(false) => "the server ended its reply without an answer".into(),
            Err(error @ NetError::TooLarge(_)) => return Err(error.to_string()),
            Err(error) => failure(&link.upstream, &error).to_string(),
        };
        let can_resume = self.resumptions < MOST_RESUMPTIONS_WITHOUT_NEWS && link.pending.lock().get(id).is_some();
        let Some((endpoint, (event, pause))) = self.resume_at.clone().zip(self.body.bookmark()).filter(|_| can_resume)
        else {
            return Err(why);
        };
        self.resumptions += 1;
        tokio::time::sleep(pause).await;
        let response = open_stream(endpoint, Some(&event))
            .await
            .ok()
            .filter(|response| response.status().is_success())
            .ok_or(why)?;
        self.body = Body::of(response, &link.upstream);
        if let Format::Events(events) = &mut self.body.format {
            (events.last_id, events.retry) = (Some(event), Some(pause));
        }
        Ok(())
    }

    /// Reads to the end, so that the connection goes back to its pool.
    pub fn finish(mut self) {
        if !hyper::body::Body::is_end_stream(&self.body.incoming) {
            in_background(async move { while let Ok(Some(_)) = net::chunk(&mut self.body.incoming).await {} });
        }
    }
}

/// Opens a legacy session's stream of unsolicited messages, and keeps it open while the link lives.
pub(super) async fn listen(link: &Arc<Link>) {
    let Wire::Http(post @ Post { answers_elsewhere: false, .. }) = &link.wire else { return };
    let (endpoint, weak) = (post.address(link.revision()), Arc::downgrade(link));
    let (opened, first_attempt) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(link.closed.clone().run_until_cancelled_owned(keep_listening(endpoint, weak, opened)));
    // What a server sends before the stream is open is lost, but some send no headers until they have an event.
    let _ = tokio::time::timeout(Duration::from_millis(250), first_attempt).await;
}

async fn keep_listening(endpoint: Endpoint, link: Weak<Link>, opened: tokio::sync::oneshot::Sender<()>) -> Option<()> {
    let upstream = link.upgrade()?.upstream.clone();
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
    let (mut opened, mut bookmark) = (Some(opened), None::<String>);
    loop {
        let response = open_stream(endpoint.clone(), bookmark.take().as_deref()).await;
        let is_first = opened.take().is_some();
        match response {
            Ok(response) if response.status().is_success() && net::is_event_stream(&response) => {
                if !is_first {
                    upstream.announce(ServerNews::Connected);
                }
                let mut body = Body::of(response, &upstream);
                relay(&mut body, &link).await;
                bookmark = body.bookmark().map(|(event, _)| event);
            }
            Ok(response) if response.status().is_server_error() || response.status() == StatusCode::CONFLICT => {}
            // The server has no such stream, or has forgotten the session, which the next listing will renew.
            Ok(_) => return (!is_first).then(|| upstream.announce(ServerNews::Connected)),
            Err(_) => {}
        }
        tokio::time::sleep(backoff.next()).await;
    }
}

/// Routes a stream's messages until it ends, and says why it did.
async fn relay(body: &mut Body, link: &Weak<Link>) -> String {
    loop {
        match body.read(|_, message| link.upgrade().iter().for_each(|link| link.accept(message, None))).await {
            Ok(true) => {}
            Ok(false) => return "the server closed its event stream".into(),
            Err(error) => return error.to_string(),
        }
    }
}

/// HTTP+SSE: opens the stream, whose first event says where to post.
pub(super) async fn open_sse(endpoint: &Endpoint, upstream: &Arc<Upstream>) -> Result<Arc<Link>, String> {
    let quote = |error: NetError| failure(upstream, &error).to_string();
    let response = open_stream(endpoint.clone(), None).await.map_err(quote)?;
    if !response.status().is_success() || !net::is_event_stream(&response) {
        return Err(format!("it answered GET with HTTP {} and no event stream", response.status()));
    }
    let (mut body, mut place) = (Body::of(response, upstream), None);
    while place.is_none() {
        let read = body.read(|name, data| {
            place = place.take().or_else(|| (name == "endpoint").then(|| String::from_utf8_lossy(data).into_owned()))
        });
        if !read.await.map_err(quote)? {
            return Err("its event stream ended without naming an endpoint".into());
        }
    }
    let base = url::Url::parse(&endpoint.uri.to_string()).map_err(|error| error.to_string())?;
    // The headers hold credentials, so they go to no other origin.
    let place = place.and_then(|place| base.join(place.trim()).ok()).filter(|place| place.origin() == base.origin());
    let uri = Endpoint::new(place.ok_or("its event stream names an endpoint on another origin")?.as_str(), [])?.uri;
    let post =
        Post { answers_elsewhere: true, ..Post::streamable(Endpoint { uri, headers: endpoint.headers.clone() }) };
    let link = Link::new(upstream.clone(), Wire::Http(post));
    let weak = Arc::downgrade(&link);
    tokio::spawn(link.closed.clone().run_until_cancelled_owned(async move {
        let why = relay(&mut body, &weak).await;
        if let Some(link) = weak.upgrade() {
            link.upstream.announce(ServerNews::Connected);
            link.close(&why);
        }
    }));
    Ok(link)
}
