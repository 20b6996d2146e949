//! Event streams that belong to no request: a legacy session's GET stream, and the HTTP+SSE response stream.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::body::{Body, ResumePoint, open_stream};
use super::post::HttpSender;
use crate::gateway::Upstream;
use crate::gateway::error::failure;
use crate::gateway::link::{Link, Transport};
use crate::types::tool::ServerEvent;
use crate::util::backoff::Backoff;
use crate::util::net::{self, Endpoint, NetError};

/// Opens a legacy session's stream of unsolicited messages, and keeps it open while the link lives.
pub(in crate::gateway) async fn listen(link: &Arc<Link>) {
    let Transport::Http(post @ HttpSender { is_sse: false, .. }) = &link.transport else { return };
    let (endpoint, weak) = (post.endpoint_for(link.revision()), Arc::downgrade(link));
    let (opened, first_attempt) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(link.closed.clone().run_until_cancelled_owned(keep_listening(endpoint, weak, opened)));
    // Messages sent before the stream opens are lost, so wait for it. The wait is short because some servers send no
    // headers until they have an event.
    let _ = tokio::time::timeout(Duration::from_millis(250), first_attempt).await;
}

async fn keep_listening(endpoint: Endpoint, link: Weak<Link>, opened: tokio::sync::oneshot::Sender<()>) -> Option<()> {
    let upstream = link.upgrade()?.upstream.clone();
    let mut backoff = Backoff::for_passing_faults();
    let (mut opened, mut resume_point) = (Some(opened), ResumePoint::default());
    loop {
        let response = open_stream(endpoint.clone(), resume_point.event.as_deref()).await;
        let (is_first, mut pause) = (opened.take().is_some(), backoff.next());
        match response {
            Ok(response) if response.status().is_success() && net::is_event_stream(&response) => {
                // A stream that resumes after an event has missed nothing.
                if !is_first && resume_point.event.is_none() {
                    upstream.emit(ServerEvent::Connected);
                }
                let mut body = Body::of(response, &upstream);
                link.upgrade()?.has_stream.store(true, Ordering::Relaxed);
                relay(&mut body, &link).await;
                link.upgrade()?.has_stream.store(false, Ordering::Relaxed);
                body.update(&mut resume_point);
                pause = resume_point.retry.unwrap_or(pause);
            }
            Ok(response) if matches!(response.status().as_u16(), 408 | 409 | 429 | 500..) => {
                pause = pause.max(net::retry_after(&response).unwrap_or_default());
            }
            // The server may have forgotten only the event, and then the next attempt starts afresh.
            Ok(_) if resume_point.event.take().is_some() => {}
            // The server has no such stream, or has forgotten the session, which the next listing will renew.
            Ok(_) => return (!is_first).then(|| upstream.emit(ServerEvent::Connected)),
            Err(_) => {}
        }
        tokio::time::sleep(pause).await;
    }
}

/// Routes a stream's messages until it ends, and returns the reason.
async fn relay(body: &mut Body, link: &Weak<Link>) -> String {
    loop {
        match body.read(|_, message| link.upgrade().iter().for_each(|link| _ = link.receive(message, None))).await {
            Ok(true) => {}
            Ok(false) => return "the server closed its event stream".into(),
            Err(error) => return error.to_string(),
        }
    }
}

/// Opens an HTTP+SSE link. The stream's `endpoint` event gives the URL to post to.
pub(in crate::gateway) async fn open_sse(endpoint: &Endpoint, upstream: &Arc<Upstream>) -> Result<Arc<Link>, String> {
    let (endpoint, sanitize) = (endpoint.keeping_cookies(), |error: NetError| failure(upstream, &error).to_string());
    let response = open_stream(endpoint.clone(), None).await.map_err(sanitize)?;
    if !response.status().is_success() || !net::is_event_stream(&response) {
        return Err(format!("it answered GET with HTTP {} and no event stream", response.status()));
    }
    let (mut body, mut post_url) = (Body::of(response, upstream), None);
    while post_url.is_none() {
        let read = body.read(|name, data| {
            post_url =
                post_url.take().or_else(|| (name == "endpoint").then(|| String::from_utf8_lossy(data).into_owned()))
        });
        if !read.await.map_err(sanitize)? {
            return Err("its event stream ended without naming an endpoint".into());
        }
    }
    let post = post_url.and_then(|post_url| endpoint.follow(&post_url));
    let post = HttpSender::sse(post.ok_or("its event stream names an endpoint on another origin")?);
    let link = Link::new(upstream.clone(), Transport::Http(post));
    let weak = Arc::downgrade(&link);
    tokio::spawn(link.closed.clone().run_until_cancelled_owned(async move {
        let why = relay(&mut body, &weak).await;
        if let Some(link) = weak.upgrade() {
            link.upstream.emit(ServerEvent::Connected);
            link.close(&why);
        }
    }));
    Ok(link)
}
