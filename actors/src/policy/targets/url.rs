//! The host that a URL leads to.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use url::{Host, Url};

const NETWORK_SCHEMES: [&str; 5] = ["http:", "https:", "ws:", "wss:", "ftp:"];
/// The endings of names that only a local network resolves.
const LOCAL_DOMAINS: [&str; 6] = [".localhost", ".local", ".localdomain", ".internal", ".lan", ".home.arpa"];

#[derive(Clone, Debug)]
pub(in crate::policy) struct Address {
    pub host: Host,
    pub port: Option<u16>,
    /// Its scheme is http or https.
    pub is_web: bool,
}

impl Address {
    /// An IPv6 address that carries an IPv4 one counts as that.
    pub fn ip(&self) -> Option<IpAddr> {
        let address = match self.host {
            Host::Domain(_) => return None,
            Host::Ipv4(address) => return Some(address.into()),
            Host::Ipv6(address) => address,
        };
        let carried = match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => None,
            [0, 0, 0, 0, 0 | 0xffff, 0 | 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low))),
            _ => None,
        };
        Some(carried.map_or(address.into(), IpAddr::from))
    }

    /// Names are not looked up, so one that DNS points at a private address is not seen.
    pub fn is_private(&self) -> bool {
        match (&self.host, self.ip()) {
            (Host::Domain(name), _) => !name.contains('.') || LOCAL_DOMAINS.iter().any(|domain| name.ends_with(domain)),
            (_, address) => address.is_some_and(crate::util::net::is_private),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.host)?;
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

pub(super) fn is_on_network(text: &str) -> bool {
    let text = text.trim_start().as_bytes();
    NETWORK_SCHEMES
        .iter()
        .any(|scheme| text.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme.as_bytes())))
}

/// Gives a host its one spelling: lower case, Punycode, no final dot, and an address in the usual notation.
pub(in crate::policy) fn host_of(text: &str) -> Option<Host> {
    match Host::parse(text).ok()? {
        Host::Domain(name) if name.ends_with('.') => Host::parse(name.trim_end_matches('.')).ok(),
        host => Some(host),
    }
}

/// `None` is a URL that leads nowhere.
pub(in crate::policy) fn read(text: &str) -> Result<Option<Address>, &'static str> {
    let text = text.trim_matches(|letter| letter <= ' ');
    if text == "about:blank" {
        return Ok(None);
    }
    let url = Url::parse(text).map_err(|_| "it is not a whole URL, such as https://example.com/")?;
    let authority = text.split_once(':').map_or("", |(_, rest)| rest).trim_start_matches('/');
    let authority = authority.split(['/', '?', '#']).next().unwrap_or_default();
    if authority.contains(|letter| letter == '\\' || letter <= ' ') || authority.matches('@').count() > 1 {
        return Err("URL parsers disagree on its host");
    }
    let host = url.host_str().and_then(host_of).filter(|_| url.scheme() != "file").ok_or("it names no host")?;
    Ok(Some(Address { host, port: url.port_or_known_default(), is_web: ["http", "https"].contains(&url.scheme()) }))
}
