//! The request, stored state and public record of a run.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::direct::Direct;
use super::step::RunStep;
use super::style::Style;
use crate::ledger::{Job, JobKind};
use crate::redact::Secrets;
use crate::telemetry::TraceContext;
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
    /// Creates a request from a task in natural language, or from an explicit call such as `fs.read_file
    /// path=notes.txt`. The run makes its calls as `principal`.
    pub fn new(principal: Principal, task: impl Into<String>) -> Self {
        Self { principal, task: task.into(), orchestrator: None }
    }

    /// Chooses `langgraph` (the default), `crewai`, `autogen`, or an orchestrator of your own.
    pub fn orchestrator(self, name: impl Into<String>) -> Self {
        Self { orchestrator: Some(name.into()), ..self }
    }
}

/// The limits on one run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Budget {
    /// The maximum number of messages. Defaults to 40.
    pub steps: u64,
    /// The maximum number of tokens that the model may read and write. Defaults to one million.
    pub tokens: u64,
    /// The maximum working time, not counting time spent waiting for approval. Defaults to 30 minutes.
    pub time: Duration,
}

impl Default for Budget {
    fn default() -> Self {
        Self { steps: 40, tokens: 1_000_000, time: Duration::from_secs(1800) }
    }
}

/// The definition of a run. It is stored with the run, so that the run can still finish after a config change.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(super) id: RunId,
    pub(super) principal: Principal,
    pub(super) task: String,
    pub(super) orchestrator: String,
    #[serde(rename = "conduct")]
    pub(super) strategy: Strategy,
    pub(super) budget: Budget,
    /// The request that started it.
    #[serde(default, skip_serializing_if = "TraceContext::is_empty")]
    pub(super) trace: TraceContext,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Strategy {
    Style(Style),
    Direct(Direct),
    /// Uses the custom orchestrator that is registered under the name in `Plan::orchestrator`.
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
    pub(super) was_offered_tools: bool,
    pub(super) warning: Option<String>,
}

/// The status of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum RunStatus {
    /// The run is in progress.
    #[default]
    Running,
    /// One of the run's calls is waiting for approval. The next status is running or cancelled.
    Suspended,
    /// The run ended with an answer.
    Completed,
    /// The run ended with an error.
    Failed,
    /// The run's owner or an admin stopped it.
    Cancelled,
}

impl RunStatus {
    /// Whether the run has ended.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Running | Self::Suspended)
    }
}

/// A snapshot of a run.
#[derive(Clone)]
pub struct RunRecord(pub(super) Arc<Job<Run>>);

impl RunRecord {
    /// The run's id.
    pub fn id(&self) -> RunId {
        self.0.plan.id
    }

    /// The run's status.
    pub fn status(&self) -> RunStatus {
        self.0.state.status
    }

    /// The name of the principal that started the run.
    pub fn principal(&self) -> &str {
        self.0.plan.principal.name()
    }

    /// The name of the run's orchestrator.
    pub fn orchestrator(&self) -> &str {
        &self.0.plan.orchestrator
    }

    /// The run's task, redacted.
    pub fn task(&self) -> String {
        self.0.plan.redacted_task()
    }

    /// The run's final answer, not redacted.
    pub fn answer(&self) -> Option<&str> {
        self.0.state.answer.as_deref()
    }

    /// Why the run failed.
    pub fn error(&self) -> Option<&str> {
        self.0.state.error.as_deref()
    }

    /// Why the answer of a completed run may not be reliable.
    pub fn warning(&self) -> Option<&str> {
        self.0.state.warning.as_deref()
    }

    /// The held calls that the run is waiting for.
    pub fn held_calls(&self) -> &[CallId] {
        &self.0.state.held
    }

    /// How many steps the run has made.
    pub fn step_count(&self) -> u64 {
        self.0.state.steps
    }

    /// The number of tokens that the model has read. It is an estimate if the server reports no usage.
    pub fn input_tokens(&self) -> u64 {
        self.0.state.input_tokens
    }

    /// The number of tokens that the model has written. It is an estimate if the server reports no usage.
    pub fn output_tokens(&self) -> u64 {
        self.0.state.output_tokens
    }

    /// When the run started.
    pub fn created_at(&self) -> Timestamp {
        self.0.created_at
    }

    /// When the run ended.
    pub fn ended_at(&self) -> Option<Timestamp> {
        self.0.ended_at
    }

    /// The call that the run is waiting for, or else its most recent call.
    #[doc(hidden)]
    pub fn last_call(&self) -> Option<CallId> {
        self.0.state.held.last().copied().or(self.0.state.last_call)
    }

    #[doc(hidden)]
    pub fn is_direct_call(&self) -> bool {
        matches!(self.0.plan.strategy, Strategy::Direct(_))
    }
}

impl Plan {
    pub(super) fn redacted_task(&self) -> String {
        let mut secrets = Secrets::default();
        if let Strategy::Direct(direct) = &self.strategy {
            secrets.redact(direct.arguments.raw());
        }
        secrets.redact_answer(&self.task)
    }
}
