//! Redacts JSON by rewriting its text, which preserves numbers and key order.

use std::borrow::Cow;

use super::names::Secrecy;
use super::{REDACTED, Secrets, truncated};
use crate::protocol::json::{self, Object, Raw, RawValue};

const MAX_STRING_BYTES: usize = 4 * 1024;
const MAX_DOCUMENT_BYTES: usize = 64 * 1024;
const MAX_KEPT_MEMBERS: usize = 1000;
/// How much of a large document is looked at for members to keep.
const MAX_EXAMINED_BYTES: usize = 8 * MAX_DOCUMENT_BYTES;
/// How many levels of JSON encoded inside JSON strings are searched for secrets.
const MAX_ENCODING_DEPTH: usize = 2;

impl Secrets {
    /// Returns a redacted copy of `document`. Values under secret names are added to the known secrets, so that they
    /// are also redacted if a tool repeats them.
    pub fn redact(&mut self, document: &RawValue) -> Raw {
        self.learn_all(document.get(), 0);
        match self.rewrite(document.get(), 0, MAX_DOCUMENT_BYTES, &mut { MAX_EXAMINED_BYTES }) {
            Rewritten::Unchanged => document.to_owned(),
            Rewritten::Whole(shown) => RawValue::from_string(shown).unwrap_or_else(|_| RawValue::NULL.to_owned()),
            Rewritten::Start(_) => self.smallest_members(document),
        }
    }

    /// Returns the redacted start of a tool's answer, which may be JSON or plain text.
    pub fn redact_answer(&mut self, answer: &str) -> String {
        if is_json(answer) {
            self.learn_all(answer, 1);
        }
        self.redact_string(answer, 0, &mut { MAX_EXAMINED_BYTES }).into_owned()
    }

    /// A secret may appear before the member whose name marks it as secret, so all are collected first.
    fn learn_all(&mut self, document: &str, depth: usize) {
        for part in parts(document) {
            match part {
                Part::Secret { value, secrecy } if secrecy.spreads(value.trim_matches('"')) => self.learn(value),
                Part::String(literal) if depth < MAX_ENCODING_DEPTH && literal.contains('{') => {
                    Some(content(literal)).filter(|text| is_json(text)).inspect(|text| self.learn_all(text, depth + 1));
                }
                _ => {}
            }
        }
    }

    /// Stops once the result passes `limit` or `unexamined` is used up, so that only what can be shown costs time.
    fn rewrite(&self, document: &str, depth: usize, limit: usize, unexamined: &mut usize) -> Rewritten {
        let (mut shown, mut copied) = (String::new(), 0);
        let start_only = |shown: String, rest: &str| Rewritten::Start(shown + &rest[..rest.floor_char_boundary(limit)]);
        for part in parts(document) {
            let (Part::Secret { value: original, .. } | Part::String(original)) = part;
            let start = original.as_ptr().addr() - document.as_ptr().addr();
            if shown.len() + start - copied > limit || *unexamined == 0 {
                return start_only(shown, &document[copied..start]);
            }
            let replacement = match part {
                Part::Secret { .. } => json::text(REDACTED),
                Part::String(literal) => match self.redact_string(&content(literal), depth, unexamined) {
                    Cow::Borrowed(_) => continue,
                    Cow::Owned(clean) => json::text(&clean),
                },
            };
            shown.extend([&document[copied..start], &replacement]);
            copied = start + original.len();
        }
        match copied {
            _ if shown.len() + document.len() - copied > limit => start_only(shown, &document[copied..]),
            0 => Rewritten::Unchanged,
            _ => Rewritten::Whole(shown + &document[copied..]),
        }
    }

    fn redact_string<'a>(&self, text: &'a str, depth: usize, unexamined: &mut usize) -> Cow<'a, str> {
        *unexamined = unexamined.saturating_sub(text.len().min(2 * MAX_STRING_BYTES));
        let wraps_json = depth < MAX_ENCODING_DEPTH && is_json(text);
        match wraps_json.then(|| self.rewrite(text, depth + 1, 2 * MAX_STRING_BYTES, unexamined)) {
            Some(Rewritten::Whole(clean)) => self.excerpt(&clean, MAX_STRING_BYTES).into_owned().into(),
            Some(Rewritten::Start(clean)) => {
                let clean = self.scrub(&clean);
                truncated(&clean[..clean.floor_char_boundary(MAX_STRING_BYTES)], text.len()).into()
            }
            Some(Rewritten::Unchanged) | None => self.excerpt(text, MAX_STRING_BYTES),
        }
    }

    /// Keeps the smallest members, so that one large argument does not push the others out of the record.
    fn smallest_members(&self, document: &RawValue) -> Raw {
        let members = Object::open_or_empty(Some(document));
        let mut by_size: Vec<_> = members.iter().collect();
        by_size.sort_by_key(|(name, value)| name.len() + value.get().len());
        let (mut kept, mut unexamined) = (String::from("{"), MAX_EXAMINED_BYTES);
        for (name, value) in by_size.into_iter().take(MAX_KEPT_MEMBERS) {
            let member = format!("{}:{},", json::text(name), value.get());
            match self.rewrite(&member, 0, MAX_DOCUMENT_BYTES.saturating_sub(kept.len()), &mut unexamined) {
                Rewritten::Unchanged => kept += &member,
                Rewritten::Whole(shown) => kept += &shown,
                Rewritten::Start(_) => {}
            }
        }
        RawValue::from_string(kept + &omitted(document).get()[1..]).unwrap_or_else(|_| omitted(document))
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

/// An object that stands for a whole document, and says only how large that was.
pub(crate) fn omitted(document: &RawValue) -> Raw {
    Object::new().with("…", &truncated("", document.get().len())).to_raw()
}

pub(super) fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<&RawValue>(text).is_ok()
}

enum Rewritten {
    Unchanged,
    Whole(String),
    /// The redacted start of a document that is too large to show whole.
    Start(String),
}

#[derive(Clone, Copy)]
enum Part<'a> {
    /// A whole value, of any type, whose key names a secret.
    Secret { value: &'a str, secrecy: Secrecy },
    /// Any other string, or any key, with its quotes.
    String(&'a str),
}

/// Walks valid JSON without recursion, so that no depth of nesting can overflow the stack.
fn parts(document: &str) -> impl Iterator<Item = Part<'_>> {
    let (mut unread, mut secret) = (document, None);
    std::iter::from_fn(move || {
        if secret.is_some() {
            return secret.take();
        }
        let (literal, rest) = literals(unread).next()?;
        unread = rest;
        let rest = rest.trim_start();
        // In a list of a program's arguments, an option's value is the next member.
        let of_option = rest.strip_prefix(',').filter(|_| literal.starts_with("\"--") && !literal.contains(['=', ' ']));
        let is_argument = |next: &&str| {
            literals(next).next().is_some_and(|(word, after)| {
                next.trim_start().starts_with(word) && !word.starts_with("\"-") && !after.trim_start().starts_with(':')
            })
        };
        // A list of variables or headers often has members of the form `{"name": …, "value": …}`.
        let of_pair =
            || rest.strip_prefix(',')?.trim_start().strip_prefix(r#""value""#)?.trim_start().strip_prefix(':');
        let is_name = || !literal.contains(' ') && Secrecy::of(literal) >= Secrecy::Likely;
        let value =
            rest.strip_prefix(':').or(of_option.filter(is_argument)).or_else(|| of_pair().filter(|_| is_name()));
        let named = value.map(|value| (value.trim_start(), Secrecy::of(&content(literal))));
        let Some((value, secrecy)) = named.filter(|(_, secrecy)| *secrecy != Secrecy::Plain) else {
            return Some(Part::String(literal));
        };
        let length = serde_json::Deserializer::from_str(value).into_iter::<&RawValue>().next()?.ok()?.get().len();
        unread = &value[length..];
        // The name comes first, because it may hold a secret too.
        secret = Some(Part::Secret { value: &value[..length], secrecy });
        Some(Part::String(literal))
    })
}

/// Yields each string literal of valid JSON, with the text that follows it.
pub(super) fn literals(mut unread: &str) -> impl Iterator<Item = (&str, &str)> {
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

pub(super) fn content(literal: &str) -> Cow<'_, str> {
    let between_quotes = &literal[1..literal.len() - 1];
    if !between_quotes.contains('\\') {
        return Cow::Borrowed(between_quotes);
    }
    serde_json::from_str(literal).map_or(Cow::Borrowed(between_quotes), Cow::Owned)
}
