//! Reads a response body, and then returns its connection to the pool.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use super::connection::Connection;
use super::decode::Decoder;
use super::error::NetError;
use super::pool::Pool;
use crate::util::describe;

pub type Response = http::Response<Body>;

/// A response body. Dropping it before the end closes the connection.
pub struct Body {
    incoming: Incoming,
    /// `None` once the whole body has been read.
    connection: Option<Box<Connection>>,
    pool: Arc<Pool>,
    decoder: Option<Box<Decoder>>,
}

impl Body {
    pub(super) fn attach(response: http::Response<Incoming>, connection: Box<Connection>, pool: Arc<Pool>) -> Response {
        let decoder = Decoder::of(response.headers());
        response.map(|incoming| {
            let mut body = Self { incoming, connection: Some(connection), pool, decoder };
            body.end_if(body.incoming.is_end_stream());
            body
        })
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.connection.is_none() && self.decoder.as_ref().is_none_or(|decoder| decoder.unread.is_empty())
    }

    /// How many bytes the server has announced and not yet sent.
    pub(crate) fn remaining(&self) -> usize {
        self.incoming.size_hint().lower().try_into().unwrap_or(usize::MAX)
    }

    /// Returns the next chunk, or `None` at the end of the body.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, NetError> {
        if self.decoder.is_none() {
            return self.raw_chunk().await;
        }
        loop {
            while let Some(decoder) = self.decoder.as_mut().filter(|decoder| !decoder.unread.is_empty()) {
                tokio::task::coop::consume_budget().await;
                let decoded = decoder.next();
                let decoded = decoded.map_err(|why| NetError::Broken(format!("the reply cannot be decoded: {why}")))?;
                if !decoded.is_empty() {
                    return Ok(Some(decoded));
                }
            }
            let Some((chunk, decoder)) = self.raw_chunk().await?.zip(self.decoder.as_mut()) else { return Ok(None) };
            decoder.unread = chunk;
        }
    }

    async fn raw_chunk(&mut self) -> Result<Option<Bytes>, NetError> {
        while let Some(connection) = &mut self.connection {
            let frame = connection.drive(self.incoming.frame()).await.transpose();
            let frame = frame.map_err(|error| NetError::Broken(describe(&error)))?;
            self.end_if(frame.is_none() || self.incoming.is_end_stream());
            if let Some(Ok(data)) = frame.map(|frame| frame.into_data()) {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    fn end_if(&mut self, is_read: bool) {
        if let Some(connection) = self.connection.take_if(|_| is_read) {
            self.pool.put(connection);
        }
    }
}

pub async fn read_body(response: Response, limit: usize) -> Result<Vec<u8>, NetError> {
    let (mut body, mut whole) = (response.into_body(), Vec::new());
    while let Some(data) = body.chunk().await? {
        if whole.len() + data.len() > limit {
            return Err(NetError::TooLarge(limit));
        }
        whole.extend_from_slice(&data);
    }
    if whole.starts_with("\u{feff}".as_bytes()) {
        whole.drain(..3);
    }
    Ok(whole)
}

pub fn is_event_stream(response: &Response) -> bool {
    const KIND: &[u8] = b"text/event-stream";
    let start = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..KIND.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(KIND))
}

/// How long the server asks its client to wait before it tries again.
pub(crate) fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(until)
}
