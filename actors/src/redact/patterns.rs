//! Recognizes secrets in text: by known token formats, and by the name or option that they follow.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{Secrecy, looks_random};
use super::{REDACTED, hide};

/// The number of bytes that is enough to recognize any token format.
pub(super) const MAX_TOKEN_BYTES: usize = 1024;

/// Matches known token formats. The named groups capture the surrounding text, which is kept.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = r#"(?x-u)
          -----BEGIN[A-Z\x20]*PRIVATE\x20KEY-----(?su:.*?)(?:-----END[A-Z\x20]*-----|$)
        | \b(?:sk-[\w-]{16,} | [rs]k_(?:live|test)_\w{16,} | pypi-AgE[\w-]{20,}
             | glpat-[\w-]{16,} | xox[abeprs]-[\w-]{10,} | (?:AKIA|ASIA)[0-9A-Z]{16} | AIza[\w-]{30,}
             | npm_\w{30,} | hf_\w{30,} | snt_[0-9a-f]{64} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)
        | gh[pousr]_[0-9A-Za-z]{36} \w* | \bgh[pousr]_\w{20,} | github_pat_\w{20,}
        | (?<netrc>\bmachine\s+[\w.-]+\s+login\s+[\w.@+-]+\s+password\s+)[!-~]+
        | (?<scheme>\b(?:(?i:bearer)|Basic)\x20+)[\w.~+/=-]{12,}
        | (?<hook>hooks\.slack\.com/\w+/ | discord(?:app)?\.com/api/webhooks/ | webhook\.office\.com/\w+/
             | api\.telegram\.org/bot | [?&](?:sig|X-Amz-Signature|X-Goog-Signature)=)[\w/@:%+=-]{8,}
        | (?<user>://[\w.%+-]*:)(?u:[^\x00-\x20@/])+(?:@(?u:[^\x00-\x20@/"',;?])+)*(?<at>@)
        | (?<open>\b(?:PASSWORD|(?i:with\x20password|identified\x20by))\x20' | (?i:<(?:password|secret|token)>)
             | \b(?i:cookie):\x20)(?u:[^\n"'<])+
    "#;
    Regex::new(shapes).expect("the pattern is valid")
});

/// Matches what comes before the value in `NAME=value`, `name: value`, `"name": "value"` and `--name value`, where the
/// name contains part of a secret word.
static NAMES: LazyLock<Regex> = LazyLock::new(|| {
    let shape = r#"(?xi-u) (?<name>[\w-]{0,40}(?:pass|pwd|secret|token|key|auth|credential|cookie)[\w-]{0,20})
                   (?:\\?["']?\x20*(?<sign>=>?|:)\x20*|\x20+)"#;
    Regex::new(shape).expect("the pattern is valid")
});

/// Programs that take a password after a short option, and that option.
const PASSWORD_OPTIONS: &[(&str, &str)] = &[
    ("mysql", " -p"),
    ("mariadb", " -p"),
    ("sshpass", " -p "),
    ("sshpass", " -p"),
    ("docker login", " -p "),
    ("mongo", " -p "),
    ("redis-cli", " -a "),
    ("sqlcmd", " -P "),
    ("curl", " -u "),
    ("curl", " -u"),
    ("curl", " --user "),
    ("curl", " --user="),
];
/// How far after a program's name its options are looked for.
const MAX_COMMAND_BYTES: usize = 256;

pub(super) fn without_tokens(text: &str) -> Cow<'_, str> {
    // Every format is longer than this, or has punctuation. Most keys and labels are such words.
    if text.len() < 20 && text.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Cow::Borrowed(text);
    }
    let mut text = Cow::Borrowed(text);
    if TOKENS.is_match(&text) {
        text = TOKENS
            .replace_all(&text, format!("${{netrc}}${{scheme}}${{user}}${{hook}}${{open}}{REDACTED}${{at}}"))
            .into_owned()
            .into();
    }
    hide(&text, values_in(&text)).map_or(text, Cow::Owned)
}

/// The values that follow the name of a secret, or an option that takes one.
fn values_in(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if (memchr::memchr3(b':', b'=', b'-', text.as_bytes()).is_some() || text.contains('_')) && NAMES.is_match(text) {
        found.extend(named_values(text));
    }
    if text.contains(" -") {
        found.extend(PASSWORD_OPTIONS.iter().flat_map(|(program, option)| option_values(text, program, option)));
    }
    found
}

/// Where the secrets in a result are. Unlike the record, a result may be source code that the caller has to work with.
pub(super) fn places_of_secrets(text: &str) -> Vec<Range<usize>> {
    let tokens = TOKENS.captures_iter(text).filter_map(|found| {
        let (whole, kept) =
            (found.get(0)?, ["netrc", "scheme", "user", "hook", "open"].iter().find_map(|name| found.name(name)));
        Some(kept.map_or(whole.start(), |kept| kept.end())..found.name("at").map_or(whole.end(), |at| at.start()))
    });
    let tokens = tokens.filter(|token| !is_prose(&text[token.clone()]));
    tokens.chain(values_in(text).into_iter().filter(|value| !is_code(text, value))).collect()
}

/// Whether it is words that happen to have a token's shape, as in `Bearer authentication` and `sk-learn-is-a-library`.
fn is_prose(token: &str) -> bool {
    let is_words =
        token.matches('-').count() > 2 && token.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    (is_words && token.starts_with("sk-"))
        || ["authentication", "authorization"].contains(&&*token.trim_end_matches('.').to_ascii_lowercase())
}

/// Whether the value after a secret's name is an operator, a type, a variable or a call.
fn is_code(text: &str, value: &Range<usize>) -> bool {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "str", "string", "bool", "boolean", "int", "number", "bytes", "none", "null", "nil", "undefined", "true", "false", "await",
        "new",
    ];
    const OWNERS: &[&str] =
        &["self", "this", "os", "env", "process", "config", "settings", "args", "options", "request"];
    let before = &text[text.floor_char_boundary(value.start.saturating_sub(64))..value.start];
    let word = text[value.clone()].trim_end_matches([',', ';', ')']);
    let name = &word[..word.find(|letter: char| !letter.is_ascii_alphabetic() && letter != '_').unwrap_or(word.len())];
    let (rest, is_quoted) = (&word[name.len()..], before.ends_with(['"', '\'']));
    let is_names = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_.".contains(&byte));
    let ends_expression = text[value.start + word.len()..].starts_with([',', ';', ')']);
    let is_spaced = before.ends_with(' ');
    word.starts_with("${")
        || (!is_quoted && word.starts_with('=') && is_names(word.trim_matches(['=', ':'])))
        || (!is_quoted && is_spaced && ends_expression && is_names(word))
        || (!is_quoted && rest.starts_with('.') && word.split_once(['(', '[']).is_some_and(|(path, _)| is_names(path)))
        || word.starts_with("{{")
        || (!is_quoted && !name.is_empty() && (rest.starts_with(['(', '[', '<']) || rest.starts_with("::")))
        || (!is_quoted && rest.starts_with('.') && OWNERS.contains(&name))
        || (!is_quoted && rest.is_empty() && WORDS.iter().any(|known| known.eq_ignore_ascii_case(name)))
        || (!is_quoted && rest.is_empty() && before.trim_end_matches([' ', '=', ':']).ends_with(name))
}

fn named_values(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let found = NAMES.captures_at(text, from)?;
            from = found.get(0)?.end();
            let (name, sign, rest) = (&found["name"], found.name("sign").map(|sign| sign.as_str()), &text[from..]);
            let is_value = match sign {
                None if name.starts_with('-') => !rest.starts_with('-'),
                None => name.contains('_') && looks_random(first_word(rest)),
                // A shell's PWD is the working folder.
                Some(_) => !(name == "PWD" && rest.starts_with('/')),
            };
            let least = if looks_random(first_word(rest)) { Secrecy::Possible } else { Secrecy::Likely };
            if !is_value || Secrecy::of(name) < least {
                continue;
            }
            let value = value_at(text, from);
            from = value.end;
            // In prose, a colon is often followed by a short word.
            if value.len() >= if sign == Some(":") { super::MIN_SECRET_BYTES } else { 1 } {
                return Some(value);
            }
        }
    })
}

/// Reads only a little, because it is asked about every name in a text.
fn first_word(text: &str) -> &str {
    text[..text.floor_char_boundary(48)]
        .trim_start_matches(['"', '\'', '\\'])
        .split([' ', '"', '\'', '\\', ';', '&', '\n'])
        .next()
        .unwrap_or_default()
}

fn option_values<'a>(text: &'a str, program: &'a str, option: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut read = 0;
    text.match_indices(program).filter_map(move |(start, _)| {
        // The name may be that of a folder, as in /var/lib/mysql.
        if text[..start].ends_with('/') && !text[..start].ends_with("bin/") {
            return None;
        }
        let command = text.get(start.max(read)..text.floor_char_boundary(start + MAX_COMMAND_BYTES))?;
        let command = command.split(['\n', '|', ';', '&']).next()?;
        let at = start.max(read) + command.find(option)? + option.len();
        let value = value_at(text, at);
        read = value.end;
        let is_ports = text[value.clone()]
            .split_once(':')
            .is_some_and(|(one, other)| [one, other].iter().all(|port| port.parse::<u16>().is_ok()));
        Some(value).filter(|value| !value.is_empty() && !is_ports)
    })
}

/// Finds the value that starts here. It is what quotes or braces enclose, or else one word.
fn value_at(text: &str, at: usize) -> Range<usize> {
    const PAIRS: [[&str; 2]; 4] = [["\\\"", "\\\""], ["\"", "\""], ["'", "'"], ["{", "}"]];
    let pair = PAIRS.into_iter().find(|[opening, _]| text[at..].starts_with(opening));
    // Only a connection string puts a value in braces, and it goes on with a semicolon.
    let pair = pair.filter(|[opening, _]| *opening != "{" || is_in_braces(&text[at..]));
    if pair.is_some_and(|[quote, _]| is_closing_quote(text, at, quote)) {
        return at..at;
    }
    let mut start = at + pair.map_or(0, |[opening, _]| opening.len());
    for scheme in ["bearer ", "basic ", "token ", "apikey "] {
        let has_scheme = text.get(start..start + scheme.len()).is_some_and(|word| word.eq_ignore_ascii_case(scheme));
        start += if has_scheme { scheme.len() } else { 0 };
    }
    let rest = &text[start..];
    let ends_value = |(at, letter): &(usize, char)| match pair {
        Some([_, closing]) => *letter == '\n' || (rest[*at..].starts_with(closing) && !rest[..*at].ends_with('\\')),
        None if *letter == ';' => starts_with_setting(&rest[at + 1..]),
        None => *letter <= ' ' || "&\"'\\".contains(*letter),
    };
    start..start + rest.char_indices().find(ends_value).map_or(rest.len(), |(at, _)| at)
}

fn is_in_braces(text: &str) -> bool {
    let start = &text[..text.floor_char_boundary(MAX_COMMAND_BYTES)];
    start.split_once('}').is_none_or(|(_, after)| after.is_empty() || after.starts_with([';', ' ', '"', '\'', '\n']))
}

/// Whether this quote ends a word that began before the name, as in `grep 'password=' file`.
fn is_closing_quote(text: &str, at: usize, quote: &str) -> bool {
    let before = text[text.floor_char_boundary(at.saturating_sub(MAX_COMMAND_BYTES))..at].rsplit('\n').next();
    let ends_word = text[at + quote.len()..].starts_with([' ', ';', '|', ')', ',']);
    quote != "{" && ends_word && before.is_some_and(|before| before.matches(quote).count() % 2 == 1)
}

/// Whether a connection string goes on here with its next `Name=`, or has ended.
fn starts_with_setting(text: &str) -> bool {
    let after_name = text.trim_start_matches(|letter: char| letter.is_ascii_alphabetic() || letter == ' ');
    text.is_empty()
        || text.starts_with([' ', '"', '\'', '\n'])
        || (after_name.len() < text.len() && after_name.starts_with('='))
}
