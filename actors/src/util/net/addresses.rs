//! Which addresses lead to this machine or to a private network.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;

/// The addresses that are not on the public internet, from IANA's registries of special-purpose addresses.
static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 ::/127 64:ff9b:1::/48 fc00::/7 fe80::/9 ff00::/8";
    ranges.split_whitespace().map(|range| range.parse().expect("the range is valid")).collect()
});

/// Loopback, link-local and multicast addresses count as private.
pub(crate) fn is_private(address: IpAddr) -> bool {
    PRIVATE.iter().any(|range| range.contains(&address.to_canonical()))
}

pub fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}
