//! Reads a request body, within limits on its size, on its time and on what its caller has in flight.

use std::time::Duration;

use actix_web::error::PayloadError;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap};
use actix_web::{HttpRequest, web};
use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, Stream, StreamExt};
use sentinel_actors::Principal;
use sentinel_actors::internal::{Claim, QuotaExceeded};
use tokio::time::Instant;

use super::State;
use super::credentials::header_text;

/// A body of this size needs no key, and is not refused for the sake of a quota. A caller at its quota must still be
/// able to cancel a call.
const SMALL_BODY_BYTES: usize = 4096;
/// A body may take this long, and a second more for each [`MIN_BYTES_PER_SECOND`] that have come.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_BYTES_PER_SECOND: usize = 8 * 1024;

pub type Refusal = (StatusCode, String);

pub trait Chunks: Stream<Item = Result<Bytes, PayloadError>> + Unpin {}
impl<T: Stream<Item = Result<Bytes, PayloadError>> + Unpin> Chunks for T {}

pub fn over_quota(exceeded: QuotaExceeded) -> Refusal {
    (StatusCode::TOO_MANY_REQUESTS, exceeded.to_string())
}

/// Reads a principal's body. It counts against the principal's quota until the claim is dropped.
pub async fn read(
    state: &State,
    principal: &Principal,
    head: &HeaderMap,
    payload: impl Chunks,
) -> Result<(Bytes, Option<Claim>), Refusal> {
    let (limit, mut claim) = (state.node.settings.load().max_message_size, None::<Claim>);
    let make_room = |size: usize| match &mut claim {
        _ if size > limit => Err(too_large(limit, " (max_message_size)")),
        _ if size <= SMALL_BODY_BYTES => Ok(()),
        Some(claim) => claim.grow(size.saturating_sub(claim.amount())).map_err(over_quota),
        none => {
            *none =
                Some(state.node.runtime.node().quotas().requests.claim(principal.name(), size).map_err(over_quota)?);
            Ok(())
        }
    };
    Ok((collect(head, payload, make_room).await?, claim))
}

pub async fn read_anonymous(request: &HttpRequest, payload: web::Payload) -> Result<Bytes, Refusal> {
    let make_room = |size| if size > SMALL_BODY_BYTES { Err(too_large(SMALL_BODY_BYTES, "")) } else { Ok(()) };
    collect(request.headers(), payload, make_room).await
}

/// Reads a body where there are no principals.
pub async fn read_up_to(request: &HttpRequest, payload: web::Payload, limit: usize) -> Result<Bytes, Refusal> {
    collect(request.headers(), payload, |size| {
        if size > limit { Err(too_large(limit, " (max_message_size)")) } else { Ok(()) }
    })
    .await
}

fn too_large(limit: usize, setting: &str) -> Refusal {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("The request is larger than the limit of {limit} bytes{setting}"))
}

async fn collect(
    head: &HeaderMap,
    mut payload: impl Chunks,
    mut make_room: impl FnMut(usize) -> Result<(), Refusal>,
) -> Result<Bytes, Refusal> {
    let declared = header_text(head, header::CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok());
    make_room(declared.unwrap_or(0))?;
    let (mut body, mut began) = (BytesMut::new(), None);
    // A small body usually arrives with its headers, so it needs no timer. actix passes it on after the handler's first poll.
    tokio::task::yield_now().await;
    loop {
        let next = match payload.next().now_or_never() {
            Some(next) => next,
            None => {
                let (now, earned) = (Instant::now(), Duration::from_secs((body.len() / MIN_BYTES_PER_SECOND) as u64));
                let deadline = now.min(*began.get_or_insert(now) + earned) + BODY_TIMEOUT;
                tokio::time::timeout_at(deadline, payload.next()).await.map_err(|_| too_slow())?
            }
        };
        let Some(chunk) = next else { return Ok(body.freeze()) };
        let chunk = chunk
            .map_err(|error| (StatusCode::BAD_REQUEST, format!("The request's body could not be read: {error}")))?;
        if body.is_empty() && declared == Some(chunk.len()) {
            return Ok(chunk);
        }
        if declared.is_none() {
            make_room(body.len() + chunk.len())?;
        }
        body.reserve(declared.unwrap_or(0).saturating_sub(body.len()));
        body.extend_from_slice(&chunk);
    }
}

fn too_slow() -> Refusal {
    let why = format!(
        "The request's body stalled for {BODY_TIMEOUT:?}, or came slower than {MIN_BYTES_PER_SECOND} bytes a second"
    );
    (StatusCode::REQUEST_TIMEOUT, why)
}
