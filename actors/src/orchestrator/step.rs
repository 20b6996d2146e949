//! One entry in a run's journal.

use serde::{Deserialize, Serialize};

use crate::protocol::json::Raw;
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
    /// A role said something, or asked for tools.
    #[default]
    Message,
    /// A call that was asked for waits for a person.
    Held,
    /// A call that was asked for has ended, in whatever way.
    Result,
}

/// One step of a run. It is committed before anything is done about it.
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
    /// As the model sent it, with the fields that its provider wants back.
    pub(super) message: Option<Raw>,
    pub(super) answers: Option<Answered>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ToolRequest {
    pub id: String,
    pub tool: String,
    pub arguments: Arguments,
    /// Why it must not run. It is recorded as blocked.
    pub flaw: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Answered {
    /// Which of the last message's requests.
    pub place: usize,
    pub tool: String,
    /// `None` if it could not even be proposed.
    pub call: Option<CallId>,
    pub status: CallStatus,
}

impl RunStep {
    /// Counted from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// When it was made.
    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// What happened.
    pub fn kind(&self) -> StepKind {
        self.kind
    }

    /// Who spoke, or asked for the call.
    pub fn role(&self) -> &str {
        &self.role
    }

    /// The graph's node or the crew's task; otherwise the role.
    pub fn stage(&self) -> &str {
        &self.stage
    }

    /// What was said, or what the tool answered, or why it did not.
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

    /// That call's id.
    pub fn call(&self) -> Option<CallId> {
        self.answers.as_ref()?.call
    }

    /// Where that call stood.
    pub fn status(&self) -> Option<CallStatus> {
        Some(self.answers.as_ref()?.status)
    }

    /// A message that asks for nothing, and so ends its speaker's turn.
    pub(super) fn is_conclusion(&self) -> bool {
        self.kind == StepKind::Message && self.requests.is_empty()
    }

    pub(super) fn concerns(&self, place: usize, kind: StepKind) -> bool {
        self.kind == kind && self.answers.as_ref().is_some_and(|answered| answered.place == place)
    }
}

/// A message, and the steps that its requests have led to.
#[derive(Clone, Copy)]
pub(super) struct Exchange<'a> {
    pub message: &'a RunStep,
    pub sequel: &'a [RunStep],
}

pub(super) fn exchanges(steps: &[RunStep]) -> impl DoubleEndedIterator<Item = Exchange<'_>> {
    let groups = steps.chunk_by(|_, next| next.kind != StepKind::Message);
    groups.filter_map(<[_]>::split_first).map(|(message, sequel)| Exchange { message, sequel })
}

impl<'a> Exchange<'a> {
    pub fn result(self, place: usize) -> Option<&'a RunStep> {
        self.sequel.iter().find(|step| step.concerns(place, StepKind::Result))
    }

    pub fn unanswered(self) -> impl Iterator<Item = (usize, &'a ToolRequest)> {
        self.message.requests.iter().enumerate().filter(move |(place, _)| self.result(*place).is_none())
    }

    pub fn is_open(self) -> bool {
        self.unanswered().next().is_some()
    }
}

pub(super) fn awaits_tools(steps: &[RunStep]) -> bool {
    exchanges(steps).next_back().is_some_and(Exchange::is_open)
}

/// A last speaker who says nothing, or only asks for a tool, does not blank the answer.
pub(super) fn last_text(steps: &[RunStep]) -> &str {
    steps.iter().map(RunStep::text).rfind(|text| !text.trim().is_empty()).unwrap_or_default()
}
