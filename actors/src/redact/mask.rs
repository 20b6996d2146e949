//! Masks: replaces what a caller must not read with markers, and leaves the rest of a result as it is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;

use super::document::{content, is_json, literals};
use super::names::Secrecy;
use super::{Secrets, cards, patterns};
use crate::protocol::json::{self, Raw, RawValue};
use crate::util::spelling::words;

/// How many levels of JSON or Base64 inside a string are opened.
const MAX_ENCODING_DEPTH: usize = 3;
/// Longer Base64 that is not text is taken for an image or the like, which a marker would break.
const MAX_SHORT_BINARY_BYTES: usize = 64;
/// The members of an MCP message that say what it is, and not what a tool found.
const PROTOCOL_KEYS: &[&str] =
    &["type", "mimeType", "role", "method", "mode", "level", "resultType", "cacheScope", "progressToken"];
/// Before `token`, these make it a place in a list, which the caller must be able to send back.
const CURSOR_WORDS: &[&str] = &["page", "next", "continuation", "pagination", "progress", "sync", "cursor"];

static EMAILS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u:[\w.%+-])+@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}").expect("the pattern is valid"));
static MARKERS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[masked:(?:secret|email|card|pattern)\]").expect("the pattern is valid"));

#[derive(Clone)]
pub(crate) enum Find {
    Secrets,
    Emails,
    Cards,
    Pattern(Arc<Regex>),
}

impl Find {
    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Secrets, Self::Emails, Self::Cards];
        all.into_iter().find(|find| name.trim().to_lowercase().trim_end_matches('s') == find.label())
    }

    fn label(&self) -> &'static str {
        match self {
            Self::Secrets => "secret",
            Self::Emails => "email",
            Self::Cards => "card",
            Self::Pattern(_) => "pattern",
        }
    }
}

/// How many finds of each kind were masked.
pub(crate) type MaskCounts = BTreeMap<String, u64>;

pub(crate) struct Masker {
    finds: Vec<Find>,
    /// `None` unless secrets are masked.
    known: Option<Secrets>,
}

/// Where in a message a piece of JSON is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layer {
    /// Its keys and numbers are the protocol's.
    Message,
    /// All of it is a tool's own.
    Data,
}

impl Masker {
    pub fn new<'a>(finds: impl IntoIterator<Item = &'a Find>, known: &Secrets) -> Self {
        let finds: Vec<_> = finds.into_iter().cloned().collect();
        Self { known: finds.iter().any(|find| matches!(find, Find::Secrets)).then(|| known.clone()), finds }
    }

    /// Masks the result or the parameters of an MCP message.
    pub fn message(&self, message: Raw, counts: &mut MaskCounts) -> Raw {
        self.document(message, Layer::Message, counts)
    }

    /// Masks JSON that is all a tool's own.
    pub fn data(&self, data: Raw, counts: &mut MaskCounts) -> Raw {
        self.document(data, Layer::Data, counts)
    }

    fn document(&self, document: Raw, layer: Layer, counts: &mut MaskCounts) -> Raw {
        match self.json(document.get(), layer, 0, counts) {
            // Whatever goes wrong, the original must not get out.
            Some(masked) => RawValue::from_string(masked).unwrap_or_else(|_| json::Object::new().to_raw()),
            None => document,
        }
    }

    pub fn text(&self, text: String, counts: &mut MaskCounts) -> String {
        self.string(&text, 0, counts).unwrap_or(text)
    }

    /// This and the functions below return `None` if nothing is masked.
    fn plain(&self, text: &str, counts: &mut MaskCounts) -> Option<String> {
        let mut found: Vec<(Range<usize>, &str)> = Vec::new();
        for find in &self.finds {
            let ranges = match (find, &self.known) {
                (Find::Secrets, known) => known
                    .iter()
                    .flat_map(|known| known.places_in(text))
                    .chain(patterns::places_of_secrets(text))
                    .collect(),
                (Find::Emails, _) => EMAILS.find_iter(text).map(|found| found.range()).collect(),
                (Find::Cards, _) => cards::places_in(text),
                (Find::Pattern(pattern), _) => pattern.find_iter(text).map(|found| found.range()).collect(),
            };
            found.extend(ranges.into_iter().filter(|range| !range.is_empty()).map(|range| (range, find.label())));
        }
        found.sort_by_key(|(range, _)| range.start);
        let (mut masked, mut copied) = (String::new(), 0);
        for (Range { start, end }, label) in found {
            if start >= copied {
                masked.extend([&text[copied..start], &marker(label, counts)]);
            }
            copied = copied.max(end);
        }
        (copied > 0).then(|| masked + &text[copied..])
    }

    /// A string that holds JSON is masked as JSON, so that it stays valid.
    fn string(&self, text: &str, depth: usize, counts: &mut MaskCounts) -> Option<String> {
        if depth < MAX_ENCODING_DEPTH && is_json(text) {
            return self.json(text, Layer::Data, depth + 1, counts);
        }
        self.plain(text, counts)
    }

    fn value(&self, key: &str, text: &str, depth: usize, counts: &mut MaskCounts) -> Option<String> {
        let is_cursor = || words(key).any(|word| CURSOR_WORDS.iter().any(|cursor| cursor.eq_ignore_ascii_case(word)));
        if self.known.is_some() && Secrecy::of(key).is_credential(text) && !is_cursor() {
            return Some(marker(Find::Secrets.label(), counts));
        }
        // A file can also come as Base64, which a model can read.
        let is_encoded = ["blob", "data"].contains(&key) && depth < MAX_ENCODING_DEPTH;
        match is_encoded.then(|| BASE64_STANDARD.decode(text).ok()).flatten().map(String::from_utf8) {
            Some(Ok(inner)) if let Some(masked) = self.string(&inner, depth + 1, counts) => {
                Some(BASE64_STANDARD.encode(masked))
            }
            Some(_) if text.len() > MAX_SHORT_BINARY_BYTES => None,
            _ => self.string(text, depth, counts),
        }
    }

    /// Rewrites the text of valid JSON, which keeps its numbers and the order of its keys.
    fn json(&self, document: &str, layer: Layer, depth: usize, counts: &mut MaskCounts) -> Option<String> {
        let (mut masked, mut copied, mut read) = (String::new(), 0, 0);
        let mut replace = |old: &str, new: &str| {
            let start = old.as_ptr().addr() - document.as_ptr().addr();
            masked.extend([&document[copied..start], &json::text(new)]);
            copied = start + old.len();
        };
        // `data_below` is the nesting of the member of a message, if any, whose value is a tool's own.
        let (mut nesting, mut data_below, mut key, mut masked_keys) =
            (0_usize, None, std::borrow::Cow::Borrowed(""), 0);
        for (literal, rest) in literals(document).chain([(&document[document.len()..], "")]) {
            let between = &document[read..document.len() - rest.len() - literal.len()];
            read = document.len() - rest.len();
            for token in between.split_inclusive(['{', '}', '[', ']', ',', ':']) {
                let number = token.trim_end_matches(['{', '}', '[', ']', ',', ':']).trim();
                let is_data = layer == Layer::Data || data_below.is_some();
                if is_data && number.starts_with(|first: char| first.is_ascii_digit() || first == '-') {
                    self.value(&key, number, depth, counts).inspect(|new| replace(number, new));
                }
                nesting = (nesting + usize::from(token.ends_with(['{', '['])))
                    .saturating_sub(usize::from(token.ends_with(['}', ']'])));
                data_below =
                    data_below.filter(|below| nesting > *below || (nesting == *below && !token.ends_with(',')));
            }
            if literal.is_empty() {
                break;
            }
            let (text, is_data) = (content(literal), layer == Layer::Data || data_below.is_some());
            if !rest.trim_start().starts_with(':') {
                let is_protocol = !is_data && PROTOCOL_KEYS.contains(&&*key) && text.len() < MAX_SHORT_BINARY_BYTES;
                if !is_protocol && let Some(new) = self.value(&key, &text, depth, counts) {
                    replace(literal, &new);
                }
                continue;
            }
            if is_data && let Some(new) = self.plain(&text, counts) {
                // Two keys must not become the same one.
                masked_keys += 1;
                replace(literal, &if masked_keys == 1 { new } else { format!("{new} {masked_keys}") });
            }
            if !is_data && nesting == 1 && ["structuredContent", "data"].contains(&&*text) {
                data_below = Some(nesting);
            }
            key = text;
        }
        (copied > 0).then(|| masked + &document[copied..])
    }
}

fn marker(label: &str, counts: &mut MaskCounts) -> String {
    match counts.get_mut(label) {
        Some(count) => *count += 1,
        None => drop(counts.insert(label.into(), 1)),
    }
    format!("[masked:{label}]")
}

/// The first marker in any string of a JSON document.
pub(crate) fn marker_in(document: &RawValue) -> Option<String> {
    let could_have = |text: &str| text.contains("masked") || text.contains("\\u");
    let strings = could_have(document.get()).then(|| literals(document.get())).into_iter().flatten();
    strings
        .filter(|(literal, _)| could_have(literal))
        .find_map(|(literal, _)| Some(MARKERS.find(&content(literal))?.as_str().into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    const TOKEN: &str = "ghp_0123456789abcdefghijABCDEFGHIJ";

    fn masker() -> Masker {
        let pattern = Find::Pattern(Arc::new(Regex::new(r"EMP-\d{6}|text").unwrap()));
        Masker::new(&[Find::Secrets, Find::Emails, Find::Cards, pattern], &Secrets::default())
    }

    fn masked(message: Value) -> (Value, MaskCounts) {
        let mut counts = MaskCounts::new();
        (serde_json::from_str(masker().message(json::raw(&message), &mut counts).get()).unwrap(), counts)
    }

    #[test]
    fn each_find_becomes_a_marker() {
        for (text, expected) in [
            (&*format!("a {TOKEN}."), "a [masked:secret]."),
            ("DB_PASSWORD=hunter2\nHOST=db", "DB_PASSWORD=[masked:secret]\nHOST=db"),
            ("postgres://app:s3cret@db/x", "postgres://app:[masked:secret]@db/x"),
            ("password: hunter\npassword = correct.horse", "password: [masked:secret]\npassword = [masked:secret]"),
            ("machine h login u password zq81hh", "machine h login u password [masked:secret]"),
            (&*format!("x_{TOKEN}012345 pypi-AgEIcHlwaS5vcmcCJGFiY2RlZg"), "x_[masked:secret] [masked:secret]"),
            ("4111.1111.1111.1111, 4111  1111  1111  1111", "[masked:card], [masked:card]"),
            ("<ann@example.com>", "<[masked:email]>"),
            ("4111 1111 1111 1111 12 30", "[masked:card] 12 30"),
            ("id EMP-123456", "id [masked:pattern]"),
        ] {
            assert_eq!(masker().text(text.into(), &mut MaskCounts::new()), expected);
        }
    }

    #[test]
    fn source_code_and_cursors_stay_readable() {
        for text in [
            "let token = read_token();",
            "password: String,",
            "api_key=os.environ['KEY']",
            "TOKEN=${TOKEN}",
            "connect(password=password)",
            "token = None",
            "if token == other or password === '' or secret==given:",
            "let token = lexer.next();",
            "fn f(token: Token, x: u8)",
            "tokens.map(token => token.id)",
            "Bearer authentication is used by sk-learn-compatible-estimators",
            r#"{"nextPageToken": "a1b2c3d4e5f6a7b8c9", "token_count": 12, "at": 1767225600000}"#,
        ] {
            assert_eq!(masker().text(text.into(), &mut MaskCounts::new()), text);
        }
    }

    #[test]
    fn every_part_of_a_result_is_masked_and_stays_valid() {
        let data = |card: Value, [one, other]: [&str; 2], secret: &str| json!({"card": card, one: 1, other: 2, "password": secret});
        let result = |data: Value, token: &str| {
            json!({
                "content": [
                    {"type": "text", "text": data.to_string()},
                    {"type": "resource", "resource": {"blob": BASE64_STANDARD.encode(format!("x\n{token}"))}},
                    {"type": "image", "data": BASE64_STANDARD.encode([0xff; 90])},
                ],
                "structuredContent": data,
                "z": 4111111111111111_u64,
            })
        };
        let (found, counts) =
            masked(result(data(json!(4111111111111111_u64), ["a@b.org", "b@b.org"], "hunter2"), TOKEN));
        let expected = data(json!("[masked:card]"), ["[masked:email]", "[masked:email] 2"], "[masked:secret]");
        assert_eq!(found, result(expected, "[masked:secret]"));
        assert_eq!(json!(counts), json!({"card": 2, "email": 4, "secret": 3}));
    }

    #[test]
    fn a_marker_is_found_behind_escapes() {
        let found = |text| marker_in(&json::literal(text));
        assert_eq!(found(r#"{"a": ["x \u005bm\u0061sked:card]"]}"#).as_deref(), Some("[masked:card]"));
        assert_eq!(found(r#"{"a": "[masked:other] masked"}"#), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_surrounding_text_or_nesting_hides_a_token(before in "[ \n\"\\\\:,{\\[é]{0,4}", after in "[ \n\"\\\\:,}\\]é]{0,4}", levels in 0..3) {
            let inner = (0..levels).fold(format!("{before}{TOKEN}{after}"), |text, _| json!({"a": [text]}).to_string());
            let (found, _) = masked(json!({"structuredContent": {"a": inner}}));
            let mut text = found["structuredContent"]["a"].as_str().unwrap().to_owned();
            for _ in 0..levels {
                text = serde_json::from_str::<Value>(&text).unwrap()["a"][0].as_str().unwrap().into();
            }
            prop_assert_eq!(text, format!("{before}[masked:secret]{after}"));
        }
    }
}
