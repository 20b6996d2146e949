//! The ways in which a server may read a resource's URI.

use std::borrow::Cow;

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
    pub lenient: Vec<String>,
}

pub(super) fn readings(uri: &str) -> Readings {
    let bare = normalized(trim(split_query(uri).0));
    let without_fragment = normalize(trim(uri.split('#').next().unwrap_or(uri))).into_owned();
    // C stops at a NUL, Java servers drop `;parameters`, and path libraries drop a trailing slash.
    let cut = normalized(trim(bare.split(['\0', ';']).next().unwrap_or(&bare)));
    let trimmed = |uri: &str| trim(trim(uri).trim_end_matches('/')).to_owned();
    let mut lenient = vec![trimmed(&bare), trimmed(&cut), cut, without_fragment];
    // A URL parser also folds the host's case and drops a default port. A file's host is ignored by many.
    if let Ok(mut url) = url::Url::parse(uri) {
        if url.scheme() == "file" {
            let _ = url.set_host(None);
        }
        let _ = (url.set_username(""), url.set_password(None));
        lenient.extend([normalized(split_query(url.as_str()).0), normalize(url.as_str()).into_owned()]);
    }
    Readings { bare, literal: normalized(uri), lenient }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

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
