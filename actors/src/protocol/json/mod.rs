//! JSON kept as its original text, so that unknown fields, key order and big numbers are preserved.

mod canonical;
mod mend;
mod object;
mod pretty;
mod strict;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
pub use serde_json::value::RawValue;

pub use canonical::canonical;
pub use mend::{mend, mend_str};
pub use object::Object;
pub use pretty::pretty;
pub use strict::{JsonError, MAX_DEPTH, check};

/// One JSON value, as text.
pub type Raw = Box<RawValue>;

/// Serializes one of Sentinel's own types, which always produce valid JSON.
pub fn raw<T: Serialize + ?Sized>(value: &T) -> Raw {
    serde_json::value::to_raw_value(value).expect("our own types have string keys and infallible serializers")
}

/// Like [`raw`], but returns a string.
pub fn text<T: Serialize + ?Sized>(value: &T) -> String {
    text_with_capacity(128, value)
}

/// Like [`text`], but preallocates `capacity` bytes.
pub(crate) fn text_with_capacity<T: Serialize + ?Sized>(capacity: usize, value: &T) -> String {
    let mut text = Vec::with_capacity(capacity);
    serde_json::to_writer(&mut text, value)
        .ok()
        .and_then(|()| String::from_utf8(text).ok())
        .expect("our own types serialize, as UTF-8")
}

/// The length of a value's text. A large value is measured first, because a growing buffer would hold it twice.
pub(crate) fn size<T: Serialize + ?Sized>(value: &T) -> usize {
    struct Counter(usize);
    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(0, |()| counter.0)
}

/// Parses a value as `T`. Returns `None` if it has another shape.
pub fn read<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Option<T> {
    serde_json::from_str(value.get()).ok()
}

/// The content of a JSON string, borrowed unless it has escapes.
pub fn string(value: &RawValue) -> Option<Cow<'_, str>> {
    read::<Text>(value).map(|text| text.0)
}

/// Reads an id that Sentinel gave out. Some programs return it as a string, or as `1.0`.
pub fn own_id(id: &RawValue) -> Option<u64> {
    let text = id.get().trim_matches('"');
    text.parse()
        .ok()
        .or_else(|| text.parse().ok().filter(|id: &f64| *id >= 0.0 && id.fract() == 0.0).map(|id| id as u64))
}

/// Whether two different keys are equal to a case-insensitive parser, such as Go's.
pub(crate) fn differs_only_in_case(one: &str, other: &str) -> bool {
    one != other && fold_case(one).eq(fold_case(other))
}

pub(crate) fn fold_case(key: &str) -> impl Iterator<Item = char> {
    key.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// `Cow<str>` only borrows when it is a field marked `borrow`.
#[derive(Deserialize)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[cfg(test)]
pub(crate) fn literal(text: &str) -> Raw {
    RawValue::from_string(text.to_owned()).unwrap()
}
