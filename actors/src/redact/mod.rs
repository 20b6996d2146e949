//! Removes secrets from the copies that are shown, logged and audited, and masks results. The call that runs is never
//! redacted.

mod cards;
mod document;
mod mask;
mod names;
mod patterns;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use document::omitted;
pub(crate) use mask::{Find, MaskCounts, Masker, marker_in};
pub(crate) use names::is_secret_name;

pub(crate) const REDACTED: &str = "***REDACTED***";

/// Shorter values occur in ordinary text too often to be redacted.
const MIN_SECRET_BYTES: usize = 4;
/// Keeps scrubbing linear in the size of a message.
const MAX_SECRETS: usize = 256;
/// A secret is found by this much of its start, so that a long one costs no more to look for than a short one.
const MAX_SEARCHED_BYTES: usize = patterns::MAX_TOKEN_BYTES;
/// How much text an excerpt reads at most. It gets that far only if nearly all of it is redacted.
const MAX_SCANNED_BYTES: usize = 128 * 1024;

/// Values known to be secret, which are removed wherever they appear.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<Arc<str>>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() < MIN_SECRET_BYTES || self.0.len() >= MAX_SECRETS {
            return;
        }
        // They are sorted shortest first, so that a short text is searched only for those that could fit.
        if let Err(index) = self.0.binary_search_by_key(&(secret.len(), secret), |known| (known.len(), known)) {
            self.0.insert(index, secret.into());
        }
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
        hide(text, self.places_in(text)).map_or(text.into(), Cow::Owned)
    }

    fn places_in(&self, text: &str) -> Vec<Range<usize>> {
        let could_fit = self.0.iter().take_while(|secret| secret.len().min(MAX_SEARCHED_BYTES - 3) <= text.len());
        could_fit.flat_map(|secret| occurrences(secret, text)).collect()
    }

    /// Returns about the first `limit` bytes of `text`, scrubbed. A truncated text ends with a note of its full size.
    pub fn excerpt<'a>(&self, text: &'a str, limit: usize) -> Cow<'a, str> {
        if text.len() <= limit {
            return self.scrub(text);
        }
        // Scrubbing reads past the cut, so that a secret that straddles it is still recognized.
        let margin = MAX_SEARCHED_BYTES;
        let mut scan_end = limit + margin;
        let clean = loop {
            let clean = self.scrub(&text[..text.floor_char_boundary(scan_end)]);
            // The scanned part may end with a partial secret. Redaction shrinks the text before it, so read more until
            // that partial secret falls outside the excerpt.
            if scan_end >= text.len() || clean.len() + char::MAX_LEN_UTF8 > limit + margin {
                break clean;
            }
            if scan_end >= MAX_SCANNED_BYTES {
                break clean[..clean.floor_char_boundary(clean.len().saturating_sub(margin))].to_owned().into();
            }
            scan_end *= 2;
        };
        truncated(&clean[..clean.floor_char_boundary(limit)], text.len()).into()
    }
}

/// Replaces these parts of the text, which may overlap. Returns `None` if there are none.
fn hide(text: &str, mut parts: Vec<Range<usize>>) -> Option<String> {
    if parts.is_empty() {
        return None;
    }
    parts.sort_unstable_by_key(|range| range.start);
    let (mut clean, mut copied) = (String::new(), 0);
    for Range { start, end } in parts {
        if start >= copied {
            clean.extend([&text[copied..start], REDACTED]);
        }
        copied = copied.max(end);
    }
    Some(clean + &text[copied..])
}

/// Where a secret appears. A long secret's match goes on for as long as the text agrees with it.
fn occurrences(secret: &str, text: &str) -> impl Iterator<Item = Range<usize>> {
    let (head, mut from) = (&secret[..secret.floor_char_boundary(MAX_SEARCHED_BYTES)], 0);
    std::iter::from_fn(move || {
        let start = from + text[from..].find(head)?;
        let agreeing = secret.bytes().zip(text[start..].bytes()).take_while(|(one, other)| one == other).count();
        from = text.floor_char_boundary(start + agreeing);
        Some(start..from)
    })
}

/// The start of the note that is appended to truncated text.
pub(crate) const TRUNCATION_MARKER: &str = "… [cut, ";

pub(crate) fn truncated(start: &str, full_size: usize) -> String {
    format!("{start}{TRUNCATION_MARKER}{full_size} bytes in all]")
}

#[cfg(test)]
mod tests;
