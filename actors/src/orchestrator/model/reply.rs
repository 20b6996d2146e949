//! Assembles a model's reply from a single response or from stream chunks. Unknown fields are kept.

use serde_json::{Map, Value, json};

use crate::protocol::json::{self, JsonError, Raw};
use crate::types::arguments::Arguments;
use crate::util::random::random_token;

/// Used to estimate tokens when the server reports no usage.
const BYTES_PER_TOKEN: usize = 4;
const MAX_NAME_CHARS: usize = 64;
/// These fields arrive complete, possibly more than once. Other strings arrive in fragments that are concatenated.
const UNFRAGMENTED_FIELDS: [&str; 5] = ["role", "id", "type", "name", "format"];
/// How many blocks of reasoning may be streamed side by side.
const MAX_OPEN_BLOCKS: usize = 16;

pub(in crate::orchestrator) struct Reply {
    /// The assistant message, normalized so that it can be sent back in the next request.
    pub message: Raw,
    pub text: String,
    pub calls: Vec<RequestedCall>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The `finish_reason`, if it says that part of the reply is missing.
    pub cut_short_by: Option<String>,
}

pub(in crate::orchestrator) struct RequestedCall {
    pub id: String,
    pub name: String,
    pub arguments: Result<Arguments, JsonError>,
}

#[derive(Default)]
pub(super) struct ReplyBuilder {
    message: Map<String, Value>,
    /// The tool calls, each with its index in the stream.
    calls: Vec<(Option<Value>, Map<String, Value>)>,
    usage: Value,
    pub finish_reason: Option<String>,
}

pub(super) fn error_in(answer: &Value) -> Option<String> {
    let error = answer.get("error").filter(|error| !error.is_null())?;
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    // OpenRouter's own message is a fixed phrase. The provider's is in the metadata.
    let details = ["provider_name", "raw"].into_iter().filter_map(|key| error["metadata"].get(key));
    let parts = [error.get("message").unwrap_or(error)].into_iter().chain(details).filter(|part| !part.is_null());
    Some(parts.map(text).collect::<Vec<_>>().join(": "))
}

/// Joins the fragments in which OpenRouter streams one block of reasoning. An encrypted block is always whole.
fn join_reasoning(blocks: &mut Vec<Value>, fragments: Vec<Value>) {
    for fragment in fragments {
        let continues = |block: &&mut Value| {
            fragment["type"] != "reasoning.encrypted"
                && ["type", "index"].iter().all(|key| block[key] == fragment[key])
                && (block["signature"].as_str().is_none_or(str::is_empty)
                    || fragment["text"].as_str().is_none_or(str::is_empty))
        };
        match (blocks.iter_mut().rev().take(MAX_OPEN_BLOCKS).find(continues), fragment) {
            (Some(Value::Object(block)), Value::Object(fragment)) => merge(block, fragment),
            (_, whole) => blocks.push(whole),
        }
    }
}

fn merge(whole: &mut Map<String, Value>, part: Map<String, Value>) {
    for (key, value) in part {
        match (whole.get_mut(&key), value) {
            (_, Value::Null) => {}
            (Some(Value::String(known)), Value::String(_))
                if UNFRAGMENTED_FIELDS.contains(&&*key) && !known.is_empty() => {}
            (Some(Value::String(known)), Value::String(more)) => *known += &more,
            (Some(Value::Array(known)), Value::Array(more)) => known.extend(more),
            (Some(Value::Object(known)), Value::Object(more)) => merge(known, more),
            (_, value) => _ = whole.insert(key, value),
        }
    }
}

fn sanitize_name(name: &str) -> String {
    let plain = |character: char| if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' };
    if name.is_empty() { "unnamed".into() } else { name.chars().take(MAX_NAME_CHARS).map(plain).collect() }
}

impl ReplyBuilder {
    /// Adds a complete reply or one chunk of a stream.
    pub fn push(&mut self, mut answer: Value) -> Result<(), String> {
        error_in(&answer).map_or(Ok(()), Err)?;
        if answer["usage"].is_object() {
            self.usage = answer["usage"].clone();
        }
        if let Some(reason) = answer["choices"][0]["finish_reason"].as_str().filter(|_| !self.is_cut_short()) {
            self.finish_reason = Some(reason.to_lowercase());
        }
        let is_delta = answer["choices"][0]["delta"].is_object();
        let part =
            answer.pointer_mut(if is_delta { "/choices/0/delta" } else { "/choices/0/message" }).map(Value::take);
        let Some(Value::Object(mut part)) = part else { return Ok(()) };
        for call in part.remove("tool_calls").iter().filter_map(Value::as_array).flatten().filter_map(Value::as_object)
        {
            self.add_call(call.clone(), is_delta);
        }
        if is_delta && let Some(Value::Array(fragments)) = part.remove("reasoning_details") {
            let blocks = self.message.entry("reasoning_details").or_insert(json!([])).as_array_mut();
            blocks.into_iter().zip([fragments]).for_each(|(blocks, fragments)| join_reasoning(blocks, fragments));
        }
        merge(&mut self.message, part);
        Ok(())
    }

    fn is_cut_short(&self) -> bool {
        matches!(
            self.finish_reason.as_deref(),
            Some("length" | "max_tokens" | "model_length" | "content_filter" | "error")
        )
    }

    /// A new id starts a new call, since some servers give every call the index 0.
    fn add_call(&mut self, mut piece: Map<String, Value>, is_delta: bool) {
        let (index, id) =
            (piece.remove("index"), piece.get("id").filter(|id| id.as_str().is_some_and(|id| !id.is_empty())));
        let continues = |(known_index, known): &&mut (Option<Value>, Map<String, Value>)| {
            is_delta && (index.is_none() || *known_index == index) && (id.is_none() || known.get("id") == id)
        };
        match self.calls.iter_mut().rfind(continues) {
            Some((_, known)) => merge(known, piece),
            None => self.calls.push((index, piece)),
        }
    }

    pub fn finish(self, request_size: usize) -> Reply {
        let cut_short_by = self.finish_reason.clone().filter(|_| self.is_cut_short());
        let Self { mut message, calls: drafts, usage, .. } = self;
        let (mut calls, mut echoed) = (Vec::<RequestedCall>::new(), Vec::new());
        for (_, mut call) in drafts {
            let mut function = call.get("function").and_then(Value::as_object).cloned().unwrap_or_default();
            let arguments = match function.get("arguments") {
                Some(Value::String(text)) if !text.trim().is_empty() => text.parse(),
                None | Some(Value::Null | Value::String(_)) => Ok(Arguments::default()),
                Some(structure) => Arguments::new(structure),
            };
            let given = call
                .get("id")
                .and_then(Value::as_str)
                .filter(|id| !id.is_empty() && calls.iter().all(|other| other.id != *id));
            let id = given.map_or_else(|| format!("call_{}", &random_token()[..16]), str::to_owned);
            let name = function.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
            // Servers reject a history that has an invalid name or invalid arguments, even if they generated it.
            function.insert("name".into(), sanitize_name(&name).into());
            function.insert("arguments".into(), arguments.as_ref().map_or("{}", Arguments::as_str).into());
            call.extend([
                ("id".into(), json!(id)),
                ("type".into(), json!("function")),
                ("function".into(), function.into()),
            ]);
            call.retain(|_, value| !value.is_null());
            echoed.push(call);
            calls.push(RequestedCall { id, name, arguments });
        }
        let text = match message.get("content") {
            Some(Value::Array(parts)) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            other => other.or(message.get("refusal")).and_then(Value::as_str).unwrap_or_default().to_owned(),
        };
        message.insert("tool_calls".into(), json!(echoed));
        message.retain(|key, value| {
            value.as_array().is_none_or(|items| !items.is_empty()) && (key != "content" || !text.is_empty())
        });
        if calls.is_empty() {
            message.entry("content").or_insert(if text.is_empty() { "(nothing)" } else { &text }.into());
        }
        message.insert("role".into(), "assistant".into());
        let message = json::raw(&message);
        let tokens = |key: &str, size: usize| usage[key].as_u64().unwrap_or(size.div_ceil(BYTES_PER_TOKEN) as u64);
        Reply {
            input_tokens: tokens("prompt_tokens", request_size),
            output_tokens: tokens("completion_tokens", message.get().len()),
            message,
            text,
            calls,
            cut_short_by,
        }
    }
}
