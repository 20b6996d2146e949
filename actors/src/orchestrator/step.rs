//! One entry in a run's journal.

use serde::{Deserialize, Serialize};

use crate::protocol::json::{Object, Raw};
use crate::types::arguments::Arguments;
use crate::types::ids::CallId;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;

/// What happened in a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum StepKind {
    /// A role sent a message or requested tool calls.
    #[default]
    Message,
    /// A requested call is waiting for approval.
    Held,
    /// A requested call has ended, successfully or not.
    Result,
}

/// One step of a run. It is committed before Sentinel acts on it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunStep {
    pub(super) number: u64,
    pub(super) at: Timestamp,
    pub(super) kind: StepKind,
    pub(super) role: String,
    pub(super) stage: String,
    pub(super) text: String,
    pub(super) requests: Vec<ToolRequest>,
    /// The model's message, including the fields that its provider expects back in later requests.
    pub(super) message: Option<Raw>,
    pub(super) answers: Option<CallState>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ToolRequest {
    pub id: String,
    pub tool: String,
    pub arguments: Arguments,
    /// Why the call must not run. If this is set, the call is recorded as blocked.
    pub flaw: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CallState {
    /// The index of the call among the last message's requests.
    pub place: usize,
    pub tool: String,
    /// `None` if the call could not be proposed.
    pub call: Option<CallId>,
    pub status: CallStatus,
}

impl RunStep {
    /// The step's number, starting at 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// When the step was made.
    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// The kind of step.
    pub fn kind(&self) -> StepKind {
        self.kind
    }

    /// The role that sent the message or requested the call.
    pub fn role(&self) -> &str {
        &self.role
    }

    /// The name of the graph node or crew task. For other orchestrators, the role.
    pub fn stage(&self) -> &str {
        &self.stage
    }

    /// The message text, the tool's result, or the reason why there is no result.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The tools that a message asks for, with their arguments.
    pub fn requests(&self) -> impl Iterator<Item = (&str, &Arguments)> {
        self.requests.iter().map(|request| (&*request.tool, &request.arguments))
    }

    /// The tool of a call that is held or has ended.
    pub fn tool(&self) -> Option<&str> {
        Some(&self.answers.as_ref()?.tool)
    }

    /// The id of a call that is held or has ended.
    pub fn call(&self) -> Option<CallId> {
        self.answers.as_ref()?.call
    }

    /// The call's status when the step was made.
    pub fn status(&self) -> Option<CallStatus> {
        Some(self.answers.as_ref()?.status)
    }

    /// Whether this is a message without tool calls, which ends its speaker's turn.
    pub(super) fn ends_turn(&self) -> bool {
        self.kind == StepKind::Message && self.requests.is_empty()
    }

    pub(super) fn is_for_request(&self, index: usize, kind: StepKind) -> bool {
        self.kind == kind && self.answers.as_ref().is_some_and(|answered| answered.place == index)
    }
}

/// A message and the steps that resulted from its tool calls.
#[derive(Clone, Copy)]
pub(super) struct Exchange<'a> {
    pub message: &'a RunStep,
    pub follow_ups: &'a [RunStep],
}

pub(super) fn exchanges(steps: &[RunStep]) -> impl DoubleEndedIterator<Item = Exchange<'_>> {
    let groups = steps.chunk_by(|_, next| next.kind != StepKind::Message);
    groups.filter_map(<[_]>::split_first).map(|(message, follow_ups)| Exchange { message, follow_ups })
}

impl<'a> Exchange<'a> {
    pub fn result(self, index: usize) -> Option<&'a RunStep> {
        self.follow_ups.iter().find(|step| step.is_for_request(index, StepKind::Result))
    }

    pub fn unanswered(self) -> impl Iterator<Item = (usize, &'a ToolRequest)> {
        self.message.requests.iter().enumerate().filter(move |(index, _)| self.result(*index).is_none())
    }

    pub fn has_unanswered(self) -> bool {
        self.unanswered().next().is_some()
    }
}

pub(super) fn awaits_tools(steps: &[RunStep]) -> bool {
    exchanges(steps).next_back().is_some_and(Exchange::has_unanswered)
}

pub(super) fn looks_like_a_call(text: &str) -> bool {
    let text = text.trim().trim_matches('`').trim_start_matches("json").trim();
    let is_call = |call: &Object| call.has("name") && (call.has("arguments") || call.has("parameters"));
    let first = serde_json::Deserializer::from_str(text.trim_start_matches('[')).into_iter::<Object>().next();
    ["<tool_call>", "[TOOL_CALLS]", "<function=", "<|python_tag|>"].iter().any(|tag| text.starts_with(tag))
        || ["</tool_call>", "</function>"].iter().any(|tag| text.ends_with(tag))
        || first.is_some_and(|first| first.is_ok_and(|call| is_call(&call)))
}

/// Returns the last text that can be an answer. A final message may be blank, or a call that its role could not make.
pub(super) fn last_text(steps: &[RunStep]) -> &str {
    let is_answer = |step: &&RunStep| {
        !(step.text.trim().is_empty() || (step.kind == StepKind::Message && looks_like_a_call(&step.text)))
    };
    steps.iter().rfind(is_answer).map(RunStep::text).unwrap_or_default()
}
