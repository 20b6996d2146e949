//! Mends the flaws in JSON text whose meaning is plain.

use std::borrow::Cow;

/// Drops a byte order mark, and puts U+FFFD in place of half a surrogate pair. JavaScript programs make those when
/// they cut text inside an emoji.
pub fn mend(text: &[u8]) -> Cow<'_, [u8]> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let (mut mended, mut at) = (Cow::Borrowed(text), 0);
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        at += match code_unit(text, at) {
            Some(0xD800..=0xDBFF) if matches!(code_unit(text, at + 6), Some(0xDC00..=0xDFFF)) => 12,
            Some(0xD800..=0xDFFF) => {
                mended.to_mut()[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

/// The same for text that is known to be UTF-8.
pub fn mend_str(text: &str) -> Cow<'_, str> {
    match mend(text.as_bytes()) {
        Cow::Borrowed(rest) => Cow::Borrowed(&text[text.len() - rest.len()..]),
        Cow::Owned(mended) => String::from_utf8_lossy(&mended).into_owned().into(),
    }
}

/// The value of the `\uXXXX` escape at this place.
fn code_unit(text: &[u8], at: usize) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(text.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_string_means_what_it_means_in_javascript(
            units in prop::collection::vec(prop::sample::select(vec![0xD83D, 0xDE00, 0x5C, 0x75, 0x64, 0x38u16]), 0..12),
        ) {
            let escape = |unit: &u16| match char::from_u32((*unit).into()) {
                Some(letter) => letter.escape_default().to_string(),
                None => format!("\\u{unit:04X}"),
            };
            let text = format!("\u{feff}\"{}\"", units.iter().map(escape).collect::<String>());
            let read: String = serde_json::from_str(&super::mend_str(&text)).unwrap();
            prop_assert_eq!(read, String::from_utf16_lossy(&units));
        }
    }
}
