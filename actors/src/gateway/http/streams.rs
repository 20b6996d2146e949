//! The event streams that belong to no request: a legacy session's, and the one on which HTTP+SSE answers.

use std::sync::{Arc, Weak};
use std::time::Duration;

use http::StatusCode;

use super::body::{Body, open_stream};
use super::post::Post;
use crate::gateway::Upstream;
use crate::gateway::error::failure;
use crate::gateway::link::{Link, Transport};
use crate::types::tool::ServerEvent;
use crate::util::backoff::Backoff;
use crate::util::net::{self, Endpoint, NetError};

/// Opens a legacy session's stream of unsolicited messages, and keeps it open while the link lives.
pub(in crate::gateway) async fn listen(link: &Arc<Link>) {
    let Transport::Http(post @ Post { answers_elsewhere: false, .. }) = &link.transport else { return };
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
                    upstream.announce(ServerEvent::Connected);
                }
                let mut body = Body::of(response, &upstream);
                relay(&mut body, &link).await;
                bookmark = body.bookmark().map(|(event, _)| event);
            }
            Ok(response) if response.status().is_server_error() || response.status() == StatusCode::CONFLICT => {}
            // The server has no such stream, or has forgotten the session, which the next listing will renew.
            Ok(_) => return (!is_first).then(|| upstream.announce(ServerEvent::Connected)),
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
pub(in crate::gateway) async fn open_sse(endpoint: &Endpoint, upstream: &Arc<Upstream>) -> Result<Arc<Link>, String> {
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
    let post = Post::beside_stream(Endpoint { uri, headers: endpoint.headers.clone() });
    let link = Link::new(upstream.clone(), Transport::Http(post));
    let weak = Arc::downgrade(&link);
    tokio::spawn(link.closed.clone().run_until_cancelled_owned(async move {
        let why = relay(&mut body, &weak).await;
        if let Some(link) = weak.upgrade() {
            link.upstream.announce(ServerEvent::Connected);
            link.close(&why);
        }
    }));
    Ok(link)
}
