//! HTTP endpoints, and sending requests to them.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{
    AUTHORIZATION, CONTENT_TYPE, HOST, HeaderName, HeaderValue, LOCATION, PROXY_AUTHORIZATION, SET_COOKIE, USER_AGENT,
};
use http::{HeaderMap, Method, Uri};
use http_body_util::Full;

use super::connect::Route;
use super::connection::{Connection, Request};
use super::cookies::Cookies;
use super::error::NetError;
use super::pool::Pool;
use super::response::{Body, Response};
use super::tokens::TokenSource;
use crate::util::describe;
use crate::util::lock::Lock;

const MAX_REDIRECTS: usize = 5;
const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// A URL with the headers that every request to it carries.
#[derive(Clone)]
pub struct Endpoint {
    pub uri: Uri,
    pub headers: HeaderMap,
    /// Clones share these. Without them, a cookie lasts only through one request's redirects.
    cookies: Option<Arc<Lock<Cookies>>>,
    tokens: Option<Arc<dyn TokenSource>>,
}

// The token source keeps its state behind locks that stay usable after a panic.
impl std::panic::UnwindSafe for Endpoint {}
impl std::panic::RefUnwindSafe for Endpoint {}

impl Endpoint {
    /// Validates the URL and headers. The error never quotes the URL or a header value, which may contain a secret.
    pub fn new<'a>(url: &str, headers: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, String> {
        let mut url = match url::Url::parse(url) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
                return Err("the URL must start with http:// or https://".into());
            }
            Err(error) => return Err(format!("the URL is not valid ({error})")),
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the URL holds a user name or password; send them in an Authorization header instead".into());
        }
        url.set_fragment(None);
        let uri: Uri = url.as_str().parse().map_err(|error| format!("the URL is not valid ({error})"))?;
        let mut endpoint = Self { uri: uri.clone(), headers: HeaderMap::new(), cookies: None, tokens: None };
        endpoint.set_header(USER_AGENT.as_str(), concat!("sentinel/", env!("CARGO_PKG_VERSION")))?;
        endpoint.set_header(HOST.as_str(), uri.authority().map_or("", |host| host.as_str()))?;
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

    /// Returns the URL without its query, so that it is safe to show.
    pub fn shown(&self) -> String {
        let (scheme, host) = (self.uri.scheme_str(), self.uri.authority().map(|host| host.as_str()));
        format!("{}://{}{}", scheme.unwrap_or("http"), host.unwrap_or_default(), self.uri.path())
    }

    /// Returns this endpoint with `path` appended to its path.
    pub fn join(&self, path: &str) -> Result<Self, String> {
        let query = self.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let joined = Self::new(&format!("{}/{path}{query}", self.shown().trim_end_matches('/')), [])?;
        Ok(Self { uri: joined.uri, ..self.clone() })
    }

    pub(crate) fn with_tokens(self, tokens: Arc<dyn TokenSource>) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    /// Returns this endpoint with a cookie jar of its own.
    pub(crate) fn keeping_cookies(&self) -> Self {
        Self { cookies: Some(Arc::default()), ..self.clone() }
    }

    /// Returns this endpoint with the cookies that it has now, and with no jar for further ones.
    pub(crate) fn with_fixed_cookies(&self) -> Self {
        let mut fixed = Self { cookies: None, ..self.clone() };
        self.cookies.iter().for_each(|cookies| cookies.lock().add_to(&mut fixed.headers));
        fixed
    }

    /// Follows a link within this origin. The headers hold credentials, so they must not go to another.
    pub(crate) fn follow(&self, link: &str) -> Option<Self> {
        let base = url::Url::parse(&self.uri.to_string()).ok()?;
        let target = base.join(link.trim()).ok().filter(|target| target.origin() == base.origin())?;
        Some(Self { uri: Self::new(target.as_str(), []).ok()?.uri, ..self.clone() })
    }

    /// Sends one request. It is sent again only after an answer that says it was not carried out: a redirect with 307
    /// or 308, or the refusal of a token that can be renewed.
    pub async fn send(&self, method: Method, json: impl Into<Bytes>) -> Result<Response, NetError> {
        let (mut endpoint, body, source) = (Cow::Borrowed(self), json.into(), &self.tokens);
        let mut token = match source {
            Some(source) => match source.cached() {
                Some(token) => token,
                None => source.token().await,
            },
            None => Ok(None),
        };
        let mut is_retry = false;
        loop {
            let sent = token.map_err(NetError::Unauthorized)?;
            sent.iter().for_each(|token| drop(endpoint.to_mut().headers.insert(AUTHORIZATION, token.clone())));
            let response = Self::follow_redirects(&mut endpoint, &method, &body).await?;
            let Some(source) = source.as_ref().filter(|_| matches!(response.status().as_u16(), 401 | 403)) else {
                return Ok(response);
            };
            let (status, headers) = (response.status(), response.headers().clone());
            token = source.refused(sent, status, &headers, is_retry).await;
            if token == Ok(None) {
                return Ok(response);
            }
            is_retry = true;
        }
    }

    async fn follow_redirects(
        endpoint: &mut Cow<'_, Self>,
        method: &Method,
        body: &Bytes,
    ) -> Result<Response, NetError> {
        let mut redirects = 0;
        loop {
            let response = endpoint.send_once(method, body).await?;
            if response.headers().contains_key(SET_COOKIE) {
                endpoint.to_mut().cookies.get_or_insert_default().lock().store(response.headers());
            }
            let is_redirect = matches!(response.status().as_u16(), 307 | 308) && redirects < MAX_REDIRECTS;
            match is_redirect.then(|| endpoint.follow(response.headers().get(LOCATION)?.to_str().ok()?)).flatten() {
                Some(next) => (*endpoint, redirects) = (Cow::Owned(next), redirects + 1),
                None => return Ok(response),
            }
        }
    }

    pub(crate) async fn send_once(&self, method: &Method, body: &Bytes) -> Result<Response, NetError> {
        let pool = Pool::current();
        loop {
            let (mut connection, is_new) = match pool.take(&self.uri) {
                Some(idle) => (idle, false),
                None => (Box::pin(Connection::open(self.uri.clone())).await?, true),
            };
            let request = self.request(method, body, &connection.route);
            let mut failure = match connection.send(request).await {
                Ok(response) => return Ok(Body::attach(response, connection, pool)),
                Err(failure) => failure,
            };
            // The server may have closed an idle connection. If nothing was written, retry on another connection.
            match failure.take_message() {
                Some(_) if !is_new => {}
                Some(_) => return Err(NetError::Connect(describe(failure.error()))),
                None => return Err(NetError::Broken(describe(failure.error()))),
            }
        }
    }

    fn request(&self, method: &Method, body: &Bytes, route: &Route) -> Request {
        let mut request = Request::new(Full::new(body.clone()));
        *request.method_mut() = method.clone();
        *request.headers_mut() = self.headers.clone();
        if method == Method::POST {
            request.headers_mut().entry(CONTENT_TYPE).or_insert(JSON);
        }
        self.cookies.iter().for_each(|cookies| cookies.lock().add_to(request.headers_mut()));
        *request.uri_mut() = match route {
            Route::ToServer => self.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default(),
            Route::ToProxy(credentials) => {
                request.headers_mut().extend(credentials.clone().map(|value| (PROXY_AUTHORIZATION, value)));
                self.uri.clone()
            }
        };
        request
    }

    pub async fn post(&self, json: impl Into<Bytes>) -> Result<Response, NetError> {
        self.send(Method::POST, json).await
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;
    use tokio::sync::mpsc;

    use super::*;
    use crate::util::net::pool::MAX_CLOSING;
    use crate::util::net::read_body;

    const SIZED: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

    /// Starts a server that gives every request the same reply, for up to `max_requests` per connection. It reports the
    /// connection's number after each reply, having first closed the connection if that reply was the last.
    async fn server(reply: &'static str, max_requests: usize) -> (Endpoint, mpsc::UnboundedReceiver<usize>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Endpoint::new(&format!("http://{}", listener.local_addr().unwrap()), []).unwrap();
        let (report, reports) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            for number in 1.. {
                let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
                for left in (0..max_requests).rev() {
                    while lines.next_line().await.ok().flatten().is_some_and(|line| !line.is_empty()) {}
                    let Ok(()) = lines.get_mut().write_all(reply.as_bytes()).await else { break };
                    if left == 0 {
                        lines.get_mut().shutdown().await.unwrap();
                    }
                    report.send(number).unwrap();
                }
            }
        });
        (endpoint, reports)
    }

    async fn get(endpoint: &Endpoint) -> Result<Vec<u8>, NetError> {
        read_body(endpoint.clone().send(Method::GET, Bytes::new()).await?, 100).await
    }

    #[tokio::test]
    async fn one_connection_carries_request_after_request_however_the_replies_are_framed() {
        let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n";
        for (reply, body) in [(SIZED, "ok"), (chunked, "ok"), ("HTTP/1.1 204 No Content\r\n\r\n", "")] {
            let (endpoint, mut connections) = server(reply, 300).await;
            for _ in 0..300 {
                assert_eq!(get(&endpoint).await.unwrap(), body.as_bytes());
                assert_eq!(connections.recv().await, Some(1), "{reply}");
            }
        }
    }

    #[tokio::test]
    async fn a_connection_that_closed_while_idle_is_replaced() {
        let (endpoint, mut connections) = server(SIZED, 1).await;
        for number in 1..=3 {
            assert_eq!(get(&endpoint).await.unwrap(), b"ok");
            assert_eq!(connections.recv().await, Some(number));
        }
    }

    #[tokio::test]
    async fn requests_that_are_answered_early_still_arrive_whole_but_only_so_many_are_kept() {
        const SIZE: usize = 32 << 20;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Endpoint::new(&format!("http://{}", listener.local_addr().unwrap()), []).unwrap();
        let answer_early = async || {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            while !lines.next_line().await.unwrap().unwrap().is_empty() {}
            lines.get_mut().write_all(SIZED.as_bytes()).await.unwrap();
            lines.into_inner()
        };
        let (request, mut unread) = (Bytes::from(vec![b'x'; SIZE]), Vec::new());
        for _ in 0..=MAX_CLOSING {
            let (rest, response) = tokio::join!(answer_early(), endpoint.post(request.clone()));
            assert_eq!(read_body(response.unwrap(), 100).await.unwrap(), b"ok");
            unread.push(rest);
        }
        for (index, rest) in unread.iter_mut().enumerate().rev() {
            let is_whole = tokio::io::copy(rest, &mut tokio::io::sink()).await.is_ok_and(|size| size == SIZE as u64);
            assert_eq!(is_whole, index < MAX_CLOSING, "request {index}");
        }
    }

    #[tokio::test]
    async fn a_request_that_may_have_arrived_is_not_sent_again() {
        for reply in ["", "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nok"] {
            let (endpoint, mut connections) = server(reply, 1).await;
            assert!(matches!(get(&endpoint).await, Err(NetError::Broken(_))), "{reply}");
            assert_eq!((connections.recv().await, connections.try_recv().ok()), (Some(1), None));
        }
    }
}
