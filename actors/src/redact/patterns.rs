//! Recognizes secrets by their key names and by known token formats.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::REDACTED;

#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "accesskey", "accesstoken", "apikey", "apikeys", "apitoken", "auth", "authorization", "authtoken", "bearer",
    "clientsecret", "cookie", "cookies", "credential", "credentials", "jwt", "key", "pass", "passphrase", "passwd",
    "password", "passwords", "privatekey", "pwd", "secret", "secretkey", "secrets", "token",
];

/// Whether a key names a secret. Only whole words match: `apiKey` and `DB_PASSWORD` do, `keyword` does not.
pub(crate) fn is_secret_name(name: &str) -> bool {
    words(name).any(|word| SECRET_WORDS.iter().any(|secret| secret.eq_ignore_ascii_case(word)))
}

/// Like [`is_secret_name`], but excludes a bare `key`. Its value is often a path or a lookup key, which must not be
/// redacted from the surrounding text.
pub(super) fn is_surely_secret_name(name: &str) -> bool {
    is_secret_name(name) && !name.eq_ignore_ascii_case("key")
}

/// Splits a name at non-letters and at the case changes in `camelCase` and `APIKey`.
fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_ascii_alphabetic()).flat_map(|mut run| {
        std::iter::from_fn(move || {
            let letters = run.as_bytes();
            let starts_word = |at: &usize| {
                letters[*at].is_ascii_uppercase()
                    && (letters[at - 1].is_ascii_lowercase() || letters.get(at + 1).is_some_and(u8::is_ascii_lowercase))
            };
            let (word, rest) = run.split_at((1..letters.len()).find(starts_word).unwrap_or(letters.len()));
            run = rest;
            (!word.is_empty()).then_some(word)
        })
    })
}

/// The number of bytes that is enough to recognize any token format.
pub(super) const MAX_TOKEN_BYTES: usize = 1024;

/// Matches known token formats. The named groups capture the surrounding text, which is kept.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = r#"(?x-u)
          -----BEGIN[A-Z\x20]*PRIVATE\x20KEY-----(?su:.*?)(?:-----END[A-Z\x20]*-----|$)
        | \b(?:sk-[\w-]{16,} | [rs]k_(?:live|test)_\w{16,} | gh[pousr]_\w{20,} | github_pat_\w{20,}
             | glpat-[\w-]{16,} | xox[abeprs]-[\w-]{10,} | (?:AKIA|ASIA)[0-9A-Z]{16} | AIza[\w-]{30,}
             | npm_\w{30,} | hf_\w{30,} | snt_[0-9a-f]{64} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)
        | (?<scheme>\b(?:(?i:bearer)|Basic)\x20+)[\w.~+/=-]{12,}
        | (?<user>://[\w.%+-]*:)(?u:[^\x00-\x20@/])+(?<at>@)
    "#;
    Regex::new(shapes).expect("the pattern is valid")
});

/// Matches `NAME=value`, `name: value` and `"name": "value"`, where the name contains part of a secret word.
static ASSIGNMENTS: LazyLock<Regex> = LazyLock::new(|| {
    let shape = r#"(?xi-u) (?<lead>(?<name>[\w-]{0,40}(?:pass|secret|token|key|authorization|credential|cookie)[\w-]{0,20})
                   \\?["']?\x20*[:=]\x20*\\?["']?(?:(?:bearer|basic)\x20)?) (?u:[^\x00-\x20&"'\\]){4,}"#;
    Regex::new(shape).expect("the pattern is valid")
});

pub(super) fn without_tokens(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    if TOKENS.is_match(&text) {
        text = TOKENS.replace_all(&text, format!("${{scheme}}${{user}}{REDACTED}${{at}}")).into_owned().into();
    }
    if memchr::memchr2(b':', b'=', text.as_bytes()).is_some() && ASSIGNMENTS.is_match(&text) {
        let hide = |found: &Captures| match is_surely_secret_name(&found["name"]) {
            true => format!("{}{REDACTED}", &found["lead"]),
            false => found[0].to_owned(),
        };
        text = ASSIGNMENTS.replace_all(&text, hide).into_owned().into();
    }
    text
}
