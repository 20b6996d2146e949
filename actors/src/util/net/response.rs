//! Reads a response body, and then returns its connection to the pool.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use super::connection::Connection;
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
}

impl Body {
    pub(super) fn new(incoming: Incoming, connection: Box<Connection>, pool: Arc<Pool>) -> Self {
        let mut body = Self { incoming, connection: Some(connection), pool };
        body.end_if(body.incoming.is_end_stream());
        body
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.connection.is_none()
    }

    /// How many bytes the server has announced and not yet sent.
    pub(crate) fn remaining(&self) -> usize {
        self.incoming.size_hint().lower().try_into().unwrap_or(usize::MAX)
    }

    /// Returns the next chunk, or `None` at the end of the body.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, NetError> {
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
    Ok(whole)
}

pub fn is_event_stream(response: &Response) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}
