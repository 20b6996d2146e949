//! A client for any OpenAI-compatible chat endpoint.

mod function;
mod reply;

use std::time::{Duration, Instant};

use http::StatusCode;
use serde_json::{Value, json};

pub(super) use function::Function;
pub(super) use reply::RequestedCall;
use reply::{Reply, ReplyBuilder};

use crate::protocol::json::{self, Object, Raw};
use crate::protocol::mcp::MAX_MESSAGE_SIZE;
use crate::protocol::mcp::framing::Events;
use crate::redact::Secrets;
use crate::telemetry::{Span, names};
use crate::types::error::{Error, Result};
use crate::util::backoff::Backoff;
use crate::util::net::{self, Endpoint};

pub(super) const NO_MODEL_MESSAGE: &str = "This task needs a model, and none is configured. Start Sentinel with OPENAI_API_BASE and OPENAI_MODEL_NAME set \
    (and OPENAI_API_KEY if the model's server wants one), or spell out the call: TOOL key=value";
/// For a model that has not answered yet, whose address may simply be wrong.
const MAX_FIRST_ATTEMPTS: usize = 4;
/// For a model that is overloaded, or has answered before.
const MAX_OUTAGE: Duration = Duration::from_mins(5);
const MAX_TOOLS_DROPPED: usize = 16;
/// A model on a CPU can take minutes to process a long prompt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// A model behind an OpenAI-compatible `/chat/completions`.
#[derive(Clone)]
#[must_use]
pub struct Model {
    endpoint: Endpoint,
    name: String,
    streams: bool,
    secrets: Secrets,
}

enum RequestError {
    /// No whole reply came, for this reason.
    Transient(String),
    /// The server is there, but cannot answer now. Holds the reason and its `Retry-After` delay, if it sent one.
    Busy(String, Option<Duration>),
    Refused(StatusCode, String),
}

fn transient(why: impl ToString) -> RequestError {
    RequestError::Transient(why.to_string())
}

impl Model {
    /// Creates a client for the model `name` at a base URL such as `http://127.0.0.1:8080/v1`.
    pub fn new(base_url: &str, name: impl Into<String>) -> Result<Self> {
        let base = Endpoint::new(base_url.trim(), []).map_err(Error::Invalid)?;
        let endpoint = if base.uri.path().ends_with("/chat/completions") {
            base
        } else {
            base.join("chat/completions").map_err(Error::Invalid)?
        };
        Ok(Self { endpoint, name: name.into(), streams: true, secrets: Secrets::default() })
    }

    /// Sends this key as a bearer token.
    pub fn api_key(mut self, key: &str) -> Result<Self> {
        self.secrets.add(key.trim());
        Ok(Self { endpoint: self.endpoint.bearer(key).map_err(Error::Invalid)?, ..self })
    }

    /// Sets whether replies are streamed, which is the default. Some servers call tools only with streaming off.
    pub fn streaming(self, streams: bool) -> Self {
        Self { streams, ..self }
    }

    pub(super) async fn complete(
        &self,
        messages: &[Raw],
        mut functions: Vec<Function>,
        time_left: Duration,
        mut has_answered: bool,
    ) -> Result<Reply, String> {
        let began = Instant::now();
        let (mut backoff, mut attempts, mut dropped) =
            (Backoff::new(Duration::from_millis(250), Duration::from_secs(30)), 0, 0);
        let failure =
            |what: String| format!("The model at {} {}", self.endpoint.shown(), self.secrets.excerpt(&what, 600));
        loop {
            let (why, pause) = match self.traced_attempt(messages, &functions).await {
                Ok(reply) => return Ok(reply),
                Err(RequestError::Transient(why)) => (why, None),
                Err(RequestError::Busy(why, pause)) => {
                    has_answered = true;
                    (why, pause)
                }
                // If the server rejects one tool's schema, retry without that tool so that the run can use the others.
                Err(RequestError::Refused(status, why)) => {
                    match functions.iter().position(|function| function.is_named_in(&why)) {
                        Some(index) if status == StatusCode::BAD_REQUEST && dropped < MAX_TOOLS_DROPPED => {
                            dropped += 1;
                            log::warn!(
                                "{}",
                                failure(format!(
                                    "refused the tool {}, which is left out: {why}",
                                    functions.remove(index).name
                                ))
                            );
                            continue;
                        }
                        _ => return Err(failure(format!("refused the request with HTTP {status}: {why}"))),
                    }
                }
            };
            attempts += 1;
            if attempts >= MAX_FIRST_ATTEMPTS && (!has_answered || began.elapsed() > MAX_OUTAGE) {
                return Err(failure(format!("failed {attempts} times: {why}")));
            }
            let pause = backoff.next().max(pause.unwrap_or_default());
            if pause >= time_left.saturating_sub(began.elapsed()) {
                let pause = humantime::format_duration(Duration::from_secs(pause.as_secs().max(1)));
                return Err(failure(format!("failed, and a pause of {pause} would pass runs.timeout: {why}")));
            }
            if attempts == MAX_FIRST_ATTEMPTS {
                log::warn!("{}", failure(format!("is failing, and will be tried again: {why}")));
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn traced_attempt(&self, messages: &[Raw], functions: &[Function]) -> Result<Reply, RequestError> {
        let span = Span::chat(&self.name, &self.endpoint);
        span.set_error(Some("failed"), false);
        let reply = self.attempt(messages, functions).await?;
        span.set_error(None, false);
        for (name, tokens) in [(names::INPUT_TOKENS, reply.input_tokens), (names::OUTPUT_TOKENS, reply.output_tokens)] {
            span.set(name, i64::try_from(tokens).unwrap_or(i64::MAX));
        }
        Ok(reply)
    }

    async fn attempt(&self, messages: &[Raw], functions: &[Function]) -> Result<Reply, RequestError> {
        let mut request = Object::new().with("model", &self.name).with("messages", messages);
        if !functions.is_empty() {
            request.set(
                "tools",
                &functions.iter().map(|function| json!({"type": "function", "function": function})).collect::<Vec<_>>(),
            );
        }
        if self.streams {
            request = request.with("stream", &true).with("stream_options", &json!({"include_usage": true}));
        }
        let request = json::text(&request);
        let size = request.len();
        let response = with_idle_timeout(self.endpoint.post(request)).await?;
        let (status, mut builder) = (response.status(), ReplyBuilder::default());
        if status.is_success() && net::is_event_stream(&response) {
            read_stream(response, &mut builder).await?;
            return Ok(builder.finish(size));
        }
        let pause = net::retry_after(&response);
        let body = with_idle_timeout(net::read_body(response, MAX_MESSAGE_SIZE)).await?;
        let answer: Value = serde_json::from_slice(&json::mend(&body)).unwrap_or_default();
        let why = || {
            reply::error_in(&answer)
                .unwrap_or_else(|| String::from_utf8_lossy(&body[..body.len().min(2000)]).into_owned())
        };
        match status.as_u16() {
            200..300 if answer["choices"][0]["message"].is_object() => {
                builder.push(answer).map(|()| builder.finish(size)).map_err(transient)
            }
            // OpenAI answers 429 also to an account without credit, which no pause mends.
            429 if answer["error"]["code"] == "insufficient_quota" => Err(RequestError::Refused(status, why())),
            // llama-server answers 500 when it was started without tool calling.
            500 if why().contains("--jinja") => Err(RequestError::Refused(status, why())),
            408 | 409 | 429 | 500.. => Err(RequestError::Busy(format!("HTTP {status}: {}", why()), pause)),
            _ => Err(RequestError::Refused(status, why())),
        }
    }
}

async fn with_idle_timeout<T>(work: impl Future<Output = Result<T, net::NetError>>) -> Result<T, RequestError> {
    tokio::time::timeout(IDLE_TIMEOUT, work)
        .await
        .map_err(|_| transient(format!("it was silent for {IDLE_TIMEOUT:?}")))?
        .map_err(transient)
}

async fn read_stream(response: net::Response, builder: &mut ReplyBuilder) -> Result<(), RequestError> {
    let (mut body, mut events, mut size) = (response.into_body(), Events::new(MAX_MESSAGE_SIZE), 0);
    loop {
        let chunk = with_idle_timeout(body.chunk()).await?;
        size += chunk.as_ref().map_or(0, bytes::Bytes::len);
        // The last event may lack its blank line.
        events.push(chunk.as_deref().unwrap_or(b"\n\n"));
        while let Some(event) = events.pop().transpose().map_err(transient)? {
            if event.data.trim_ascii() == b"[DONE]" {
                return Ok(());
            }
            builder
                .push(
                    serde_json::from_slice(&json::mend(&event.data))
                        .map_err(|_| transient("it streamed something that is not JSON"))?,
                )
                .map_err(transient)?;
        }
        match chunk {
            None if builder.finish_reason.is_some() => return Ok(()),
            None => return Err(transient("its stream ended in the middle of the reply")),
            Some(_) if size > 4 * MAX_MESSAGE_SIZE => {
                return Err(RequestError::Refused(StatusCode::OK, format!("its stream passed {size} bytes")));
            }
            Some(_) => {}
        }
    }
}
