//! What secrets look like, by name and by shape.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::REDACTED;

#[rustfmt::skip]
const SECRET_WORDS: &[&str] = &[
    "accesskey", "accesstoken", "apikey", "apikeys", "apitoken", "auth", "authorization", "authtoken", "bearer",
    "clientsecret", "cookie", "cookies", "credential", "credentials", "jwt", "key", "pass", "passphrase", "passwd",
    "password", "passwords", "privatekey", "pwd", "secret", "secretkey", "secrets", "token",
];

/// Whether a key names a secret, judged by whole words: `apiKey` and `DB_PASSWORD` do, `keyword` does not.
pub(crate) fn is_secret_name(name: &str) -> bool {
    words(name).any(|word| SECRET_WORDS.iter().any(|secret| secret.eq_ignore_ascii_case(word)))
}

/// Splits at anything but a letter, and at the humps of `camelCase` and `APIKey`.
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

/// Enough of any token for its shape to be recognized.
pub(super) const LONGEST_TOKEN: usize = 1024;

/// The named groups are the context that stays.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = r#"(?x-u)
          -----BEGIN[A-Z\x20]*PRIVATE\x20KEY-----(?su:.*?)(?:-----END[A-Z\x20]*-----|$)
        | \b(?:sk-[\w-]{16,} | [rs]k_(?:live|test)_\w{16,} | gh[pousr]_\w{20,} | github_pat_\w{20,}
             | glpat-[\w-]{16,} | xox[abeprs]-[\w-]{10,} | (?:AKIA|ASIA)[0-9A-Z]{16} | AIza[\w-]{30,}
             | npm_\w{30,} | hf_\w{30,} | snt_[0-9a-f]{64} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)
        | (?<bearer>\b(?i:bearer)\x20+)[\w.~+/=-]{12,}
        | (?<user>://[\w.%+-]*:)(?u:[^\x00-\x20@/])+(?<at>@)
        | (?<name>(?i:password|passwd|secret|token|api[_-]?key|access[_-]?key)=["']?)(?u:[^\x00-\x20&"']){4,}
    "#;
    Regex::new(shapes).expect("the pattern is valid")
});

pub(super) fn without_tokens(text: &str) -> Cow<'_, str> {
    if !TOKENS.is_match(text) {
        return Cow::Borrowed(text);
    }
    TOKENS.replace_all(text, format!("${{bearer}}${{user}}${{name}}{REDACTED}${{at}}"))
}
