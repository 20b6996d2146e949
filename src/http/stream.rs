//! Server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use actix_web::http::header;
use actix_web::{HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use sentinel_actors::mcp::framing;

/// How long a stream may be idle before a keep-alive comment is sent, so that proxies and clients keep it open.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub fn events(mut response: HttpResponseBuilder, messages: impl Stream<Item = Vec<u8>> + 'static) -> HttpResponse {
    const COMMENT: Bytes = Bytes::from_static(b":\n\n");
    let body = stream::unfold(Box::pin(messages), async |mut messages| {
        let next = tokio::time::timeout(KEEP_ALIVE, messages.next()).await;
        Some((next.map_or(Some(COMMENT), |message| Some(framing::event(&message?).into()))?, messages))
    });
    response
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(stream::iter([COMMENT]).chain(body).map(Ok::<_, Infallible>))
}
