//! The copies that are shown, logged and audited. What runs is never redacted.

mod document;
mod patterns;

use std::borrow::Cow;

pub(crate) use patterns::is_secret_name;

pub(crate) const REDACTED: &str = "***REDACTED***";

/// Shorter values occur in ordinary text too often to be hunted for.
const MIN_SECRET: usize = 4;
/// Keeps scrubbing linear in the size of a message.
const MAX_SECRETS: usize = 256;

/// Values known to be secret, which are removed wherever they turn up.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() < MIN_SECRET || self.0.len() >= MAX_SECRETS || self.0.iter().any(|known| known == secret) {
            return;
        }
        // Longest first, which is how far an excerpt must read ahead.
        let place = self.0.partition_point(|known| known.len() > secret.len());
        self.0.insert(place, secret.to_owned());
    }

    pub fn add_all(&mut self, others: &Self) {
        others.0.iter().for_each(|secret| self.add(secret));
    }

    /// `text` without the known secrets, and without anything shaped like a token.
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = self.without_known(text);
        match patterns::without_tokens(&text) {
            Cow::Owned(clean) => Cow::Owned(clean),
            Cow::Borrowed(_) => text,
        }
    }

    /// In one pass, so that no secret is ever looked for in the marker that replaced another.
    fn without_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut found: Vec<_> = self
            .0
            .iter()
            .flat_map(|secret| text.match_indices(secret))
            .map(|(at, secret)| (at, at + secret.len()))
            .collect();
        if found.is_empty() {
            return Cow::Borrowed(text);
        }
        found.sort_unstable();
        let (mut clean, mut copied) = (String::new(), 0);
        for (start, end) in found {
            if start >= copied {
                clean.extend([&text[copied..start], REDACTED]);
            }
            copied = copied.max(end);
        }
        Cow::Owned(clean + &text[copied..])
    }

    /// The first `limit` bytes or so of `text`, scrubbed, with a note of how much was left out.
    pub fn excerpt<'a>(&self, text: &'a str, limit: usize) -> Cow<'a, str> {
        if text.len() <= limit {
            return self.scrub(text);
        }
        // Scrubbing reads past the cut, so that a secret that straddles it is still recognized.
        let margin = self.0.first().map_or(0, String::len).max(patterns::MAX_TOKEN);
        let mut reach = limit + margin;
        let clean = loop {
            let clean = self.scrub(&text[..text.floor_char_boundary(reach)]);
            // What was read may end in the start of a secret, which must not move up as the text before it shrinks.
            if reach >= text.len() || clean.len() + char::MAX_LEN_UTF8 > limit + margin {
                break clean;
            }
            reach *= 2;
        };
        Cow::Owned(format!("{}{CUT}{} bytes in all]", &clean[..clean.floor_char_boundary(limit)], text.len()))
    }
}

/// Begins the note that ends a shortened text.
pub(crate) const CUT: &str = "… [cut, ";

#[cfg(test)]
mod tests;
