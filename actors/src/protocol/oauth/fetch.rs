//! Requests to addresses that a server or an issuer has named, and that are therefore not trusted.

use std::time::Duration;

use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::util::net::{self, Endpoint, is_loopback, is_private};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 512 * 1024;

/// It uses HTTPS except on loopback, follows no redirect, and bounds each reply's size and time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetcher {
    may_reach_private: bool,
    /// The origin that the operator configured, which needs no check.
    server: Option<String>,
}

impl Fetcher {
    /// For an issuer that the operator has named.
    pub const CONFIGURED: Self = Self { may_reach_private: true, server: None };

    /// A server can send Sentinel to a private address only if it is on one itself, or its issuer is configured.
    pub(crate) async fn for_server(url: &str, has_configured_issuer: bool) -> Self {
        let Ok(url) = Url::parse(url) else { return Self { may_reach_private: false, server: None } };
        let may_reach_private = has_configured_issuer || leads_to_private(&url).await;
        Self { may_reach_private, server: Some(url.origin().ascii_serialization()) }
    }

    pub async fn check(&self, url: &str) -> Result<Url, String> {
        let parsed = Url::parse(url).map_err(|error| format!("an address in its metadata is not a URL ({error})"))?;
        let (origin, host) = (parsed.origin().ascii_serialization(), parsed.host_str().unwrap_or_default());
        if self.server.as_ref() == Some(&origin) {
            return Ok(parsed);
        }
        if parsed.scheme() != "https" && !(parsed.scheme() == "http" && is_loopback(host)) {
            return Err(format!("{}://{host} is not an HTTPS address, so it is not used", parsed.scheme()));
        }
        if !self.may_reach_private && leads_to_private(&parsed).await {
            return Err(format!(
                "{origin} is a private address; if that is meant, set `issuer` under the server's oauth"
            ));
        }
        Ok(parsed)
    }

    /// Returns `None` if there is no such document there.
    pub async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<Option<T>, String> {
        match self.send(Method::GET, url, &[], String::new()).await? {
            (status, _) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(format!("{} answered HTTP {status}; try again later", shown(url)))
            }
            (status, body) => Ok(serde_json::from_slice(&body).ok().filter(|_| status.is_success())),
        }
    }

    pub(super) async fn send(
        &self,
        method: Method,
        url: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<(StatusCode, Vec<u8>), String> {
        let exchange = async {
            self.check(url).await?;
            let endpoint = Endpoint::new(url, [("accept", "application/json")].iter().chain(headers).copied())?;
            let failed = |error| format!("no answer from {}: {error}", shown(url));
            let response = endpoint.send_once(&method, &body.into()).await.map_err(failed)?;
            Ok((response.status(), net::read_body(response, MAX_BODY_BYTES).await.map_err(failed)?))
        };
        let late = |_| Err(format!("no answer from {} within {TIMEOUT:?}", shown(url)));
        tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(late)
    }
}

pub(super) fn shown(url: &str) -> String {
    format!("{:.200}", url.split(['?', '#']).next().unwrap_or_default())
}

/// A name that does not resolve here can still be reached through a proxy, which then decides.
async fn leads_to_private(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let addresses = tokio::time::timeout(TIMEOUT, tokio::net::lookup_host((host.trim_matches(['[', ']']), 443)));
    is_loopback(host) || addresses.await.into_iter().flatten().flatten().any(|address| is_private(address.ip()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_public_server_cannot_point_at_a_private_or_unencrypted_address() {
        let public = Fetcher::for_server("https://203.0.113.7/mcp", false).await;
        for url in ["https://10.1.2.3/", "http://127.0.0.1:9/", "https://[::ffff:192.168.0.1]/", "https://0x7f.1/"] {
            assert!(public.check(url).await.unwrap_err().contains("private"), "{url}");
        }
        for url in ["http://203.0.113.8/", "javascript:alert(1)", "file:///etc/passwd"] {
            assert!(public.check(url).await.unwrap_err().contains("not an HTTPS"), "{url}");
        }
        assert!(public.check("https://203.0.113.8/token").await.is_ok());
        assert!(Fetcher::for_server("https://203.0.113.7/", true).await.check("https://10.1.2.3/").await.is_ok());
        assert!(Fetcher::for_server("http://127.0.0.1:1/", false).await.check("http://localhost:2/").await.is_ok());
    }
}
