//! What a request shows of who sent it. This is kept for as long as a stream lasts, while the request is not.

use std::net::IpAddr;

use actix_web::HttpRequest;
use actix_web::dev::RequestHead;
use actix_web::http::Method;
use actix_web::http::header::{self, AsHeaderName, HeaderMap, HeaderName};

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

pub struct Credentials {
    pub key: Option<Box<str>>,
    pub origin: Option<Box<str>>,
    /// There is no origin, or it names the host that the request is for.
    pub is_origin_of_host: bool,
    pub has_loopback_host: bool,
    pub is_cross_site: bool,
    pub may_be_a_page: bool,
    /// It comes from this machine, and not through a proxy.
    pub is_direct: bool,
}

impl Credentials {
    pub fn of(request: &HttpRequest) -> Self {
        Self::of_head(request.head(), request.match_info().as_str())
    }

    /// `path` must be decoded, as it is for routing.
    pub fn of_head(head: &RequestHead, path: &str) -> Self {
        let text = |name| header_text(&head.headers, name);
        let (host, origin, site) = (text(header::HOST).unwrap_or_default(), text(header::ORIGIN), text(FETCH_SITE));
        // Over plain HTTP, a page's same-origin GET has neither `Origin` nor `Sec-Fetch-Site`.
        let is_query_by_get =
            head.method == Method::GET && ["/graphql", "/agent"].iter().any(|route| path.starts_with(route));
        let is_forwarded = head.headers.keys().map(HeaderName::as_str).any(|name| {
            name.starts_with("x-forwarded-")
                || ["forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip"].contains(&name)
        });
        Self {
            key: bearer(&head.headers).map(Into::into),
            origin: origin.map(Into::into),
            is_origin_of_host: origin.is_none_or(|origin| {
                origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
            }),
            has_loopback_host: is_loopback_name(host),
            is_cross_site: site.is_some_and(|site| site != "same-origin" && site != "none"),
            may_be_a_page: origin.is_some() || site.is_some() || is_query_by_get,
            is_direct: !is_forwarded && head.peer_addr.is_some_and(|peer| peer.ip().to_canonical().is_loopback()),
        }
    }
}

/// Returns a header's value. A value that is not text is returned as U+FFFD, so that it matches nothing.
pub fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("\u{fffd}"))
}

/// Returns the bearer key. Credentials of any other scheme are returned as an empty key, which matches nothing.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    header_text(headers, header::AUTHORIZATION).map(|credentials| match credentials.split_once(' ') {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => key,
        _ => "",
    })
}

pub fn is_loopback_name(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|digit| digit.is_ascii_digit()))
        .map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
