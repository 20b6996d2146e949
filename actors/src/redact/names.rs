//! Recognizes secrets by their names.

use crate::util::spelling::words;

#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "accesskey", "apikeys", "auth", "authorization", "bearer", "cookie", "cookies", "credential", "credentials", "jwt",
    "pass", "passwords", "privatekey", "pwd", "secretkey", "secrets", "sshpass",
];
/// These count also at the end of a longer word, as in `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] = &["apikey", "passphrase", "passwd", "password", "secret", "token"];
/// A name that ends in one of these says something about a secret, as `token_count` does.
#[rustfmt::skip]
const DESCRIBING_WORDS: &[&str] = &[
    "budget", "cost", "count", "counts", "enabled", "expires", "expiry", "index", "length", "limit", "method", "mode",
    "policy", "rate", "required", "size", "stdin", "total", "ttl", "type", "usage", "used",
];
/// So does a name that starts with one of these.
const AMOUNTS: &[&str] = &["max", "min", "num", "total"];
/// Before `key`, each of these makes it an identifier.
#[rustfmt::skip]
const IDENTIFIER_KINDS: &[&str] = &[
    "board", "cache", "column", "dedup", "epic", "field", "foreign", "group", "idempotency", "issue", "item", "lookup",
    "object", "parent", "partition", "primary", "project", "public", "routing", "row", "sort", "space", "ticket",
];
/// Before `key`, each of these makes it a credential.
const CREDENTIAL_KINDS: &[&str] = &["access", "admin", "api", "encryption", "master", "private", "signing", "ssh"];
/// A shorter value of a key of unknown kind is more likely a word than a credential.
const MIN_UNKNOWN_KEY_BYTES: usize = 8;
const MIN_RANDOM_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Secrecy {
    Plain,
    /// The value is hidden under its name, but is often a path or a lookup key, which other text may show.
    Possible,
    /// A key of a kind that is not known.
    Likely,
    Certain,
}

impl Secrecy {
    /// Only whole words count: `apiKey` and `DB_PASSWORD` name secrets, `keyword` does not.
    pub fn of(name: &str) -> Self {
        let is_in = |list: &[&str], word: &str| list.iter().any(|known| known.eq_ignore_ascii_case(word));
        let (mut secrecy, mut previous) = (Self::Plain, "");
        for word in words(name) {
            let ends_in = |ending: &&str| word[word.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending);
            secrecy = secrecy.max(match () {
                () if is_in(SECRET_WORDS, word) || SECRET_ENDINGS.iter().any(ends_in) => Self::Certain,
                () if !word.eq_ignore_ascii_case("key") => Self::Plain,
                () if word.len() == name.len() || is_in(IDENTIFIER_KINDS, previous) => Self::Possible,
                () if is_in(CREDENTIAL_KINDS, previous) => Self::Certain,
                () => Self::Likely,
            });
            previous = word;
        }
        let is_about_secret =
            || is_in(DESCRIBING_WORDS, previous) || words(name).next().is_some_and(|first| is_in(AMOUNTS, first));
        if secrecy != Self::Plain && is_about_secret() { Self::Plain } else { secrecy }
    }

    /// Whether this value is worth masking in a result, where a wrong find hides what the caller needs.
    pub fn is_credential(self, value: &str) -> bool {
        value.len() >= super::MIN_SECRET_BYTES && self >= Self::Likely && self.spreads(value)
    }

    /// Whether this value is to be removed from other text too.
    pub fn spreads(self, value: &str) -> bool {
        match self {
            Self::Plain => false,
            Self::Possible => looks_random(value),
            Self::Likely => value.len() >= MIN_UNKNOWN_KEY_BYTES && !is_identifier(value),
            Self::Certain => true,
        }
    }
}

/// Whether it looks like a generated credential, as the `primary_key` of a storage account does.
pub(super) fn looks_random(value: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte);
    value.len() >= MIN_RANDOM_BYTES
        && value.bytes().all(is_plain)
        && !value.starts_with('/')
        && value.contains(|letter: char| letter.is_ascii_digit())
}

/// Whether it is a file's path, or a ticket's key such as `SHOP-1234`.
fn is_identifier(value: &str) -> bool {
    let is_ticket = |(project, number): (&str, &str)| {
        project.bytes().all(|byte| byte.is_ascii_uppercase()) && number.parse::<u32>().is_ok()
    };
    value.rsplit_once('/').is_some_and(|(_, name)| name.contains('.')) || value.split_once('-').is_some_and(is_ticket)
}

pub(crate) fn is_secret_name(name: &str) -> bool {
    Secrecy::of(name) != Secrecy::Plain
}
