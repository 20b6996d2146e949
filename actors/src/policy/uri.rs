//! The ways in which a server may read a resource's URI.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::util::paths;

/// The spelling of a URI that is recorded and that rules name: escapes are decoded, and then dot segments resolved.
pub(crate) fn normalize(uri: &str) -> Cow<'_, str> {
    let (path, suffix) = split_query(uri);
    normalize_path(path).map_or(Cow::Borrowed(uri), |path| Cow::Owned(path + suffix))
}

/// Splits a URI before its query or fragment.
pub(super) fn split_query(uri: &str) -> (&str, &str) {
    uri.split_at(uri.find(['?', '#']).unwrap_or(uri.len()))
}

/// Takes all that follows the authority for the path. `None` if there is no scheme.
fn normalize_path(uri: &str) -> Option<String> {
    let (scheme, rest) = uri.split_once(':')?;
    // URL parsers drop tabs and line breaks, and some read a backslash as a slash.
    let rest = percent_encoding::percent_decode_str(rest)
        .decode_utf8_lossy()
        .replace(['\t', '\r', '\n'], "")
        .replace('\\', "/");
    let (authority, path) = split_authority(&rest);
    let mut resolved = paths::normalize(path);
    if path.ends_with('/') && !resolved.ends_with('/') {
        resolved.push('/');
    }
    let scheme = trim(scheme).to_ascii_lowercase();
    let is_local_file = scheme == "file" && ["", "//localhost"].contains(&&*authority.to_ascii_lowercase());
    Some(format!("{scheme}:{}{resolved}", if is_local_file { "//" } else { authority }))
}

fn split_authority(rest: &str) -> (&str, &str) {
    rest.split_at(rest.strip_prefix("//").map_or(0, |after| 2 + after.find('/').unwrap_or(after.len())))
}

fn trim(text: &str) -> &str {
    text.trim_matches(|letter: char| letter.is_whitespace() || letter.is_control())
}

fn normalized(uri: &str) -> String {
    normalize_path(uri).unwrap_or_else(|| uri.to_owned())
}

pub(super) struct Readings {
    /// What a URL parser opens: the URI without its query, its fragment and the space around it.
    pub bare: String,
    /// What a server opens that only cuts off the scheme, so that `?` and `#` are part of the path.
    pub literal: String,
    /// What more lenient servers open. These can make a decision stricter, but no rule has to permit them.
    pub lenient: BTreeSet<String>,
}

pub(super) fn readings(uri: &str) -> Readings {
    let bare = normalized(trim(split_query(uri).0));
    let without_fragment = normalize(trim(uri.split('#').next().unwrap_or(uri))).into_owned();
    let mut lenient = BTreeSet::from([bare.clone(), without_fragment]);
    lenient.extend(parsed(uri).iter().flat_map(|url| [normalized(split_query(url).0), normalize(url).into_owned()]));
    // A server may have any combination of these habits.
    for habit in [fold_host, drop_parameters, cut_short, drop_trailing_slash] {
        lenient.extend(lenient.iter().map(|uri| habit(uri)).collect::<Vec<_>>());
    }
    Readings { bare, literal: normalized(uri), lenient }
}

/// A URL parser drops a default port and respells an address. Many servers ignore a user name, and a file's host.
fn parsed(uri: &str) -> Option<String> {
    let mut url = url::Url::parse(uri).ok()?;
    if url.scheme() == "file" {
        let _ = url.set_host(None);
    }
    let _ = (url.set_username(""), url.set_password(None));
    Some(url.into())
}

/// DNS ignores letter case, and a dot at the end of a name.
fn fold_host(uri: &str) -> String {
    let Some((scheme, rest)) = uri.split_once(':') else { return uri.to_owned() };
    let (authority, path) = split_authority(rest);
    format!("{scheme}:{}{path}", authority.to_lowercase().replace(".:", ":").trim_end_matches('.'))
}

/// Java servers drop the `;parameters` of each segment.
fn drop_parameters(uri: &str) -> String {
    let (path, suffix) = split_query(uri);
    let segments: Vec<_> = path.split('/').filter_map(|segment| segment.split(';').next()).collect();
    normalized(&segments.join("/")) + suffix
}

/// C stops at a NUL, and some parsers at the first `;`.
fn cut_short(uri: &str) -> String {
    normalize(trim(uri.split(['\0', ';']).next().unwrap_or(uri))).into_owned()
}

fn drop_trailing_slash(uri: &str) -> String {
    let (path, suffix) = split_query(uri);
    format!("{}{suffix}", trim(trim(path).trim_end_matches('/')))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_habits_of_lenient_servers_combine() {
        for (sent, opened) in [
            ("https://A.test/admin/", "https://a.test/admin"),
            ("https://a.test:443/admin;x", "https://a.test/admin"),
            ("https://me@a.test.:443/admin;x/?q", "https://a.test/admin"),
            ("file:///app/secret;x/a", "file:///app/secret/a"),
            ("file:///app/pub/..;/secret/a", "file:///app/secret/a"),
            ("db://PROD/x", "db://prod/x"),
        ] {
            assert!(readings(sent).lenient.contains(opened), "{sent}");
        }
    }

    #[test]
    fn every_spelling_of_a_path_has_one_name() {
        let spellings = [
            "file:///srv/docs/../../etc/passwd",
            "FILE:///srv/%2e%2E%2fetc/passwd",
            "file:///srv\\..\\etc//passwd",
            "file://localhost/etc/passwd",
            "file:/etc/pass\twd",
        ];
        assert_eq!(HashSet::from(spellings.map(normalize)), HashSet::from(["file:///etc/passwd".into()]));
        for unchanged in ["test://static-text", "demo://a/b/?q=../x", "urn:isbn:1"] {
            assert_eq!(normalize(unchanged), unchanged);
        }
    }
}
