//! Servers registered through the API, in the form that the ledger stores.

use serde::{Deserialize, Serialize};
use url::Host;

use super::server::Provenance;
use super::{Server, StdioGateway, logical};
use crate::types::error::{Error, Result};
use crate::util::net::Endpoint;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Registration {
    Http(HttpRegistration),
    Logical { name: String, prefix: Option<String> },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HttpRegistration {
    pub name: String,
    pub url: String,
    pub prefix: String,
    pub auth_header: Option<String>,
    pub auth_token: Option<String>,
}

impl Registration {
    pub fn name(&self) -> &str {
        let (Self::Http(HttpRegistration { name, .. }) | Self::Logical { name, .. }) = self;
        name
    }

    /// Builds the server. Returns `None` for a logical server on a node that has no stdio gateway.
    pub fn server(&self, gateway: Option<&StdioGateway>) -> Option<Server> {
        match self {
            Self::Logical { name, prefix: None } => Some(gateway?.server(name, true)),
            Self::Logical { name, prefix: Some(prefix) } => Some(gateway?.server(name, true).prefix(prefix)),
            Self::Http(http) => {
                let server = Server {
                    provenance: Provenance::Registered,
                    ..Server::http(&http.name, &http.url).prefix(&http.prefix)
                };
                Some(http.credential().into_iter().fold(server, |server, (header, value)| server.header(header, value)))
            }
        }
    }
}

impl HttpRegistration {
    fn credential(&self) -> Option<(&str, String)> {
        let token = self.auth_token.as_deref().filter(|token| !token.is_empty())?;
        let header = self.auth_header.as_deref().filter(|header| !header.is_empty()).unwrap_or("Authorization");
        let lacks_scheme = self.auth_header.as_deref().is_none_or(str::is_empty) && !token.contains(' ');
        Some((header, if lacks_scheme { format!("Bearer {token}") } else { token.to_owned() }))
    }

    /// Validates the registration, and returns its URL in a form that is safe to display.
    pub(super) fn check(&self, allowed_hosts: &[String]) -> Result<String> {
        logical::check_server_name(&self.name)?;
        logical::check_server_name(&self.prefix)
            .map_err(|_| Error::Invalid("toolPrefix must be a plain name with a dot, such as \"gh.\"".into()))?;
        let credential = self.credential();
        let endpoint = Endpoint::new(&self.url, credential.iter().map(|(header, value)| (*header, &**value)));
        let endpoint = endpoint.map_err(|why| Error::Invalid(format!("baseUrl: {why}")))?;
        let host = endpoint.uri.host().unwrap_or_default();
        let is_local = match Host::parse(host) {
            // These two dotless names reach a cloud's metadata service.
            Ok(Host::Domain(name)) => !name.contains('.') && !["metadata", "instance-data"].contains(&&*name),
            Ok(Host::Ipv4(address)) => address.is_loopback(),
            Ok(Host::Ipv6(address)) => address.is_loopback(),
            Err(_) => false,
        };
        if !is_local && !allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host)) {
            return Err(Error::Invalid(format!(
                "baseUrl: the host {host} is neither loopback nor a dotless service name; add it to [registration] allow_hosts to accept it"
            )));
        }
        Ok(endpoint.shown())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_service_names_loopback_and_listed_hosts_can_be_registered() {
        let accepts = |url: &str| {
            let registration = HttpRegistration {
                name: "a".into(),
                url: url.into(),
                prefix: "a.".into(),
                auth_header: None,
                auth_token: None,
            };
            registration.check(&["tools.example".into()]).is_ok()
        };
        for url in ["http://mcp-sandbox:7001", "http://127.0.0.1:1/mcp", "http://[::1]/", "https://TOOLS.example/mcp"] {
            assert!(accepts(url), "{url}");
        }
        for url in [
            "http://other.example",
            "http://192.0.2.1",
            "http://3221225985",
            "http://[2001:db8::1]",
            "file:///x",
            "http://a@b",
        ] {
            assert!(!accepts(url), "{url}");
        }
    }
}
