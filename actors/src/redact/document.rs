//! Redacts JSON by rewriting its text, which preserves numbers and key order.

use std::borrow::Cow;

use super::patterns::is_surely_secret_name;
use super::{REDACTED, Secrets, TRUNCATION_MARKER, is_secret_name};
use crate::protocol::json::{self, Object, Raw, RawValue};

const MAX_STRING_BYTES: usize = 4 * 1024;
const MAX_DOCUMENT_BYTES: usize = 64 * 1024;
const MAX_KEPT_MEMBERS: usize = 1000;
/// How many levels of JSON encoded inside JSON strings are searched for secrets.
const MAX_ENCODING_DEPTH: usize = 2;

impl Secrets {
    /// Returns a redacted copy of `document`. Values under secret names are added to the known secrets, so that they
    /// are also redacted if a tool repeats them.
    pub fn redact(&mut self, document: &RawValue) -> Raw {
        let shown = match self.redact_text(document.get(), 0) {
            Cow::Borrowed(_) => Cow::Borrowed(document),
            Cow::Owned(shown) => RawValue::from_string(shown).map_or(Cow::Borrowed(RawValue::NULL), Cow::Owned),
        };
        if shown.get().len() <= MAX_DOCUMENT_BYTES {
            shown.into_owned()
        } else {
            truncate_document(&shown, document.get().len())
        }
    }

    /// Returns the redacted start of a tool's answer, which may be JSON or plain text.
    pub fn redact_answer(&mut self, answer: &str) -> String {
        self.redact_string(answer, 0).into_owned()
    }

    fn redact_text<'a>(&mut self, document: &'a str, depth: usize) -> Cow<'a, str> {
        // A secret may appear before the member whose name marks it as secret, so collect all secrets first.
        for part in parts(document) {
            if let Part::Secret { value, is_sure: true } = part {
                self.learn(value);
            }
        }
        let mut shown = String::new();
        let mut copied = 0;
        for part in parts(document) {
            let (original, replacement) = match part {
                Part::Secret { value, .. } => (value, json::text(REDACTED)),
                Part::String(literal) => match self.redact_string(&content(literal), depth) {
                    Cow::Borrowed(_) => continue,
                    Cow::Owned(clean) => (literal, json::text(&clean)),
                },
            };
            let start = original.as_ptr().addr() - document.as_ptr().addr();
            shown.push_str(&document[copied..start]);
            shown.push_str(&replacement);
            copied = start + original.len();
            if depth > 0 && shown.len() > MAX_DOCUMENT_BYTES {
                return Cow::Owned(shown);
            }
        }
        if copied == 0 { Cow::Borrowed(document) } else { Cow::Owned(shown + &document[copied..]) }
    }

    fn redact_string<'a>(&mut self, text: &'a str, depth: usize) -> Cow<'a, str> {
        let wraps_json = depth < MAX_ENCODING_DEPTH
            && text.trim_start().starts_with(['{', '['])
            && serde_json::from_str::<&RawValue>(text).is_ok();
        match wraps_json.then(|| self.redact_text(text, depth + 1)) {
            Some(Cow::Owned(clean)) => Cow::Owned(self.excerpt(&clean, MAX_STRING_BYTES).into_owned()),
            _ => self.excerpt(text, MAX_STRING_BYTES),
        }
    }

    fn learn(&mut self, value: &str) {
        if value.starts_with(|first: char| first.is_ascii_digit()) {
            self.add(value);
        }
        for literal in
            literals(value).filter(|(_, rest)| !rest.trim_start().starts_with(':')).map(|(literal, _)| literal)
        {
            self.add(&content(literal));
            // A tool that echoes its arguments as JSON text repeats the escaped form.
            self.add(literal.trim_matches('"'));
        }
    }
}

/// Keeps the smallest members, so that one large argument does not push the others out of the record.
fn truncate_document(document: &RawValue, original_size: usize) -> Raw {
    let members = Object::open_or_empty(Some(document));
    let mut by_size: Vec<_> = members.iter().collect();
    by_size.sort_by_key(|(name, value)| name.len() + value.get().len());
    let (mut kept, mut remaining) = (Object::new(), MAX_DOCUMENT_BYTES);
    for (name, value) in by_size.into_iter().take(MAX_KEPT_MEMBERS) {
        let Some(left) = remaining.checked_sub(name.len() + value.get().len()) else { break };
        kept.set_raw(name, value);
        remaining = left;
    }
    kept.with("…", &format!("{TRUNCATION_MARKER}{original_size} bytes in all]")).to_raw()
}

enum Part<'a> {
    /// A whole value, of any type, whose key names a secret.
    Secret { value: &'a str, is_sure: bool },
    /// Any other string or key, with its quotes.
    String(&'a str),
}

/// Walks valid JSON without recursion, so that no depth of nesting can overflow the stack.
fn parts(document: &str) -> impl Iterator<Item = Part<'_>> {
    let mut unread = document;
    std::iter::from_fn(move || {
        let (literal, rest) = literals(unread).next()?;
        unread = rest;
        let value = rest.trim_start().strip_prefix(':').filter(|_| is_secret_name(&content(literal)));
        let Some(value) = value.map(str::trim_start) else { return Some(Part::String(literal)) };
        let length = serde_json::Deserializer::from_str(value).into_iter::<&RawValue>().next()?.ok()?.get().len();
        unread = &value[length..];
        Some(Part::Secret { value: &value[..length], is_sure: is_surely_secret_name(&content(literal)) })
    })
}

/// Yields each string literal of valid JSON, with the text that follows it.
fn literals(mut unread: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let start = memchr::memchr(b'"', unread.as_bytes())?;
        let mut end = start + 1;
        loop {
            end += memchr::memchr2(b'"', b'\\', unread.as_bytes().get(end..)?)?;
            if unread.as_bytes()[end] == b'"' {
                break;
            }
            end += 2;
        }
        let literal = &unread[start..=end];
        unread = &unread[end + 1..];
        Some((literal, unread))
    })
}

fn content(literal: &str) -> Cow<'_, str> {
    let between_quotes = &literal[1..literal.len() - 1];
    if !between_quotes.contains('\\') {
        return Cow::Borrowed(between_quotes);
    }
    serde_json::from_str(literal).map_or(Cow::Borrowed(between_quotes), Cow::Owned)
}
