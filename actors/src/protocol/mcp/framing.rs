//! Splits a byte stream into messages in bounded memory, regardless of how it is divided into reads.

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use crate::protocol::json::RawValue;

/// A message exceeded the size limit. Its start is kept, because that may contain the id of the request it answers.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message is larger than the limit of {limit} bytes (max_message_size)")]
pub struct TooLarge {
    pub limit: usize,
    pub start: Bytes,
}

const OVERSIZED_EXCERPT_BYTES: usize = 256;

/// Extracts the id from the start of a truncated message, if the id comes before the payload.
pub fn id_at_start(start: &[u8]) -> Option<&RawValue> {
    let envelope = &start[..start.iter().skip(1).position(|byte| *byte == b'{').unwrap_or(start.len())];
    let value = envelope[memchr::memmem::find(envelope, b"\"id\"")? + 4..].trim_ascii_start().strip_prefix(b":")?;
    serde_json::Deserializer::from_slice(value).into_iter().next()?.ok()
}

/// Puts JSON on one line. This is safe because valid JSON has raw line breaks only between tokens.
pub fn flatten(json: &mut [u8]) {
    let mut from = 0;
    while let Some(found) = memchr::memchr2(b'\n', b'\r', &json[from..]) {
        from += found;
        json[from] = b' ';
    }
}

/// Splits a stream into lines, without their LF or CRLF. An oversized line is reported as soon as it exceeds the limit,
/// and then skipped.
pub struct Lines {
    buffer: BytesMut,
    searched: usize,
    skipping: bool,
    skipped_end: Vec<u8>,
    limit: usize,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { buffer: BytesMut::new(), searched: 0, skipping: false, skipped_end: Vec::new(), limit }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// Terminates the last line if the stream ended without a line break.
    pub fn finish(&mut self) {
        if !self.buffer.is_empty() {
            self.push(b"\n");
        }
    }

    pub fn pop(&mut self) -> Option<Result<Bytes, TooLarge>> {
        if !self.skip_oversized() {
            return None;
        }
        let end = memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|found| self.searched + found);
        let line = &self.buffer[..end.unwrap_or(self.buffer.len())];
        let length = line.strip_suffix(b"\r").unwrap_or(line).len();
        if length > self.limit {
            let oversized = too_large(line, self.limit);
            self.skipping = true;
            self.skip_oversized();
            return Some(Err(oversized));
        }
        self.searched = line.len();
        Some(Ok(self.take(end? + 1).slice(..length)))
    }

    /// Discards the buffered part of an oversized line. Returns whether the end of that line has been reached.
    pub(crate) fn skip_oversized(&mut self) -> bool {
        if self.skipping {
            let end = memchr::memchr(b'\n', &self.buffer);
            let skipped = self.take(end.map_or(self.buffer.len(), |end| end + 1));
            self.skipped_end.extend_from_slice(&skipped[skipped.len().saturating_sub(OVERSIZED_EXCERPT_BYTES)..]);
            self.skipped_end.drain(..self.skipped_end.len().saturating_sub(OVERSIZED_EXCERPT_BYTES));
            self.skipping = end.is_none();
        }
        !self.skipping
    }

    /// Returns the final bytes of the last oversized line, or `None` while that line is still being skipped.
    pub(crate) fn end_of_oversized(&self) -> Option<&[u8]> {
        (!self.skipping).then_some(&self.skipped_end)
    }

    fn take(&mut self, length: usize) -> Bytes {
        self.searched = 0;
        let taken = self.buffer.split_to(length).freeze();
        // Without this copy, the buffer would keep the allocation of the largest message that it has held.
        if length > 64 * 1024 {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        taken
    }
}

fn too_large(message: &[u8], limit: usize) -> TooLarge {
    TooLarge { limit, start: Bytes::copy_from_slice(&message[..message.len().min(OVERSIZED_EXCERPT_BYTES)]) }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// The event type. It is empty for the default type, `message`.
    pub name: String,
    pub data: Bytes,
}

/// A parser for server-sent events. It skips comments and events without data.
pub struct Events {
    lines: Lines,
    limit: usize,
    name: String,
    data: Option<Bytes>,
    id: Option<String>,
    follows_cr: bool,
    /// The last event id, from which a dropped stream can be resumed.
    pub last_id: Option<String>,
    /// How long the server asks a client to wait before it reconnects.
    pub retry: Option<Duration>,
}

impl Events {
    pub fn new(limit: usize) -> Self {
        let lines = Lines::new(limit.saturating_add("data: ".len()));
        Self { lines, limit, name: String::new(), data: None, id: None, follows_cr: false, last_id: None, retry: None }
    }

    /// In an event stream, a CR alone ends a line too.
    pub fn push(&mut self, bytes: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\r', bytes).map(|at| at + 1).chain([bytes.len()]) {
            let piece = &bytes[std::mem::replace(&mut start, end)..end];
            if piece.is_empty() {
                continue;
            }
            let piece = piece.strip_prefix(b"\n").filter(|_| self.follows_cr).unwrap_or(piece);
            self.lines.push(piece);
            self.follows_cr = piece.ends_with(b"\r");
            if self.follows_cr {
                self.lines.push(b"\n");
            }
        }
    }

    /// Ends the stream. A last event that lacks its blank line still counts, if its JSON shows that it is whole.
    pub(crate) fn finish(&mut self) {
        let last_line = self.lines.buffer.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let data = last_line.strip_prefix(b"data:").or(self.data.as_deref()).unwrap_or_default();
        if serde_json::from_slice::<&RawValue>(data).is_ok() {
            self.push(b"\n\n");
        }
    }

    /// How many bytes are held of an event that is not complete.
    pub(crate) fn buffered(&self) -> usize {
        self.lines.buffer.len() + self.data.as_ref().map_or(0, Bytes::len)
    }

    pub fn pop(&mut self) -> Option<Result<Event, TooLarge>> {
        loop {
            let line = match self.lines.pop()? {
                Ok(line) => line,
                Err(error) => {
                    return Some(Err(too_large(error.start.strip_prefix(b"data:").unwrap_or(b""), self.limit)));
                }
            };
            if !line.is_empty() {
                if let Err(error) = self.read_field(&line) {
                    return Some(Err(error));
                }
                continue;
            }
            self.last_id = self.id.take().or(self.last_id.take());
            let name = std::mem::take(&mut self.name);
            if let Some(data) = self.data.take().filter(|data| !data.is_empty()) {
                return Some(Ok(Event { name, data }));
            }
        }
    }

    fn read_field(&mut self, line: &Bytes) -> Result<(), TooLarge> {
        let colon = memchr::memchr(b':', line).unwrap_or(line.len());
        let value = line.get(colon + 1..).unwrap_or_default();
        let value = line.slice_ref(value.strip_prefix(b" ").unwrap_or(value));
        let text = || String::from_utf8_lossy(&value).into_owned();
        match line[..colon].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line[..colon]) {
            b"event" => self.name = text(),
            b"id" => self.id = Some(text()),
            b"retry" => self.retry = text().parse().ok().map(Duration::from_millis),
            b"data" => {
                let data = match self.data.take() {
                    None => value,
                    Some(earlier) => {
                        let mut data = BytesMut::from(earlier);
                        data.extend_from_slice(b"\n");
                        data.extend_from_slice(&value);
                        data.freeze()
                    }
                };
                if data.len() > self.limit {
                    return Err(too_large(&data, self.limit));
                }
                self.data = Some(data);
            }
            _ => {}
        }
        Ok(())
    }
}

/// Encodes one message as a server-sent event.
pub fn event(message: &[u8]) -> Vec<u8> {
    [b"event: message\ndata: ", message, b"\n\n"].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read_in_pieces<T>(stream: &[u8], size: usize, mut feed: impl FnMut(&[u8]) -> Vec<T>) -> Vec<T> {
        stream.chunks(size).flat_map(&mut feed).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn lines_do_not_depend_on_how_reads_are_split(
            sent in prop::collection::vec("[^\r\n]{0,30}", 0..12), size in 1..40usize, crlf: bool,
        ) {
            let stream: String = sent.iter().map(|line| line.clone() + if crlf { "\r\n" } else { "\n" }).collect();
            let mut lines = Lines::new(40);
            let read = read_in_pieces(stream.as_bytes(), size, |piece| {
                lines.push(piece);
                std::iter::from_fn(|| lines.pop()).map(Result::ok).collect()
            });
            let expected: Vec<_> = sent.into_iter().map(|line| (line.len() <= 40).then(|| Bytes::from(line))).collect();
            prop_assert_eq!(read, expected);
        }

        #[test]
        fn events_do_not_depend_on_how_reads_are_split(
            sent in prop::collection::vec("[^\r\n]{1,30}", 0..12), size in 1..40usize,
        ) {
            let stream: Vec<u8> = sent.iter().flat_map(|data| [b": ping\n\n".to_vec(), event(data.as_bytes())]).flatten().collect();
            let mut events = Events::new(1000);
            let read = read_in_pieces(&stream, size, |piece| {
                events.push(piece);
                std::iter::from_fn(|| events.pop()).map(|event| event.unwrap().data).collect()
            });
            prop_assert_eq!(read, sent);
        }
    }

    #[test]
    fn an_endless_line_is_reported_once_and_not_kept() {
        let mut lines = Lines::new(100);
        let mut reports = 0;
        for _ in 0..1000 {
            lines.push(&[b'x'; 64]);
            reports += std::iter::from_fn(|| lines.pop()).count();
            assert!(lines.buffer.len() <= 100);
        }
        lines.push(b"\nnext\n");
        assert_eq!((reports, lines.pop()), (1, Some(Ok(Bytes::from("next")))));
    }

    #[test]
    fn an_opening_event_gives_a_place_to_resume_from() {
        let mut events = Events::new(100);
        events.push(b"id: 7\r\nretry: 250\r\ndata:\r\n\r\nevent: endpoint\ndata: a\ndata:b\n\nid: 8\n");
        assert_eq!(events.pop(), Some(Ok(Event { name: "endpoint".into(), data: "a\nb".into() })));
        assert_eq!(events.pop(), None);
        assert_eq!((events.last_id.as_deref(), events.retry), (Some("7"), Some(Duration::from_millis(250))));
    }
}
