use std::iter::from_fn;

use crate::protocol::json::RawValue;
use crate::protocol::mcp::framing::{Events, Lines, id_at_start};
use crate::protocol::mcp::headers::{self, MirroredArgument};
use crate::protocol::mcp::salvage::{reply_id, salvage};
use crate::protocol::mcp::{Message, encode};

/// How a stream is divided into reads changes neither its lines nor its events.
pub fn framing(input: &[u8]) {
    let [limit, size, stream @ ..] = input else { return };
    let (limit, size) = (usize::from(*limit), usize::from(*size % 32) + 1);

    let (mut lines, mut read) = (Lines::new(limit), Vec::new());
    for piece in stream.chunks(size) {
        lines.push(piece);
        read.extend(from_fn(|| lines.pop()).map(Result::ok));
    }
    lines.finish();
    read.extend(from_fn(|| lines.pop()).map(Result::ok));
    let expected = stream.split_inclusive(|byte| *byte == b'\n').map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        Some(line.strip_suffix(b"\r").unwrap_or(line)).filter(|line| line.len() <= limit)
    });
    assert!(read.iter().map(Option::as_deref).eq(expected), "{read:?}");

    let events = |size: usize| {
        let (mut events, mut read) = (Events::new(limit), Vec::new());
        for piece in stream.chunks(size) {
            events.push(piece);
            read.extend(from_fn(|| events.pop()).map(Result::ok));
        }
        assert!(read.iter().flatten().all(|event| (1..=limit).contains(&event.data.len())));
        (read, events.last_id, events.retry)
    };
    assert_eq!(events(size), events(usize::MAX));
}

/// A message survives being encoded again, and an id that is found without parsing is the one that parsing finds.
pub fn message(input: &[u8]) {
    let (start, end) = input.split_at(input.len() / 2);
    let _ = (id_at_start(start), reply_id(start, end));
    salvage(&String::from_utf8_lossy(input));
    let Ok(message) = Message::parse(input) else { return };
    let encoded = encoded(&message);
    assert!(!encoded.contains(&b'\n') && !encoded.contains(&b'\r'));
    assert_eq!(self::encoded(&Message::parse(&encoded).unwrap()), encoded);

    // Both searches only guess, and a key that ends in `"id` misleads them.
    let is_misleading = memchr::memmem::find(input, br#"\"id""#).is_some();
    match message {
        Message::Request { id, .. } if !is_misleading => {
            assert!(id_at_start(input).is_none_or(|found| found.get() == id.get()));
        }
        Message::Response { id, .. } if !is_misleading => {
            let number = id.get().parse().ok();
            assert!(reply_id(input, input).is_none_or(|found| Some(found) == number));
            assert!(number.is_none() || reply_id(&encoded, b"") == number);
        }
        _ => {}
    }
}

fn encoded(message: &Message) -> Vec<u8> {
    match message {
        Message::Request { id, method, params } => encode::request(id, method, params),
        Message::Notification { method, params } => encode::notification(method, params),
        Message::Response { id, answer } => encode::response(id, answer.as_ref().copied()),
    }
}

/// Any value survives a header, and a mirrored argument has a legal header name.
pub fn headers(input: &[u8]) {
    let Ok(value) = str::from_utf8(input) else { return };
    headers::decode(value);
    let encoded = headers::encode(value);
    assert!(http::HeaderValue::try_from(&*encoded).is_ok());
    assert_eq!(headers::decode(encoded.trim()).as_deref(), Some(value));

    let Some([Ok(definition), Ok(arguments)]) =
        crate::parts(input).map(|all| all.map(serde_json::from_str::<&RawValue>))
    else {
        return;
    };
    for mirrored in MirroredArgument::from_definition(definition).unwrap_or_default() {
        assert!(http::HeaderName::try_from(&mirrored.header).is_ok());
        mirrored.value(arguments);
    }
}
