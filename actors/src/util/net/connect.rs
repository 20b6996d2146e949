//! Opens a stream to a server, directly or through the proxy that the environment names.

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderValue, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use tower_service::Service;

use super::error::NetError;
use super::{is_loopback, tls};
use crate::util::describe;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for the TCP connection, the proxy's answer and the TLS handshake together.
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);

static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
pub(super) trait Stream: hyper::rt::Read + hyper::rt::Write + Send + Unpin {}
impl<T: hyper::rt::Read + hyper::rt::Write + Send + Unpin> Stream for T {}

pub(super) enum Route {
    /// The stream ends at the server, perhaps through a tunnel.
    ToServer,
    /// The stream ends at a proxy, which needs each request's whole URL, and perhaps these credentials.
    ToProxy(Option<HeaderValue>),
}

type Opened = Result<(Box<dyn Stream>, Route), String>;

/// Tries the other way if the first fails, because servers that are reached directly are often missing from
/// `NO_PROXY`. A name without a dot is most likely such a server.
pub(super) async fn open(origin: &Uri) -> Result<(Box<dyn Stream>, Route), NetError> {
    let host = origin.host().unwrap_or_default();
    let direct = async || Ok((connect(tcp(), origin).await?, Route::ToServer));
    let opened: Opened = match PROXIES.intercept(origin).filter(|_| !is_loopback(host)) {
        None => direct().await,
        Some(proxy) if host.contains(['.', ':']) => first_of(through(&proxy, origin), direct()).await,
        Some(proxy) => first_of(direct(), through(&proxy, origin)).await,
    };
    opened.map_err(NetError::Connect)
}

async fn first_of(first: impl Future<Output = Opened>, second: impl Future<Output = Opened>) -> Opened {
    match first.await {
        Ok(opened) => Ok(opened),
        Err(why) => second.await.map_err(|other| format!("{why}; and {other}")),
    }
}

async fn through(proxy: &Intercept, origin: &Uri) -> Opened {
    let (address, credentials) = (proxy.uri(), proxy.basic_auth().cloned());
    let opened = match address.scheme_str() {
        Some("socks5" | "socks5h") => {
            let socks =
                proxy.raw_auth().into_iter().fold(SocksV5::new(address.clone(), tcp()), |socks, (user, password)| {
                    socks.with_auth(user.into(), password.into())
                });
            connect(socks, origin).await.map(|stream| (stream, Route::ToServer))
        }
        _ if is_https(origin) => {
            let tunnel = Tunnel::new(address.clone(), with_tls(tcp(), address));
            let tunnel = credentials.into_iter().fold(tunnel, Tunnel::with_auth);
            connect(tunnel, origin).await.map(|stream| (stream, Route::ToServer))
        }
        _ => connect(tcp(), address).await.map(|stream| (stream, Route::ToProxy(credentials))),
    };
    opened.map_err(|why| format!("through the proxy {}: {why}", address.host().unwrap_or_default()))
}

async fn connect<C>(transport: C, url: &Uri) -> Result<Box<dyn Stream>, String>
where
    C: Service<Uri, Response: Connection + Stream + 'static, Future: Send + 'static>,
    C::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let connecting = with_tls(transport, url).call(url.clone());
    match tokio::time::timeout(OPEN_TIMEOUT, connecting).await {
        Ok(Ok(stream)) => Ok(Box::new(stream)),
        Ok(Err(error)) => Err(describe(&*error)),
        Err(_) => Err(format!("no handshake within {} s", OPEN_TIMEOUT.as_secs())),
    }
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp
}

fn with_tls<C>(transport: C, url: &Uri) -> HttpsConnector<C> {
    HttpsConnector::from((transport, tls::config_for(url)))
}

fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_this_machine_goes_direct() {
        for host in ["localhost", "app.localhost.", "127.0.0.9", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"] {
            assert!(super::is_loopback(host), "{host}");
        }
        assert!(!super::is_loopback("localhost.example") && !super::is_loopback("10.0.0.1"));
    }
}
