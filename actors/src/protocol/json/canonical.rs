use std::borrow::Cow;

use super::{MAX_DEPTH, RawValue, Text};

/// Returns the same text for values that differ only in key order, spacing or string escapes.
///
/// Numbers keep their digits, because two integers beyond a double's precision must not become equal. Stored digests
/// are computed from this text, so it must never change. It takes two passes, however deep the value is.
pub fn canonical(value: &RawValue) -> String {
    let text = value.get();
    let mut writer = Writer { text, containers: containers(text), out: String::with_capacity(text.len()) };
    writer.write(Cursor::default(), 0);
    writer.out
}

/// A place in the text, with the number of objects and arrays that begin before it.
#[derive(Clone, Copy, Default)]
struct Cursor {
    offset: u32,
    containers: u32,
}

/// Finds where each object and array ends, in the order in which they begin.
fn containers(text: &str) -> Vec<Cursor> {
    let (mut ends, mut open, mut offset) = (Vec::new(), Vec::new(), 0);
    while let Some(byte) = text.as_bytes().get(offset) {
        offset = if *byte == b'"' { string_end(text, offset) } else { offset + 1 };
        match byte {
            b'{' | b'[' => {
                open.push(ends.len());
                ends.push(Cursor::default());
            }
            b'}' | b']' => {
                let end = Cursor { offset: offset as u32, containers: ends.len() as u32 };
                open.pop().into_iter().for_each(|begun| ends[begun] = end);
            }
            _ => {}
        }
    }
    ends
}

fn string_end(text: &str, start: usize) -> usize {
    let (bytes, mut offset) = (text.as_bytes(), start + 1);
    while let Some(found) = bytes.get(offset..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[offset + found] == b'"' {
            return offset + found + 1;
        }
        offset += found + 2;
    }
    text.len()
}

struct Writer<'a> {
    text: &'a str,
    containers: Vec<Cursor>,
    out: String,
}

impl<'a> Writer<'a> {
    /// The next key or value at or after `from`. `None` at the end of its object or array.
    fn next_item(&self, from: Cursor) -> Option<Cursor> {
        let rest = &self.text.as_bytes()[from.offset as usize..];
        let skipped = rest.iter().position(|byte| !b" \t\r\n,:".contains(byte))?;
        (!b"}]".contains(&rest[skipped])).then_some(Cursor { offset: from.offset + skipped as u32, ..from })
    }

    /// The text of the item that begins at `start`, and the place after it.
    fn item(&self, start: Cursor) -> (&'a str, Cursor) {
        let offset = start.offset as usize;
        let rest = &self.text.as_bytes()[offset..];
        let end = match rest[0] {
            b'{' | b'[' => self.containers[start.containers as usize],
            b'"' => Cursor { offset: string_end(self.text, offset) as u32, ..start },
            _ => {
                let length = rest.iter().position(|byte| b" \t\r\n,}]".contains(byte)).unwrap_or(rest.len());
                Cursor { offset: start.offset + length as u32, ..start }
            }
        };
        (&self.text[offset..end.offset as usize], end)
    }

    /// `None` if a key is not valid Unicode.
    fn members(&self, mut at: Cursor) -> Option<Vec<(Cow<'a, str>, Cursor)>> {
        let mut members = Vec::new();
        while let Some(key) = self.next_item(at) {
            let (key, after_key) = self.item(key);
            let value = self.next_item(after_key)?;
            members.push((serde_json::from_str::<Text>(key).ok()?.0, value));
            at = self.item(value).1;
        }
        members.sort_by(|(one, _), (other, _)| one.cmp(other));
        Some(members)
    }

    fn write_string(&mut self, content: Cow<str>) {
        match content {
            // It is borrowed only if it had no escapes, and then it needs none.
            Cow::Borrowed(plain) => self.out.extend(["\"", plain, "\""]),
            Cow::Owned(content) => self.out.push_str(&super::text(&content)),
        }
    }

    /// Writes the value that begins at `start`, and returns the place after it.
    fn write(&mut self, start: Cursor, depth: usize) -> Cursor {
        let (text, end) = self.item(start);
        let inside = Cursor { offset: start.offset + 1, containers: start.containers + 1 };
        match text.as_bytes()[0] {
            b'{' if depth <= MAX_DEPTH
                && let Some(members) = self.members(inside) =>
            {
                self.out.push('{');
                for (index, (key, value)) in members.into_iter().enumerate() {
                    self.out.extend((index > 0).then_some(','));
                    self.write_string(key);
                    self.out.push(':');
                    self.write(value, depth + 1);
                }
                self.out.push('}');
            }
            b'[' if depth <= MAX_DEPTH => {
                self.out.push('[');
                let mut next = self.next_item(inside);
                while let Some(item) = next {
                    let after = self.write(item, depth + 1);
                    next = self.next_item(after);
                    self.out.extend(next.map(|_| ','));
                }
                self.out.push(']');
            }
            b'"' if depth <= MAX_DEPTH
                && text.contains('\\')
                && let Ok(Text(content)) = serde_json::from_str(text) =>
            {
                self.write_string(content);
            }
            _ => self.out.push_str(text),
        }
        end
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::json::literal;

    #[test]
    fn sorts_keys_and_keeps_digits() {
        let value = literal(r#"{ "b": [ {"y":1, "x":"\u0041"} ], "a": 18446744073709551617 }"#);
        assert_eq!(canonical(&value), r#"{"a":18446744073709551617,"b":[{"x":"A","y":1}]}"#);
    }

    #[test]
    fn what_is_not_unicode_or_is_too_deep_stays_as_written() {
        for text in [r#"["\ud800"]"#.into(), r#"{"\ud800": 1}"#.into(), "[".repeat(130) + " " + &"]".repeat(130)] {
            assert_eq!(canonical(&literal(&text)), text);
        }
    }

    fn any_json() -> impl Strategy<Value = serde_json::Value> {
        let text = || r#"[a-b"\\\n\[\]{},:é]{0,4}"#;
        let leaf = prop_oneof![
            any::<i64>().prop_map(Into::into),
            any::<bool>().prop_map(Into::into),
            text().prop_map(Into::into)
        ];
        leaf.prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Into::into),
                prop::collection::btree_map(text(), inner, 0..4).prop_map(|members| serde_json::json!(members)),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_is_what_serde_writes_with_sorted_keys(mut value in any_json()) {
            value.sort_all_objects();
            let spaced = serde_json::to_string_pretty(&value).unwrap().replace('é', r"\u00e9");
            prop_assert_eq!(canonical(&literal(&spaced)), value.to_string());
        }
    }
}
