//! The patterns of `hosts`.

use std::net::IpAddr;

use ipnet::IpNet;
use url::Host;

use super::Certainty;
use crate::policy::targets::{Address, host_of};

pub(super) struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
    certainty: Certainty,
}

enum Hosts {
    Any,
    Private,
    Named(String),
    /// The names that end in this text, which starts with a dot.
    Below(String),
    Range(IpNet),
}

impl HostPattern {
    pub fn compile(text: &str, certainty: Certainty) -> Result<Self, String> {
        if let Ok(range) = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self { hosts: Hosts::Range(range), port: None, certainty });
        }
        if text.split_once('/').is_some_and(|(address, _)| address.parse::<IpAddr>().is_ok()) {
            return Err("after the slash comes a prefix length, up to 32 for IPv4 and 128 for IPv6".into());
        }
        if text.contains(['/', '@', '?', '#']) {
            return Err("write the host alone, without a scheme or a path, as in `docs.rs`".into());
        }
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| "its port must be a number up to 65535")?)),
            None => (text, None),
        };
        let parent = name.strip_prefix("*.");
        let is_name =
            |name: &str| name.split('.').all(|label| !label.is_empty() && !label.contains(['*', ',', ';', '{']));
        let hosts = match (host_of(parent.unwrap_or(name)), parent) {
            _ if name == "*" => Hosts::Any,
            _ if name.eq_ignore_ascii_case("private") => Hosts::Private,
            (Some(Host::Domain(name)), None) if is_name(&name) => Hosts::Named(name),
            (Some(Host::Domain(name)), Some(_)) if is_name(&name) => Hosts::Below(format!(".{name}")),
            (Some(Host::Ipv4(address)), None) => Hosts::Range(IpAddr::from(address).into()),
            (Some(Host::Ipv6(address)), None) => Hosts::Range(IpAddr::from(address).into()),
            _ => return Err("write a host, `*.example.com`, a range such as `10.0.0.0/8`, `private` or `*`".into()),
        };
        Ok(Self { hosts, port, certainty })
    }

    pub fn matches(&self, address: &Address) -> bool {
        // An IPv6 address that carries an IPv4 one may lead there, but is not sure to.
        let carried = || address.ip().filter(|_| self.certainty == Certainty::Possibly);
        self.port.is_none_or(|port| address.port.is_none_or(|own| own == port))
            && match (&self.hosts, &address.host) {
                (Hosts::Any, _) => true,
                (Hosts::Private, _) => address.is_private(),
                (Hosts::Named(name), Host::Domain(host)) => name == host,
                (Hosts::Below(ending), Host::Domain(host)) => host.ends_with(ending),
                (Hosts::Range(range), Host::Ipv4(ip)) => range.contains(&IpAddr::from(*ip)),
                (Hosts::Range(range), Host::Ipv6(ip)) => {
                    carried().into_iter().chain([(*ip).into()]).any(|ip| range.contains(&ip))
                }
                _ => false,
            }
    }
}
