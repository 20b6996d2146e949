//! One event, as an agent writes it to its hook.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use sentinel_actors::json;
use serde_json::Value;

use super::Agent;

const MAX_EVENT_BYTES: u64 = 64 << 20;
/// The record keeps far less of a result. Flow rules look for vouched values in this much of it.
const MAX_RESULT_BYTES: usize = 256 << 10;
const MAX_PROMPT_BYTES: usize = 256 << 10;
/// Gemini CLI adds the files that a prompt mentions after this. The user did not write them.
const ATTACHMENTS_MARKER: &str = "--- Content from referenced files ---";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    BeforeTool,
    AfterTool,
    Prompt,
}

pub struct Event {
    pub agent: Agent,
    pub stage: Stage,
    /// In lower case.
    pub(super) name: String,
    pub(super) fields: Value,
}

impl Event {
    pub fn read(agent: Agent, input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        let size = input.take(MAX_EVENT_BYTES + 1).read_to_end(&mut bytes).context("cannot read the event")?;
        ensure!(size as u64 <= MAX_EVENT_BYTES, "the event is larger than the limit of {MAX_EVENT_BYTES} bytes");
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let fields: Value =
            serde_json::from_str(&json::mend_str(&text)).context("standard input is not one event as JSON")?;
        let name = fields["hook_event_name"].as_str().context("the event has no `hook_event_name`")?.to_lowercase();
        let stage = match &*name {
            "pretooluse" | "beforetool" | "beforemcpexecution" => Stage::BeforeTool,
            "posttooluse" | "posttoolusefailure" | "aftertool" | "aftermcpexecution" => Stage::AfterTool,
            "userpromptsubmit" | "beforeagent" | "beforesubmitprompt" => Stage::Prompt,
            _ => bail!(
                "the event {name:.40} is not one that Sentinel handles; run `sentinel hook install {}`",
                agent.name()
            ),
        };
        Ok(Self { agent: agent.sender_of(&fields), stage, name, fields })
    }

    /// The first of these fields that has text.
    pub(super) fn text(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.fields[key].as_str().filter(|text| !text.is_empty()))
    }

    /// A subagent's prompt is left out, because a model wrote it.
    pub fn users_prompt(&self) -> Option<&str> {
        let prompt = self.text(&["prompt"]).filter(|_| self.text(&["agent_id", "parent_session_id"]).is_none())?;
        let own = prompt.split(ATTACHMENTS_MARKER).next()?;
        Some(&own[..own.floor_char_boundary(MAX_PROMPT_BYTES)])
    }

    /// What the tool gave, and whether that is an error.
    pub fn result(&self) -> (String, bool) {
        let first = |values: &[&Value]| {
            values.iter().find(|value| !value.is_null() && **value != false && **value != "").map(|it| (*it).clone())
        };
        let fields = &self.fields;
        let result = first(&["tool_response", "tool_result", "tool_output", "result_json"].map(|key| &fields[key]))
            .unwrap_or_default();
        let error = first(&[&fields["error"], &fields["error_message"], &result["error"]]);
        let is_error = error.is_some() || self.name.ends_with("failure") || result["isError"] == true;
        let mut text = match error.unwrap_or(result) {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        text.truncate(text.floor_char_boundary(MAX_RESULT_BYTES));
        (text, is_error)
    }
}
