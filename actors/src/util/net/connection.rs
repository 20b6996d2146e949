//! One HTTP/1.1 connection. It has no task of its own. The task that awaits it also drives it, which saves four task
//! switches per request.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower_service::Service;

use super::error::NetError;
use crate::util::describe;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for the TCP connection and the TLS handshake together.
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) type Request = http::Request<Full<Bytes>>;
type Driver = http1::Connection<MaybeHttpsStream<TokioIo<TcpStream>>, Full<Bytes>>;

static PLAIN: LazyLock<HttpsConnector<HttpConnector>> = LazyLock::new(|| connector(rustls::RootCertStore::empty()));
/// Reading the system's certificates takes tens of milliseconds, so it is deferred until the first https URL.
static SECURE: LazyLock<HttpsConnector<HttpConnector>> = LazyLock::new(|| {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    connector(roots)
});

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly with only a C compiler")]
fn connector(roots: rustls::RootCertStore) -> HttpsConnector<HttpConnector> {
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default TLS versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp)
}

pub(super) struct Connection {
    /// A URL with the scheme, host and port of this connection.
    pub origin: Uri,
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once the connection has closed.
    driver: Option<Driver>,
}

impl Connection {
    pub async fn open(origin: Uri) -> Result<Box<Self>, NetError> {
        let mut connector = if origin.scheme_str() == Some("https") { SECURE.clone() } else { PLAIN.clone() };
        let stream = timeout(OPEN_TIMEOUT, connector.call(origin.clone()))
            .await
            .map_err(|_| NetError::Connect(format!("no handshake within {} s", OPEN_TIMEOUT.as_secs())))?
            .map_err(|error| NetError::Connect(describe(&*error)))?;
        let (sender, driver) = http1::handshake(stream).await.map_err(|error| NetError::Connect(describe(&error)))?;
        Ok(Box::new(Self { origin, sender, driver: Some(driver) }))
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
