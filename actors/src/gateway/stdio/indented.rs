//! Joins the lines of a message that a child has printed with indentation.

/// A larger message would be too much work for the thread that reads.
const MAX_BYTES: usize = 1024 * 1024;

#[derive(Default)]
pub(super) struct Indented {
    text: Vec<u8>,
    has_last_line: bool,
}

impl Indented {
    /// Returns the message that this line completes. A line that is not indented drops an unfinished one, so a stray
    /// brace in a log cannot hide the messages that follow it.
    pub fn push(&mut self, line: &[u8]) -> Option<Vec<u8>> {
        let is_open = !self.text.is_empty() && self.text.len() + line.len() <= MAX_BYTES;
        self.has_last_line = match line {
            b"{" => true,
            [b' ' | b'\t', ..] | b"}" => is_open,
            _ => false,
        };
        if line == b"{" || !self.has_last_line {
            self.text.clear();
        }
        self.text.extend_from_slice(if self.has_last_line { line } else { b"" });
        (self.has_last_line && line == b"}").then(|| std::mem::take(&mut self.text))
    }

    /// Whether the last line was part of such a message.
    pub fn has_last_line(&self) -> bool {
        self.has_last_line
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_message_is_joined_after_any_noise(noise in "(\\{\n|\\}\n| a\n|b\n){0,5}", text in ".{0,9}") {
            let (message, mut indented) = (json!({"id": 1, "result": {"content": [text]}}), super::Indented::default());
            let joined = format!("{noise}{message:#}").lines().map(|line| indented.push(line.as_bytes())).collect::<Vec<_>>();
            let last = joined.last().unwrap().as_ref().unwrap();
            proptest::prop_assert_eq!(serde_json::from_slice::<Value>(last).unwrap(), message);
        }
    }
}
