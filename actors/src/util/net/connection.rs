//! One HTTP/1.1 connection. It has no task of its own. The task that awaits it also drives it, which saves four task
//! switches per request.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use tokio::time::timeout;

use super::connect::{self, Route, Stream};
use super::error::NetError;
use crate::util::describe;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) type Request = http::Request<Full<Bytes>>;
type Driver = http1::Connection<Box<dyn Stream>, Full<Bytes>>;

pub(super) struct Connection {
    /// A URL with the scheme, host and port of this connection.
    pub origin: Uri,
    pub route: Route,
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once the connection has closed.
    driver: Option<Driver>,
}

impl Connection {
    pub async fn open(origin: Uri) -> Result<Box<Self>, NetError> {
        let (stream, route) = connect::open(&origin).await?;
        // Browsers accept these flaws in headers, so some firewalls and balancers have them.
        let handshake = http1::Builder::new()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(stream);
        let (sender, driver) = handshake.await.map_err(|error| NetError::Connect(describe(&error)))?;
        Ok(Box::new(Self { origin, route, sender, driver: Some(driver) }))
    }

    /// Whether the last exchange has finished and the connection is still open.
    pub fn is_reusable(&self) -> bool {
        self.driver.is_some() && self.sender.is_ready()
    }

    /// Closes the connection once the request is fully written. A server may answer before it has read all of it.
    pub async fn close(self) {
        drop(self.sender);
        let Some(mut driver) = self.driver else { return };
        // hyper notices the dropped sender only in a poll after the one that wrote the last byte, so poll twice.
        let closed = poll_fn(|context| match Pin::new(&mut driver).poll(context) {
            Poll::Pending => Pin::new(&mut driver).poll(context),
            closed => closed,
        });
        let _ = timeout(CLOSE_TIMEOUT, closed).await;
    }

    /// Sends a request. On failure, the error contains the request if none of it was written.
    pub async fn send(&mut self, request: Request) -> Result<http::Response<Incoming>, TrySendError<Request>> {
        let response = self.sender.try_send_request(request);
        self.drive(response).await
    }

    /// Drives the connection until `awaited` is ready. A connection failure is reported through `awaited`.
    pub async fn drive<T>(&mut self, awaited: impl Future<Output = T>) -> T {
        let mut awaited = pin!(awaited);
        poll_fn(|context| {
            self.driver.take_if(|driver| Pin::new(driver).poll(context).is_ready());
            awaited.as_mut().poll(context)
        })
        .await
    }
}
