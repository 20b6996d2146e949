//! Compresses each event's JSON by itself, so that it can still be read, checked and pruned by itself.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_with_dict};

/// Text that most events contain. Stored events refer to its bytes, so it must never change.
const DICTIONARY: &[u8] = include_bytes!("../../migrations/0002_event_dictionary.txt");
/// No byte of an LZ4 block stands for more bytes than this.
const MAX_RATIO: usize = 255;

pub(super) fn compress(json: &str) -> Vec<u8> {
    compress_prepend_size_with_dict(json.as_bytes(), DICTIONARY)
}

/// Returns `None` if the bytes are damaged.
pub(super) fn decompress(compressed: &[u8]) -> Option<String> {
    let (size, block) = compressed.split_first_chunk()?;
    let size = u32::from_le_bytes(*size) as usize;
    // A damaged size must not make the reader allocate gigabytes.
    if size > block.len().saturating_mul(MAX_RATIO) {
        return None;
    }
    String::from_utf8(decompress_with_dict(block, size, DICTIONARY).ok()?).ok().filter(|json| json.len() == size)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_dictionary_has_not_changed() {
        assert_eq!(&blake3::hash(DICTIONARY).to_hex()[..16], "f158d86429d07779");
    }

    #[test]
    fn an_outcome_takes_little_more_than_its_id_and_time() {
        let event = r#"{"v":1,"at":1798727924700,"event":{"call_moved":{"call":"01a2cc89-fbdb-71b4-862a-5d26545dc71a","status":"EXECUTED","result":""}}}"#;
        assert!(compress(event).len() <= 75, "{}", compress(event).len());
    }

    #[test]
    fn the_most_repetitive_text_comes_back() {
        let text = "a".repeat(1 << 20);
        assert!(decompress(&compress(&text)) == Some(text));
    }

    #[test]
    fn a_wrong_size_is_damage() {
        for size in [0, 3, 5, u32::MAX] {
            assert_eq!(decompress(&[&size.to_le_bytes(), &compress("text")[4..]].concat()), None, "{size}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_comes_back(text in r#"(\PC{0,9}|"status":"|EXECUTED|\}\}\}){0,40}"#) {
            prop_assert_eq!(decompress(&compress(&text)), Some(text));
        }

        #[test]
        fn text_that_is_cut_short_never_comes_back(text in "[ab\":]{1,200}", end: prop::sample::Index) {
            let compressed = compress(&text);
            prop_assert_eq!(decompress(&compressed[..end.index(compressed.len())]), None);
        }

        #[test]
        fn an_altered_byte_is_refused_or_keeps_the_size(text in "[ab\":]{1,200}", at: prop::sample::Index, byte: u8) {
            let mut compressed = compress(&text);
            *at.get_mut(&mut compressed) = byte;
            prop_assert!(decompress(&compressed).is_none_or(|altered| altered.len() == text.len()));
        }
    }
}
