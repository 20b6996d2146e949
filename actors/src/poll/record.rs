//! The stored state and public record of a poll task.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::{Job, JobKind};
use crate::protocol::json::{Object, Raw, RawValue};
use crate::telemetry::TraceContext;
use crate::types::arguments::Arguments;
use crate::types::principal::Principal;
use crate::types::time::Timestamp;

pub(crate) struct Poll;

impl JobKind for Poll {
    const NAME: &'static str = "poll";
    type Plan = Plan;
    type State = State;
    type Entry = PollEntry;
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub principal: Principal,
    pub session: Option<String>,
    /// `server` and `tool` are stored as the caller wrote them.
    pub server: String,
    pub tool: String,
    /// The tool's canonical name.
    pub name: String,
    pub arguments: Arguments,
    pub until: Raw,
    pub interval_ms: u64,
    pub timeout_ms: Option<u64>,
    /// The request that started it.
    #[serde(default, skip_serializing_if = "TraceContext::is_empty")]
    pub trace: TraceContext,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub status: PollStatus,
    /// The number of calls that returned a result.
    pub count: u64,
    /// The number of consecutive failed calls.
    pub failures: u32,
    pub unmet: Option<String>,
    pub error: Option<String>,
    /// The result that met the condition.
    pub result: Option<Raw>,
}

/// The status of a poll task. Every status except `Polling` is final.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum PollStatus {
    /// The task is still calling its tool.
    #[default]
    Polling,
    /// The task's condition was met.
    Completed,
    /// The task's owner or an admin stopped it.
    Cancelled,
    /// The task timed out.
    Timeout,
    /// The task's tool was blocked, or failed five times in a row.
    Error,
}

/// One result of a poll task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PollEntry {
    /// The result's number, starting at 1.
    pub number: u64,
    /// When the result arrived.
    pub at: Timestamp,
    #[doc(hidden)]
    pub value: Raw,
}

impl PollEntry {
    /// The result as JSON text.
    pub fn json(&self) -> &str {
        self.value.get()
    }
}

/// A part of a task's log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PollLog {
    /// How many results the task keeps.
    pub retained: u64,
    /// The requested entries, oldest first.
    pub entries: Vec<PollEntry>,
}

/// A snapshot of a poll task.
#[derive(Clone)]
pub struct PollRecord(pub(super) Arc<Job<Poll>>);

impl PollRecord {
    /// The task's id, such as `sentinel_1767225600000_k3x9ab`.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The task's status.
    pub fn status(&self) -> PollStatus {
        self.0.state.status
    }

    /// The name of the principal that started the task.
    pub fn principal(&self) -> &str {
        self.0.plan.principal.name()
    }

    /// The server, as it was named in the request.
    pub fn server(&self) -> &str {
        &self.0.plan.server
    }

    /// The tool, as it was named in the request.
    pub fn tool(&self) -> &str {
        &self.0.plan.tool
    }

    /// The time from one call to the next.
    pub fn interval(&self) -> Duration {
        Duration::from_millis(self.0.plan.interval_ms)
    }

    /// The time limit that was asked for.
    pub fn timeout(&self) -> Option<Duration> {
        self.0.plan.timeout_ms.map(Duration::from_millis)
    }

    /// How many calls have given a result.
    pub fn count(&self) -> u64 {
        self.0.state.count
    }

    /// When the task started.
    pub fn created_at(&self) -> Timestamp {
        self.0.created_at
    }

    /// When the task ended.
    pub fn ended_at(&self) -> Option<Timestamp> {
        self.0.ended_at
    }

    /// The result that met the condition, as JSON text.
    pub fn result(&self) -> Option<&str> {
        self.raw_result().map(RawValue::get)
    }

    /// Why the last result did not meet the condition.
    pub fn unmet(&self) -> Option<&str> {
        self.0.state.unmet.as_deref()
    }

    /// Why the last call failed.
    pub fn error(&self) -> Option<&str> {
        self.0.state.error.as_deref()
    }

    #[doc(hidden)]
    pub fn raw_result(&self) -> Option<&RawValue> {
        self.0.state.result.as_deref()
    }

    #[doc(hidden)]
    pub fn until(&self) -> &RawValue {
        &self.0.plan.until
    }

    /// The tool's canonical name, and its exact arguments.
    pub(crate) fn call(&self) -> (&str, &Arguments) {
        (&self.0.plan.name, &self.0.plan.arguments)
    }

    /// Returns the task as MCP clients receive it, in `structuredContent` and in the notification that it has ended.
    pub(crate) fn facts(&self) -> Object<'_> {
        let Job { id, created_at, ended_at, plan, state } = &*self.0;
        Object::new()
            .with("id", id)
            .with("status", &state.status)
            .with("server", &plan.server)
            .with("tool", &plan.tool)
            .with("interval", &plan.interval_ms)
            .with("timeout", &plan.timeout_ms)
            .with("pollCount", &state.count)
            .with("createdAt", &created_at.to_string())
            .with("resolvedAt", &ended_at.map(|at| at.to_string()))
            .with("result", &state.result)
            .with("unmet", &state.unmet)
            .with("error", &state.error)
    }
}
