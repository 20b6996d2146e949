//! Tells which request an oversized reply answers.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// Finds a reply's id from the start and end of its text. SDKs put the id first or last.
pub(super) fn reply_id(start: &[u8], end: &[u8]) -> Option<u64> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let version = r#""jsonrpc"\s*:\s*"2.0""#;
        [
            format!(
                r#"(?-u)^\s*\{{\s*(?:{version}\s*,\s*)?"id"\s*:\s*(\d+)\s*,\s*(?:{version}\s*,\s*)?"(?:result|error)""#
            ),
            format!(r#"(?-u)"id"\s*:\s*(\d+)\s*(?:,\s*{version}\s*)?\}}\s*$"#),
        ]
        .map(|pattern| Regex::new(&pattern).expect("the pattern is valid"))
    });
    let is_request = memchr::memmem::find(start, b"\"method\"").is_some();
    let found = PATTERNS[0].captures(start).or_else(|| PATTERNS[1].captures(end).filter(|_| !is_request))?;
    std::str::from_utf8(&found[1]).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_reply_s_id_at_either_end() {
        assert_eq!(reply_id(br#"{"jsonrpc": "2.0", "id": 7, "result": {"id":1,"#, br#""id":2}}"#), Some(7));
        assert_eq!(reply_id(br#"{"result":{"id":1,"#, br#"x"},"jsonrpc":"2.0","id":8}"#), Some(8));
        assert_eq!(reply_id(br#"{"method":"sampling/createMessage""#, br#"},"id":8}"#), None);
        assert_eq!(reply_id(b"xxxx", b"xxxx"), None);
    }
}
