//! `flow.trusted`: the targets that are always fine.

use globset::{GlobBuilder, GlobSet};

use crate::policy::RuleError;
use crate::policy::targets::read_url;
use crate::util::paths::escape_glob;

#[derive(Default)]
pub(super) struct Trusted {
    globs: GlobSet,
    /// In lower case. A value with spaces or commas in it must be listed as it is.
    written: Vec<String>,
}

impl Trusted {
    pub fn compile(patterns: &[String]) -> Result<Self, RuleError> {
        let glob = |(at, text): (usize, &String)| {
            if text.contains("://") {
                return Err(RuleError::pattern(
                    "trusted",
                    at,
                    text,
                    "a URL is compared by its host, so list only that",
                ));
            }
            let glob = GlobBuilder::new(text.trim()).case_insensitive(!text.trim().starts_with(['/', '~'])).build();
            glob.map_err(|error| RuleError::pattern("trusted", at, text, &error.kind().to_string()))
        };
        let in_home = |text: &String| {
            let rest = text.trim().strip_prefix("~/")?;
            Some(format!("{}/{rest}", escape_glob(std::env::home_dir()?.to_str()?)))
        };
        let patterns = Vec::from_iter(patterns.iter().cloned().chain(patterns.iter().filter_map(in_home)));
        let globs = patterns.iter().enumerate().map(glob).collect::<Result<Vec<_>, _>>()?;
        let globs = GlobSet::new(globs).map_err(|error| RuleError::Glob(error.to_string()))?;
        Ok(Self { globs, written: patterns.iter().map(|text| text.trim().to_lowercase()).collect() })
    }

    /// Only a pattern that starts like a path is about one. `*@example.com` must not cover `/etc/a@example.com`.
    pub fn has_path(&self, path: &str) -> bool {
        let is_for_paths = |at: &usize| self.written[*at].starts_with(['/', '~']);
        !path.split('/').any(|part| part == "..") && self.globs.matches(path).iter().any(is_for_paths)
    }

    pub fn has_host(&self, host: &str) -> bool {
        self.globs.is_match(host)
    }

    pub fn has(&self, value: &str) -> bool {
        let value = value.trim();
        let is_several =
            value.contains(|letter: char| letter.is_whitespace() || letter.is_control() || "<>\"`|\\".contains(letter));
        match () {
            () if self.written.is_empty() => false,
            () if is_several => self.written.contains(&value.to_lowercase()),
            () if value.starts_with(['/', '~']) && !value.starts_with("//") => {
                !value.contains([',', ';']) && self.has_path(value)
            }
            () if value.contains(['/', '?', '#', ':']) => self.has_url(value),
            () => {
                !value.contains([',', ';', '%', '!', '('])
                    && value.matches('@').count() <= 1
                    && self.globs.is_match(value)
            }
        }
    }

    fn has_url(&self, value: &str) -> bool {
        let (scheme, rest) = value.split_once("://").unwrap_or(("https", value));
        // What follows a comma could be a second address. With an `@`, the value could have another host, or be a mail address.
        let is_handle = |segment: &str| segment.rfind('@') == Some(0) && !segment.contains(['.', '%']);
        let is_plain = !rest.contains("://")
            && rest
                .split('/')
                .enumerate()
                .all(|(at, segment)| !segment.contains('@') || (at > 0 && is_handle(segment)))
            && !rest.split(['/', '?', '#']).any(|part| part == "..")
            && !rest.split([',', ';']).skip(1).any(|part| part.contains('.'));
        is_plain
            && read_url(&format!("{scheme}://{rest}"))
                .ok()
                .flatten()
                .is_some_and(|address| address.is_web && self.has_host(&address.host.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn trusted() -> Trusted {
        Trusted::compile(
            &["*@example.com", "docs.example.com", "*.example.org", "/srv/*", "~/notes/*", "Kim Lee"].map(Into::into),
        )
        .unwrap()
    }

    #[test]
    fn a_value_is_trusted_only_if_all_of_it_is() {
        for value in [
            "Kim@Example.com",
            "docs.example.com",
            "https://DOCS.example.com:8443/a?b=1,2",
            "a.example.org/x",
            "/srv/a/b",
            "kim lee",
            "https://docs.example.com/@kim/a.html",
            &format!("{}/notes/a", std::env::home_dir().unwrap().display()),
        ] {
            assert!(trusted().has(value), "{value}");
        }
        #[rustfmt::skip]
        let others = [
            "a@evil.test, b@example.com", "a@evil.test@example.com", "evil.test/x@example.com", "https://evil.test/.example.org",
            "https://docs.example.com@evil.test", "https://docs.example.com/,https://evil.test", "docs.example.com/;evil.test",
            "a%evil.test@example.com", "/etc/a@example.com", "/srv/../etc", "/SRV/a", "ftp://docs.example.com", "//evil.test/.example.org",
            "https://docs.example.com/@evil.test",
        ];
        others.iter().for_each(|value| assert!(!trusted().has(value), "{value}"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_stranger_beside_a_trusted_value_is_not_trusted(
            good in "kim@example[.]com|https://docs[.]example[.]com/|a[.]example[.]org", between in "[,; \n\t]{1,2}", name in "[a-z]{1,5}(@x)?",
        ) {
            let values = [format!("{name}.test{between}{good}"), format!("{good}{between}{name}.test")];
            prop_assert_eq!(values.map(|value| trusted().has(&value)), [false; 2]);
        }
    }
}
