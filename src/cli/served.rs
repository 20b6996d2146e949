//! A running Sentinel that a command reaches over HTTP.

use anyhow::Result;
use secrecy::{ExposeSecret, SecretString};
use sentinel_actors::json::{Object, Raw};
use sentinel_actors::{Remote, net};

use super::Global;
use crate::config::{Running, variable};

pub struct Served {
    remote: Remote,
    url: String,
}

impl Served {
    pub fn new(url: &str, key: Option<&SecretString>) -> Result<Self> {
        let remote = key.into_iter().try_fold(Remote::new(url)?, |remote, key| remote.key(key.expose_secret()))?;
        Ok(Self { remote, url: url.into() })
    }

    /// Runs an operation that selects one field, and returns that field's value.
    pub async fn ask(&self, query: &str, variables: Object<'_>) -> Result<Raw> {
        Ok(self.remote.ask(query, &variables).await?)
    }

    /// Whether an MCP server at this URL is this Sentinel.
    pub fn is_at(&self, url: &str) -> bool {
        let [Some(own), Some(other)] = [&self.url, url].map(|url| url::Url::parse(url).ok()) else { return false };
        own.origin() == other.origin()
            || (own.port() == other.port() && is_loopback_url(&self.url) && is_loopback_url(url))
    }
}

pub fn named_url(global: &Global) -> Option<String> {
    global.url.clone().or_else(|| ["GATEWAY_GRAPHQL_URL", "SENTINEL_GRAPHQL_URL"].into_iter().find_map(variable))
}

/// Trusts the certificate of this machine's `serve`. It is for the public name, and that `serve` is reached on loopback.
pub fn trusting(running: Option<Running>) -> Result<Option<Running>> {
    if let Some(Running { url, tls: Some(tls), .. }) = running.as_ref().filter(|it| it.url.starts_with("https:")) {
        net::pin_certificate(url::Url::parse(url)?.port(), tls.chain()?.swap_remove(0));
    }
    Ok(running)
}

pub fn is_loopback_url(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(url::Host::Domain("localhost")),
    })
}
