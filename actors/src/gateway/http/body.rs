//! Splits a server's HTTP response body into messages.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT, HeaderValue};

use super::post::spawn_background;
use crate::gateway::Upstream;
use crate::gateway::read_budget::Share;
use crate::protocol::json::RawValue;
use crate::protocol::mcp::framing::{Event, Events};
use crate::util::bulk;
use crate::util::net::{self, Endpoint, NetError, Response};

const MIN_RETRY: Duration = Duration::from_millis(10);

pub(in crate::gateway) struct Body {
    incoming: net::Body,
    format: Format,
    upstream: Arc<Upstream>,
    share: Share,
}

enum Format {
    Events(Box<Events>),
    /// One JSON value; or, from servers that mislabel a stream, several in a row.
    Json(Vec<u8>),
}

impl Body {
    pub fn of(response: Response, upstream: &Arc<Upstream>) -> Self {
        let limit = upstream.settings.max_message_size;
        let format = if net::is_event_stream(&response) {
            Format::Events(Box::new(Events::new(limit)))
        } else {
            Format::Json(Vec::new())
        };
        Self { incoming: response.into_body(), format, upstream: upstream.clone(), share: Share::default() }
    }

    /// Reads one chunk, and passes each completed message to `on_message`. Returns `false` at the end of the body.
    pub async fn read(&mut self, mut on_message: impl FnMut(&str, &[u8])) -> Result<bool, NetError> {
        self.upstream.pacer.wait().await;
        let buffered = self.buffered();
        if buffered >= bulk::LARGE_BYTES {
            if let Format::Json(text) = &mut self.format {
                // Growing step by step would copy the text, and so hold it twice. Unused capacity takes no memory.
                text.reserve_exact(self.incoming.remaining().min(self.upstream.settings.max_message_size));
            }
            Box::pin(self.share.grow(&self.upstream.read_budget, buffered)).await;
        }
        let chunk = self.incoming.chunk().await?.unwrap_or_default();
        let (has_more, limit) = (!self.incoming.has_ended(), self.upstream.settings.max_message_size);
        match &mut self.format {
            Format::Events(events) => {
                events.push(&chunk);
                if !has_more {
                    events.finish();
                }
                while let Some(event) = events.pop() {
                    let Event { name, data } = event.map_err(|oversized| NetError::TooLarge(oversized.limit))?;
                    on_message(&name, &data);
                }
            }
            Format::Json(text) if text.len() + chunk.len() > limit => return Err(NetError::TooLarge(limit)),
            Format::Json(text) if !has_more && text.is_empty() && !chunk.trim_ascii().contains(&b'\n') => {
                on_message("", &chunk)
            }
            Format::Json(text) => {
                text.extend_from_slice(&chunk);
                if !has_more || chunk.ends_with(b"}\n") {
                    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<&RawValue>();
                    values.by_ref().map_while(Result::ok).for_each(|value| on_message("", value.get().as_bytes()));
                    let taken = values.byte_offset();
                    if !has_more && !text[taken..].trim_ascii().is_empty() {
                        on_message("", &text[taken..]);
                    }
                    text.drain(..taken);
                    // What is left will be parsed again, which a server could cause with every few bytes.
                    self.upstream.pacer.charge(0, text.len());
                }
            }
        }
        self.share.shrink(self.buffered());
        Ok(has_more)
    }

    fn buffered(&self) -> usize {
        match &self.format {
            Format::Events(events) => events.buffered(),
            Format::Json(text) => text.len(),
        }
    }

    /// Reads to the end, so that the connection goes back to its pool.
    pub fn finish(mut self) {
        if !self.incoming.has_ended() {
            spawn_background(async move { while let Ok(Some(_)) = self.incoming.chunk().await {} });
        }
    }

    /// Moves `point` on by what this stream has said.
    pub fn update(&self, point: &mut ResumePoint) {
        if let Format::Events(events) = &self.format {
            point.event = events.last_id.clone().or(point.event.take());
            point.retry = events.retry.map(|retry| retry.max(MIN_RETRY)).or(point.retry);
        }
    }
}

/// Where a dropped stream goes on.
#[derive(Default)]
pub(in crate::gateway) struct ResumePoint {
    pub event: Option<String>,
    /// How long the server asks its client to wait before it reconnects.
    pub retry: Option<Duration>,
}

pub(in crate::gateway) async fn open_stream(mut endpoint: Endpoint, after: Option<&str>) -> Result<Response, NetError> {
    endpoint.headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
    if let Some(event) = after {
        let _ = endpoint.set_header("last-event-id", event);
    }
    endpoint.send(Method::GET, Bytes::new()).await
}
