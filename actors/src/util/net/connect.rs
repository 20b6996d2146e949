//! Opens a stream to a server, directly or through the proxy that the environment names.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{HeaderValue, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::{ClientConfig, RootCertStore};
use tower_service::Service;

use super::error::NetError;
use crate::util::describe;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for the TCP connection, the proxy's answer and the TLS handshake together.
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);

static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
static NO_ROOTS: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| tls_config(RootCertStore::empty()));
/// Reading the system's certificates takes tens of milliseconds, so it is deferred until the first https URL.
static SYSTEM_ROOTS: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    tls_config(roots)
});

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
    HttpsConnector::from((transport, if is_https(url) { SYSTEM_ROOTS.clone() } else { NO_ROOTS.clone() }))
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly with only a C compiler")]
fn tls_config(roots: RootCertStore) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default TLS versions");
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
}

fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

pub(crate) fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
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
