//! Response bodies that count against a quota until they are written: JSON, and server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use actix_web::body::{BodySize, BodyStream, BoxBody, MessageBody, SizedStream};
use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use sentinel_actors::internal::Claim;
use sentinel_actors::mcp::framing;

use crate::mcp::Queued;

/// How long a stream may be idle before a keep-alive comment is sent, so that proxies and clients keep it open.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

const PIECE_BYTES: usize = 32 * 1024;
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// Hands a message to actix a piece at a time, and holds `claims` until the last is taken. Given the whole, actix would
/// copy it into its own buffer at once, where nothing counts it.
pub fn pieces<C>(message: Bytes, claims: C) -> impl Stream<Item = Bytes> {
    stream::unfold((message, claims), async |(mut rest, claims)| {
        (!rest.is_empty()).then(|| (rest.split_to(rest.len().min(PIECE_BYTES)), (rest, claims)))
    })
}

/// actix waits for a slow reader only while it writes a body. So an empty body becomes an empty stream, or else a
/// client that sends requests and never reads would fill the memory with responses.
pub fn with_back_pressure(response: HttpResponse) -> HttpResponse {
    response.map_body(|head, body| match body.size() {
        // actix would write the end of the stream after these, although they may have no body.
        _ if matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) => body,
        BodySize::None | BodySize::Sized(0) => BoxBody::new(BodyStream::new(stream::empty::<Result<_, Infallible>>())),
        _ => body,
    })
}

pub fn json(mut response: HttpResponseBuilder, message: Vec<u8>, claim: Claim) -> HttpResponse {
    response.content_type(header::ContentType::json());
    if message.len() <= PIECE_BYTES {
        return response.body(message);
    }
    response.body(SizedStream::new(message.len() as u64, pieces(message.into(), claim).map(Ok::<_, Infallible>)))
}

pub fn events(response: HttpResponseBuilder, messages: impl Stream<Item = Queued> + 'static) -> HttpResponse {
    events_after(COMMENT, response, messages)
}

/// `first` is sent at once, and makes proxies pass the headers on.
pub fn events_after(
    first: Bytes,
    mut response: HttpResponseBuilder,
    messages: impl Stream<Item = Queued> + 'static,
) -> HttpResponse {
    let body = stream::unfold(Box::pin(messages), async |mut messages| {
        let next = tokio::time::timeout(KEEP_ALIVE, messages.next()).await;
        let pieces = match next {
            Ok(queued) => {
                queued.map(|(message, claim)| pieces(framing::event(&message.into_message()).into(), Some(claim)))?
            }
            Err(_) => pieces(COMMENT, None),
        };
        Some((pieces, messages))
    });
    response
        .content_type("text/event-stream; charset=utf-8")
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(stream::iter([first]).chain(body.flatten()).map(Ok::<_, Infallible>))
}
