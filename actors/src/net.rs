//! Outgoing HTTP, with pooled connections and TLS.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
pub use http::Method;
use http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use http::{HeaderMap, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::error::describe;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Under the five seconds after which Node and uvicorn close an idle connection. A request that meets
/// that close may or may not have arrived, and so could not be sent again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub type Response = http::Response<Incoming>;

#[derive(Debug, thiserror::Error)]
pub enum NetError {
    /// Nothing was sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    /// The request may have arrived.
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("the reply is larger than the limit of {0} bytes (max_message_size)")]
    TooLarge(usize),
}

type Pool = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

thread_local! {
    // Pools are per thread, so that a call's connection is driven by the thread that runs the call.
    static PLAIN: Pool = pool(tls_config(rustls::RootCertStore::empty()));
    static SECURE: Pool = pool(SYSTEM_TRUST.clone());
}

/// Reading the system's certificates takes tens of milliseconds, so it waits for the first https URL.
static SYSTEM_TRUST: LazyLock<rustls::ClientConfig> = LazyLock::new(|| {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    tls_config(roots)
});

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly with only a C compiler")]
fn tls_config(roots: rustls::RootCertStore) -> rustls::ClientConfig {
    rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default TLS versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

fn pool(tls: rustls::ClientConfig) -> Pool {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(connector)
}

/// A URL with the headers that every request to it carries.
#[derive(Clone)]
pub struct Endpoint {
    pub uri: Uri,
    pub headers: HeaderMap,
}

impl Endpoint {
    /// The error never repeats the URL or a header's value, since either may hold a secret.
    pub fn new<'a>(url: &str, headers: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let mut url = url::Url::parse(url).map_err(|error| format!("the URL is not valid ({error})"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err("the URL must start with http:// or https://".into());
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the URL holds a user name or password; send them in an Authorization header instead".into());
        }
        url.set_fragment(None);
        let uri = url.as_str().parse().map_err(|error| format!("the URL is not valid ({error})"))?;
        let mut endpoint = Self { uri, headers: HeaderMap::new() };
        headers.into_iter().try_for_each(|(name, value)| endpoint.set_header(name, value))?;
        Ok(endpoint)
    }

    pub fn set_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        let header = HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a valid header name"))?;
        let value = HeaderValue::try_from(value).map_err(|_| format!("the header {name} holds a control character"))?;
        self.headers.insert(header, value);
        Ok(())
    }

    pub fn bearer(mut self, key: &str) -> Result<Self, String> {
        self.set_header("authorization", &format!("Bearer {}", key.trim())).map(|()| self)
    }

    /// The URL without its query, which is safe to show.
    pub fn shown(&self) -> String {
        let (scheme, host) = (self.uri.scheme_str(), self.uri.authority().map(|host| host.as_str()));
        format!("{}://{}{}", scheme.unwrap_or("http"), host.unwrap_or_default(), self.uri.path())
    }

    /// The endpoint at `path` below this one.
    pub fn join(&self, path: &str) -> Result<Self, String> {
        let query = self.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let joined = Self::new(&format!("{}/{path}{query}", self.shown().trim_end_matches('/')), [])?;
        Ok(Self { uri: joined.uri, headers: self.headers.clone() })
    }

    /// Sends one request. Redirects are not followed: they would carry the headers to another host.
    pub async fn send(self, method: Method, json: impl Into<Bytes>) -> Result<Response, NetError> {
        let Self { uri, mut headers } = self;
        if method == Method::POST {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        let pool = if uri.scheme_str() == Some("https") { &SECURE } else { &PLAIN };
        let mut request = http::Request::new(Full::new(json.into()));
        *request.method_mut() = method;
        *request.uri_mut() = uri;
        *request.headers_mut() = headers;
        pool.with(|pool| pool.request(request)).await.map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), describe);
            if error.is_connect() { NetError::Connect(cause) } else { NetError::Broken(cause) }
        })
    }

    pub async fn post(&self, json: impl Into<Bytes>) -> Result<Response, NetError> {
        self.clone().send(Method::POST, json).await
    }
}

/// The next piece of a body, or `None` at its end.
pub async fn chunk(body: &mut Incoming) -> Result<Option<Bytes>, NetError> {
    while let Some(frame) = body.frame().await {
        if let Ok(data) = frame.map_err(|error| NetError::Broken(describe(&error)))?.into_data() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

pub async fn read_body(response: Response, limit: usize) -> Result<Vec<u8>, NetError> {
    let (mut body, mut whole) = (response.into_body(), Vec::new());
    while let Some(data) = chunk(&mut body).await? {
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
