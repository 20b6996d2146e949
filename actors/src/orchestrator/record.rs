//! A run as it is asked for, stored and shown.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::direct::Direct;
use super::step::RunStep;
use super::style::Style;
use crate::ledger::{Job, JobKind};
use crate::redact::Secrets;
use crate::types::ids::{CallId, RunId};
use crate::types::principal::Principal;
use crate::types::time::Timestamp;

pub(crate) struct Run;

impl JobKind for Run {
    const NAME: &'static str = "run";
    type Plan = Plan;
    type State = State;
    type Entry = RunStep;
}

/// A task for an agent.
#[must_use]
pub struct RunRequest {
    pub(super) principal: Principal,
    pub(super) task: String,
    pub(super) orchestrator: Option<String>,
}

impl RunRequest {
    /// A task in words, or one that spells out its call, such as `fs.read_file path=notes.txt`. Its calls are `principal`'s.
    pub fn new(principal: Principal, task: impl Into<String>) -> Self {
        Self { principal, task: task.into(), orchestrator: None }
    }

    /// Chooses `langgraph` (the default), `crewai`, `autogen`, or an orchestrator of your own.
    pub fn orchestrator(self, name: impl Into<String>) -> Self {
        Self { orchestrator: Some(name.into()), ..self }
    }
}

/// What one run may spend.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Budget {
    /// How many messages it may have; by default, 40.
    pub steps: u64,
    /// How many tokens the model may read and write; by default, a million.
    pub tokens: u64,
    /// How long it may work, not counting the time that it waits for a person; by default, 30 minutes.
    pub time: Duration,
}

impl Default for Budget {
    fn default() -> Self {
        Self { steps: 40, tokens: 1_000_000, time: Duration::from_secs(1800) }
    }
}

/// A run keeps its own definition, so that a change of the config cannot strand it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(super) id: RunId,
    pub(super) principal: Principal,
    pub(super) task: String,
    pub(super) orchestrator: String,
    #[serde(rename = "conduct")]
    pub(super) strategy: Strategy,
    pub(super) budget: Budget,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Strategy {
    Style(Style),
    Direct(Direct),
    /// By the program's own orchestrator of the run's name.
    Custom,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    pub(super) status: RunStatus,
    pub(super) steps: u64,
    pub(super) input_tokens: u64,
    pub(super) output_tokens: u64,
    pub(super) worked: Duration,
    pub(super) held: Vec<CallId>,
    pub(super) last_call: Option<CallId>,
    pub(super) answer: Option<String>,
    pub(super) error: Option<String>,
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum RunStatus {
    /// It is at work.
    #[default]
    Running,
    /// One of its calls waits for a person. Next: running, or cancelled.
    Suspended,
    /// It ended with an answer.
    Completed,
    /// It ended with an error.
    Failed,
    /// Its owner or an admin stopped it.
    Cancelled,
}

impl RunStatus {
    /// Whether the run has ended.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Running | Self::Suspended)
    }
}

/// A run at one moment.
#[derive(Clone)]
pub struct RunRecord(pub(super) Arc<Job<Run>>);

impl RunRecord {
    /// The run's id.
    pub fn id(&self) -> RunId {
        self.0.plan.id
    }

    /// Where it stands.
    pub fn status(&self) -> RunStatus {
        self.0.state.status
    }

    /// Who started it.
    pub fn principal(&self) -> &str {
        self.0.plan.principal.name()
    }

    /// The name of its orchestrator.
    pub fn orchestrator(&self) -> &str {
        &self.0.plan.orchestrator
    }

    /// Its task, redacted.
    pub fn task(&self) -> String {
        self.0.plan.shown_task()
    }

    /// Its final answer, not redacted.
    pub fn answer(&self) -> Option<&str> {
        self.0.state.answer.as_deref()
    }

    /// Why it failed.
    pub fn error(&self) -> Option<&str> {
        self.0.state.error.as_deref()
    }

    /// The calls that it is suspended for.
    pub fn held_calls(&self) -> &[CallId] {
        &self.0.state.held
    }

    /// How many steps it has made.
    pub fn step_count(&self) -> u64 {
        self.0.state.steps
    }

    /// The tokens that the model has read; an estimate where its server does not say.
    pub fn input_tokens(&self) -> u64 {
        self.0.state.input_tokens
    }

    /// The tokens that the model has written; an estimate where its server does not say.
    pub fn output_tokens(&self) -> u64 {
        self.0.state.output_tokens
    }

    /// When it started.
    pub fn created_at(&self) -> Timestamp {
        self.0.created_at
    }

    /// When it ended.
    pub fn ended_at(&self) -> Option<Timestamp> {
        self.0.ended_at
    }

    /// The call that it waits for, or else the last that it made.
    #[doc(hidden)]
    pub fn last_call(&self) -> Option<CallId> {
        self.0.state.held.last().copied().or(self.0.state.last_call)
    }

    #[doc(hidden)]
    pub fn is_one_call(&self) -> bool {
        matches!(self.0.plan.strategy, Strategy::Direct(_))
    }
}

impl Plan {
    pub(super) fn shown_task(&self) -> String {
        let mut secrets = Secrets::default();
        if let Strategy::Direct(direct) = &self.strategy {
            secrets.redact(direct.arguments.raw());
        }
        secrets.redact_answer(&self.task)
    }
}
