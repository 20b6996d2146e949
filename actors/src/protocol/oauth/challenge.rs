//! The `WWW-Authenticate: Bearer` header, with which a server says what it needs.

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;
use serde::{Deserialize, Serialize};

const MAX_HEADER_BYTES: usize = 16 * 1024;

/// This is stored, encrypted, so its fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Challenge {
    pub resource_metadata: Option<String>,
    pub scopes: Vec<String>,
    pub error: Option<String>,
}

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).into_iter().filter(|value| value.len() <= MAX_HEADER_BYTES);
        values.filter_map(|value| value.to_str().ok()).find_map(Self::parse)
    }

    fn parse(header: &str) -> Option<Self> {
        let mut challenges = http_auth::ChallengeParser::new(header).map_while(Result::ok);
        let Some(bearer) = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            // Parameters that do not parse still leave the well-known addresses to try.
            return header.split_whitespace().next()?.eq_ignore_ascii_case("bearer").then(Self::default);
        };
        let parameter = |wanted: &str| {
            bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, it)| it.to_unescaped())
        };
        Some(Self {
            resource_metadata: parameter("resource_metadata"),
            scopes: parameter("scope").unwrap_or_default().split_whitespace().map(Into::into).collect(),
            error: parameter("error"),
        })
    }

    pub fn lacks_scope(&self) -> bool {
        self.error.as_deref() == Some("insufficient_scope")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_the_bearer_challenge_among_others() {
        let header = r#"Basic realm="a, Bearer b", bearer Scope="read write", resource_metadata="https://a.test/m""#;
        let challenge = Challenge::parse(header).unwrap();
        assert_eq!(challenge.scopes, ["read", "write"]);
        assert_eq!(challenge.resource_metadata.as_deref(), Some("https://a.test/m"));
        assert_eq!(Challenge::parse(r#"Basic realm="Bearer""#), None);
        assert_eq!(Challenge::parse("Bearer resource_metadata=https://unquoted.test/m"), Some(Challenge::default()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_quoted_text_passes_for_a_parameter(realm in "[ -~]{0,40}") {
            let quoted = realm.replace('\\', "\\\\").replace('"', "\\\"");
            let challenge = Challenge::parse(&format!("Bearer realm=\"{quoted}\", scope=\"a\"")).unwrap();
            prop_assert_eq!(challenge, Challenge { scopes: vec!["a".into()], ..Challenge::default() });
        }
    }
}
