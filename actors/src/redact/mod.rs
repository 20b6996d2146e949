//! Removes secrets from the copies that are shown, logged and audited. The call that runs is never redacted.

mod document;
mod patterns;

use std::borrow::Cow;

pub(crate) use patterns::is_secret_name;

pub(crate) const REDACTED: &str = "***REDACTED***";

/// Shorter values occur in ordinary text too often to be redacted.
const MIN_SECRET_BYTES: usize = 4;
/// Keeps scrubbing linear in the size of a message.
const MAX_SECRETS: usize = 256;

/// Values known to be secret, which are removed wherever they appear.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() < MIN_SECRET_BYTES || self.0.len() >= MAX_SECRETS || self.0.iter().any(|known| known == secret)
        {
            return;
        }
        // Sorted longest first, because `excerpt` must read ahead by the length of the longest secret.
        let index = self.0.partition_point(|known| known.len() > secret.len());
        self.0.insert(index, secret.to_owned());
    }

    pub fn add_all(&mut self, others: &Self) {
        others.0.iter().for_each(|secret| self.add(secret));
    }

    /// Returns `text` with the known secrets and anything that looks like a token redacted.
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = self.without_known(text);
        match patterns::without_tokens(&text) {
            Cow::Owned(clean) => Cow::Owned(clean),
            Cow::Borrowed(_) => text,
        }
    }

    /// Replaces the known secrets in one pass, so that no secret is matched inside the marker that replaced another.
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

    /// Returns about the first `limit` bytes of `text`, scrubbed. A truncated text ends with a note of its full size.
    pub fn excerpt<'a>(&self, text: &'a str, limit: usize) -> Cow<'a, str> {
        if text.len() <= limit {
            return self.scrub(text);
        }
        // Scrubbing reads past the cut, so that a secret that straddles it is still recognized.
        let margin = self.0.first().map_or(0, String::len).max(patterns::MAX_TOKEN_BYTES);
        let mut scan_end = limit + margin;
        let clean = loop {
            let clean = self.scrub(&text[..text.floor_char_boundary(scan_end)]);
            // The scanned part may end with a partial secret. Redaction shrinks the text before it, so read more until
            // that partial secret falls outside the excerpt.
            if scan_end >= text.len() || clean.len() + char::MAX_LEN_UTF8 > limit + margin {
                break clean;
            }
            scan_end *= 2;
        };
        Cow::Owned(format!(
            "{}{TRUNCATION_MARKER}{} bytes in all]",
            &clean[..clean.floor_char_boundary(limit)],
            text.len()
        ))
    }
}

/// The start of the note that is appended to truncated text.
pub(crate) const TRUNCATION_MARKER: &str = "… [cut, ";

#[cfg(test)]
mod tests;
