//! Path operations that use only the text, because the paths may refer to another machine's file system.

/// Resolves `.`, `..` and repeated slashes. A relative path keeps the `..` that it cannot resolve.
pub(crate) fn normalize(path: &str) -> String {
    let absolute = path.starts_with('/');
    let mut segments: Vec<&str> = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." if absolute || segments.last().is_some_and(|last| *last != "..") => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    let joined = segments.join("/");
    if absolute { format!("/{joined}") } else { joined }
}

/// Normalizes `path`. A relative path is resolved against `base`.
pub(crate) fn resolve(base: &str, path: &str) -> String {
    if path.starts_with('/') { normalize(path) } else { normalize(&format!("{base}/{path}")) }
}

/// Returns `path` relative to `folder`, or `None` if it is outside. Both must be normalized. Only whole segments match.
pub(crate) fn within<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Returns the glob that matches exactly this text.
pub fn escape_glob(text: &str) -> String {
    globset::escape(text).replace('\\', "\\\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_dots_before_comparing() {
        assert_eq!(normalize("/a/./b//../../../c/"), "/c");
        assert_eq!(normalize("a/../../b"), "../b");
        assert_eq!(resolve("/sandbox", "../etc"), "/etc");
    }

    #[test]
    fn compares_whole_segments() {
        assert_eq!(within("/srv/docs/a", "/srv/docs"), Some("a"));
        assert_eq!(within("/srv/docs", "/srv/docs"), Some(""));
        assert_eq!(within("/srv/docs-private", "/srv/docs"), None);
        assert_eq!(within("/etc", "/"), Some("etc"));
    }
}
