//! The entries of `confine.hosts`.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use url::Host;

use crate::util::net::is_private;

const WEB_PORTS: [u16; 2] = [80, 443];

/// A host, or with `*.` every host below a domain, and perhaps a port.
#[derive(Clone, Debug)]
pub struct HostPattern {
    host: Host,
    is_wildcard: bool,
    port: Option<u16>,
}

/// Gives a host its one spelling, and splits off the port.
pub(super) fn split(authority: &str) -> Option<(Host, Option<u16>)> {
    let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (authority, None),
    };
    Some((Host::parse(host.strip_suffix('.').unwrap_or(host)).ok()?, port))
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (is_wildcard, rest) = text.trim().strip_prefix("*.").map_or((false, text.trim()), |rest| (true, rest));
        match split(rest).filter(|_| !rest.contains('*')) {
            Some((host, port)) if !is_wildcard || matches!(host, Host::Domain(_)) => {
                Ok(Self { host, is_wildcard, port })
            }
            _ => {
                Err(format!("{text:.100?} is not a host; write it as api.example.com, *.example.org or 127.0.0.1:9000"))
            }
        }
    }
}

impl HostPattern {
    pub(super) fn matches(&self, host: &Host, port: u16) -> bool {
        let is_named = match (&self.host, host) {
            (Host::Domain(domain), Host::Domain(name)) if self.is_wildcard => {
                name.strip_suffix(domain).is_some_and(|start| start.len() > 1 && start.ends_with('.'))
            }
            (listed, host) => listed == host,
        };
        is_named && self.port.map_or(WEB_PORTS.contains(&port), |listed| listed == port)
    }
}

/// Whoever owns a name can point it anywhere, so a private address must itself be listed.
pub(super) fn may_reach(patterns: &[HostPattern], address: SocketAddr) -> bool {
    let literal = match address.ip().to_canonical() {
        IpAddr::V4(address) => Host::Ipv4(address),
        IpAddr::V6(address) => Host::Ipv6(address),
    };
    let is_listed = |host: &Host| patterns.iter().any(|pattern| pattern.matches(host, address.port()));
    !is_private(address.ip())
        || is_listed(&literal)
        || (address.ip().is_loopback() && is_listed(&Host::Domain("localhost".into())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn allows(pattern: &str, authority: &str) -> bool {
        let (host, port) = split(authority).unwrap();
        pattern.parse::<HostPattern>().unwrap().matches(&host, port.unwrap())
    }

    #[test]
    fn a_host_without_a_port_means_the_webs_two() {
        assert!(allows("API.example.com", "api.example.com.:443") && allows("api.example.com", "api.example.com:80"));
        assert!(
            !allows("api.example.com", "api.example.com:22") && !allows("api.example.com:22", "api.example.com:443")
        );
        assert!(allows("[::1]:9000", "[0::1]:9000") && allows("127.0.0.1:9000", "0x7f.1:9000"));
        for wrong in ["", "*", "https://example.com", "example.com/a", "a.*.com", "*.127.0.0.1", "a.com:x"] {
            assert!(wrong.parse::<HostPattern>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_private_address_must_be_listed_itself() {
        let patterns = ["db.example.com:80", "10.0.0.2", "localhost:9000"].map(|text| text.parse().unwrap());
        let reaches = |address: &str| may_reach(&patterns, address.parse().unwrap());
        assert!(reaches("203.0.114.1:80") && reaches("10.0.0.2:80") && reaches("127.0.0.1:9000"));
        assert!(!reaches("10.0.0.1:80") && !reaches("127.0.0.1:80") && !reaches("[::ffff:169.254.0.1]:80"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_wildcard_covers_only_what_is_below_its_domain(label in "[a-z]{1,8}", domain in "[a-z]{1,8}[.]org") {
            let covers = |host: String| allows(&format!("*.{domain}"), &format!("{host}:443"));
            let (below, beside, above) = (format!("{label}.{domain}"), format!("{label}{domain}"), format!("{domain}.{label}.com"));
            prop_assert!(covers(below) && !covers(beside) && !covers(above) && !covers(domain.clone()));
        }
    }
}
