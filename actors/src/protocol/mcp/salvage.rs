//! Gets what can be got from a server's output that is not a well-formed message.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{Answer, Message, RpcError};
use crate::protocol::json::{self, Object, RawValue};

const MAX_MESSAGES: usize = 1024;
const MAX_STARTS: usize = 8;

pub(crate) enum Salvaged<'a> {
    Message(Message<'a>),
    /// A reply without `"jsonrpc"`, or behind other text. It is believed only for a request that is in flight.
    Reply(u64, Answer),
    /// The reply to this request cannot be read.
    Broken(u64),
}

/// Reads a batch, several messages in a row, and flawed replies. Nothing comes of text that is merely a log line.
pub(crate) fn salvage(text: &str) -> Vec<Salvaged<'_>> {
    let text = text.trim();
    if let Ok(batch) = serde_json::from_str::<Vec<&RawValue>>(text) {
        return batch.into_iter().take(MAX_MESSAGES).filter_map(one_value).collect();
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut found: Vec<_> = values.by_ref().map_while(Result::ok).take(MAX_MESSAGES).filter_map(one_value).collect();
    let (rest, last) = split_off_last_message(&text[values.byte_offset()..]);
    found.extend(broken_reply(rest.as_bytes()).map(Salvaged::Broken));
    found.extend(last.as_ref().and_then(reply));
    found
}

/// Returns the places where a message may start.
fn starts(text: &[u8]) -> impl Iterator<Item = usize> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)\{\s*"(?:jsonrpc|id|result|error|method)""#).expect("the pattern is valid")
    });
    START.find_iter(text).map(|found| found.start()).take(MAX_STARTS)
}

/// A prompt, a progress bar or a reply that was cut short stays at the start of the next message's line. Only a
/// message at the line's end is taken, because one in the middle may be data inside a broken reply.
fn split_off_last_message(text: &str) -> (&str, Option<Object<'_>>) {
    let end = text.rfind(['}', '"', ',']).map_or(0, |at| at + 1);
    let whole = |start| {
        let members = Object::open(serde_json::from_str(text.get(start..end)?).ok()?)?;
        members.has("jsonrpc").then(|| (&text[..start], Some(members)))
    };
    starts(text.as_bytes()).find_map(whole).unwrap_or((text, None))
}

fn broken_reply(text: &[u8]) -> Option<u64> {
    let from = &text[starts(text).next().unwrap_or(0)..];
    let (start, end) = (&from[..from.len().min(256)], &text[text.len().saturating_sub(256)..]);
    let has = |word: &str| [start, end].iter().any(|part| memchr::memmem::find(part, word.as_bytes()).is_some());
    (has(r#""jsonrpc""#) || has(r#""result":"#)).then(|| reply_id(start, end)).flatten()
}

fn one_value(value: &RawValue) -> Option<Salvaged<'_>> {
    Message::parse(value.get().as_bytes()).map(Salvaged::Message).ok().or_else(|| reply(&Object::open(value)?))
}

fn reply(members: &Object) -> Option<Salvaged<'static>> {
    let id = json::own_id(members.get("id").filter(|_| !members.has("method"))?)?;
    let is_protocol = members.iter().all(|(key, _)| ["jsonrpc", "id", "result", "error"].contains(&key));
    match (members.get("error").filter(|error| error.get() != "null"), members.get("result")) {
        _ if !is_protocol && !members.has("jsonrpc") => None,
        (Some(error), _) => Some(Salvaged::Reply(id, Err(RpcError::read(error)))),
        (None, Some(result)) => Some(Salvaged::Reply(id, Ok(result.to_owned()))),
        (None, None) => members.has("jsonrpc").then_some(Salvaged::Broken(id)),
    }
}

/// Finds a reply's id from the start and end of its text. SDKs put the id first or last.
pub(crate) fn reply_id(start: &[u8], end: &[u8]) -> Option<u64> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let version = r#""jsonrpc"\s*:\s*"2.0""#;
        let id = r#""id"\s*:\s*"?(\d+)(?:\.0+)?"?"#;
        [
            format!(r#"(?-u)^\s*\{{\s*(?:{version}\s*,\s*)?{id}\s*,\s*(?:{version}\s*,\s*)?"(?:re|er)"#),
            format!(r#"(?-u){id}\s*(?:,\s*{version}\s*)?\}}\s*$"#),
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

    fn salvaged(text: &str) -> Vec<String> {
        let describe = |found| match found {
            Salvaged::Message(_) => "message".to_owned(),
            Salvaged::Reply(id, answer) => {
                format!("{id}: {}", answer.map_or_else(|it| it.message, |it| it.to_string()))
            }
            Salvaged::Broken(id) => format!("{id} is broken"),
        };
        salvage(text).into_iter().map(describe).collect()
    }

    #[test]
    fn a_flawed_reply_is_read_or_names_its_request() {
        let whole = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;
        for (text, expected) in [
            (format!("{whole}{whole} {}", &whole[..34]), &["message", "message", "1 is broken"][..]),
            (format!("\x1b[2KLoading... {whole}"), &["1: {}"]),
            (format!("Loading \"model\" {{a: 1}} {whole}\x1b[0m"), &["1: {}"]),
            (format!(r#"> {{"id":5,"result":{{"con{whole}"#), &["5 is broken", "1: {}"]),
            (format!(r#"{{"jsonrpc":"2.0","id":5,"result":{{"n":NaN,"data":{whole}}}}}"#), &["5 is broken"]),
            (r#"second line"}]},"jsonrpc":"2.0","id":6}"#.into(), &["6 is broken"]),
            (r#"{"id":2,"error":"no"}"#.into(), &["2: no"]),
            (r#"{"jsonrpc":"2.0","id":3}"#.into(), &["3 is broken"]),
            (r#"{"result":{"mean":NaN},"jsonrpc":"2.0","id":4.0}"#.into(), &["4 is broken"]),
        ] {
            assert_eq!(salvaged(&text), expected, "{text}");
        }
    }

    #[test]
    fn a_log_line_answers_nothing() {
        for text in [
            r#"{"level":"error","id":1,"error":"retrying"}"#,
            r#"got {"jsonrpc":"2.0","id":1,"method":"tools/call"}"#,
            r#"{"id":1}"#,
        ] {
            assert_eq!(salvaged(text), [""; 0], "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_reply_that_is_cut_after_its_id_ends_its_own_request(text in ".{0,30}", cut in 27..90usize) {
            let whole = format!(r#"{{"jsonrpc":"2.0","id":7,"result":{{"text":{}}}}}"#, json::text(&text));
            let start = &whole[..whole.floor_char_boundary(cut.min(whole.len() - 1))];
            proptest::prop_assert_eq!(salvaged(start), ["7 is broken"]);
        }
    }

    #[test]
    fn finds_a_reply_s_id_at_either_end() {
        assert_eq!(reply_id(br#"{"jsonrpc": "2.0", "id": 7, "result": {"id":1,"#, br#""id":2}}"#), Some(7));
        assert_eq!(reply_id(br#"{"result":{"id":1,"#, br#"x"},"jsonrpc":"2.0","id":8}"#), Some(8));
        assert_eq!(reply_id(br#"{"method":"sampling/createMessage""#, br#"},"id":8}"#), None);
        assert_eq!(reply_id(b"xxxx", b"xxxx"), None);
    }
}
