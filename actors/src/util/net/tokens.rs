//! Access tokens that change while an endpoint is in use.

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, StatusCode};

/// The value of an `Authorization` header, or `None` for a request without one. An error says why none can be sent.
pub(crate) type Token = Result<Option<HeaderValue>, String>;

pub(crate) trait TokenSource: Send + Sync {
    /// The token, if it is at hand.
    fn cached(&self) -> Option<Token>;

    fn token(&self) -> BoxFuture<'_, Token>;

    /// The server answered 401 or 403. A token that is returned sends the request again, and `None` passes the answer
    /// on. `is_retry` says that it was sent again already.
    fn refused<'a>(
        &'a self,
        sent: Option<HeaderValue>,
        status: StatusCode,
        headers: &'a HeaderMap,
        is_retry: bool,
    ) -> BoxFuture<'a, Token>;
}
