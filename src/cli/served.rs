//! A running Sentinel that a command reaches over HTTP.

use anyhow::{Result, anyhow};
use secrecy::{ExposeSecret, SecretString};
use sentinel_actors::json::{Object, Raw};
use sentinel_actors::{Error, Remote, net};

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
        self.remote.ask(query, &variables).await.map_err(with_release_advice)
    }

    /// Whether an MCP server at this URL is this Sentinel.
    pub fn is_at(&self, url: &str) -> bool {
        let [Some(own), Some(other)] = [&self.url, url].map(|url| url::Url::parse(url).ok()) else { return false };
        own.origin() == other.origin()
            || (own.port() == other.port() && is_loopback_url(&self.url) && is_loopback_url(url))
    }
}

/// The commands' queries are fixed, so a name in one can be unknown only to another release.
fn with_release_advice(error: Error) -> anyhow::Error {
    match &error {
        Error::Unavailable(why)
            if ["Unknown field", "Unknown argument", "Unknown type"].iter().any(|it| why.starts_with(it)) =>
        {
            anyhow!("the running Sentinel is an earlier release than this command; restart it with this one ({why})")
        }
        _ => error.into(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_the_server_lacks_is_explained_and_other_errors_stay_as_they_are() {
        let unknown = Error::Unavailable(r#"Unknown field "grantId" on type "ToolDecision"."#.into());
        assert!(with_release_advice(unknown).to_string().starts_with("the running Sentinel is an earlier release"));
        assert!(with_release_advice(Error::Unavailable("no answer".into())).is::<Error>());
    }
}
