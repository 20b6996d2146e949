//! Reads a request body, with a size limit and a timeout.

use std::time::Duration;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, web};
use bytes::{Bytes, BytesMut};
use futures_util::{FutureExt, StreamExt};

use super::guard;

const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn read(
    request: &HttpRequest,
    mut payload: web::Payload,
    limit: usize,
) -> Result<Bytes, (StatusCode, String)> {
    let too_large = || {
        (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The request is larger than the limit of {limit} bytes (max_message_size)"),
        )
    };
    let declared = guard::text(request, header::CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok());
    if declared.is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let mut body = BytesMut::new();
    loop {
        // A small body usually arrives with its headers, so it needs no timer.
        let next = match payload.next().now_or_never() {
            Some(next) => Ok(next),
            None => tokio::time::timeout(STALL_TIMEOUT, payload.next()).await,
        };
        match next
            .map_err(|_| (StatusCode::REQUEST_TIMEOUT, format!("The request's body stalled for {STALL_TIMEOUT:?}")))?
        {
            None => return Ok(body.freeze()),
            Some(Err(error)) => {
                return Err((StatusCode::BAD_REQUEST, format!("The request's body could not be read: {error}")));
            }
            Some(Ok(chunk)) if body.len() + chunk.len() > limit => return Err(too_large()),
            Some(Ok(chunk)) if body.is_empty() && declared == Some(chunk.len()) => return Ok(chunk),
            Some(Ok(chunk)) => body.extend_from_slice(&chunk),
        }
    }
}
