//! Agent runs.

use juniper::{GraphQLObject, graphql_object};
use sentinel_actors::internal::CallFilter;
use sentinel_actors::{CallRecord, CallStatus, Error, RunId, RunRecord, RunStatus, RunStep};

use crate::budget::Weight;
use crate::calls::ToolCallType;
use crate::context::{Context, Result, int};
use crate::scalar::{DateTime, Json, Scalar};

const MAX_CALLS_SHOWN: usize = 10_000;

pub(crate) enum RunType {
    Agent(RunRecord),
    Call(Box<CallRecord>),
}

pub(crate) fn run_id(text: &str) -> Result<RunId, Error> {
    text.parse().map_err(|_| Error::NotFound("Run not found".into()))
}

impl Weight for RunType {
    fn bytes(&self) -> usize {
        match self {
            Self::Agent(run) => run.task().len() + run.error().map_or(0, str::len),
            Self::Call(call) => call.size(),
        }
    }
}

impl Weight for RunStepType {
    fn bytes(&self) -> usize {
        self.text.len() + self.requests.iter().map(|request| request.args_redacted.bytes()).sum::<usize>()
    }

    fn rows(&self) -> usize {
        1 + self.requests.len()
    }
}

impl RunType {
    fn agent(&self) -> Option<&RunRecord> {
        match self {
            Self::Agent(run) => Some(run),
            Self::Call(_) => None,
        }
    }

    async fn all_steps(&self, context: &Context) -> Result<Vec<RunStep>> {
        match self {
            Self::Agent(run) => Ok(context.runtime.run_steps(run).await?),
            Self::Call(_) => Ok(Vec::new()),
        }
    }
}

/// A piece of an agent's work. A call that is proposed on its own is a run with the call's id, and no task.
#[graphql_object(context = Context, scalar = Scalar)]
impl RunType {
    fn id(&self) -> String {
        match self {
            Self::Agent(run) => run.id().to_string(),
            Self::Call(call) => call.id().to_string(),
        }
    }

    fn orchestrator(&self) -> &str {
        match self {
            Self::Agent(run) => run.orchestrator(),
            Self::Call(call) => call.origin().orchestrator.as_deref().unwrap_or("manual"),
        }
    }

    pub fn created_at(&self) -> DateTime {
        DateTime(match self {
            Self::Agent(run) => run.created_at(),
            Self::Call(call) => call.created_at(),
        })
    }

    fn principal(&self) -> &str {
        match self {
            Self::Agent(run) => run.principal(),
            Self::Call(call) => call.principal(),
        }
    }

    /// running, suspended, completed, failed or cancelled.
    fn status(&self) -> &'static str {
        <&str>::from(match self {
            Self::Agent(run) => run.status(),
            Self::Call(call) => match call.status() {
                CallStatus::Executed => RunStatus::Completed,
                CallStatus::Cancelled => RunStatus::Cancelled,
                CallStatus::Pending | CallStatus::InputRequired => RunStatus::Suspended,
                CallStatus::Approved | CallStatus::Running => RunStatus::Running,
                _ => RunStatus::Failed,
            },
        })
    }

    async fn tool_calls(&self, context: &Context) -> Result<Vec<ToolCallType>> {
        let run = match self {
            Self::Agent(run) => run.id(),
            Self::Call(call) => return Ok(vec![ToolCallType((**call).clone())]),
        };
        // The calls are read from the ledger, because no step records a call that is still running or that was running
        // when the run was cancelled.
        let filter = CallFilter { run: Some(run), limit: MAX_CALLS_SHOWN, ..CallFilter::default() };
        Ok(context.calls("toolCalls", filter).await?.into_iter().rev().map(ToolCallType).collect())
    }

    /// Redacted.
    fn task(&self) -> Option<String> {
        Some(self.agent()?.task())
    }

    /// Why its answer may not be reliable.
    fn warning(&self) -> Option<&str> {
        self.agent()?.warning()
    }

    /// Exact for the run's owner, and redacted for anybody else.
    async fn answer(&self, context: &Context) -> Result<Option<String>> {
        match self.agent() {
            Some(run) => {
                context
                    .load("answer", async { Ok(context.runtime.jobs().run_answer(context.principal(), run).await?) })
                    .await
            }
            None => Ok(None),
        }
    }

    /// Why it failed.
    fn error(&self) -> Option<&str> {
        self.agent()?.error()
    }

    /// The calls that it is suspended for.
    fn held_call_ids(&self) -> Vec<String> {
        self.agent().into_iter().flat_map(RunRecord::held_calls).map(ToString::to_string).collect()
    }

    fn input_tokens(&self) -> i32 {
        int(self.agent().map_or(0, RunRecord::input_tokens))
    }

    fn output_tokens(&self) -> i32 {
        int(self.agent().map_or(0, RunRecord::output_tokens))
    }

    fn step_count(&self) -> i32 {
        int(self.agent().map_or(0, RunRecord::step_count))
    }

    fn ended_at(&self) -> Option<DateTime> {
        self.agent()?.ended_at().map(DateTime)
    }

    /// Oldest first, from the one numbered `after` + 1. They are redacted.
    async fn steps(&self, context: &Context, #[graphql(default = 0)] after: i32) -> Result<Vec<RunStepType>> {
        let read = async {
            Ok(self
                .all_steps(context)
                .await?
                .iter()
                .filter(|step| int(step.number()) > after)
                .map(RunStepType::of)
                .collect())
        };
        context.load("steps", read).await
    }
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct RunStepType {
    number: i32,
    at: DateTime,
    /// message, held or result.
    kind: String,
    role: String,
    /// The graph's node or the crew's task; otherwise the role.
    stage: String,
    text: String,
    /// The calls that a message asks for.
    requests: Vec<ToolRequestType>,
    tool_name: Option<String>,
    tool_call_id: Option<String>,
    /// Where that call stood.
    status: Option<String>,
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct ToolRequestType {
    tool_name: String,
    args_redacted: Json,
}

impl RunStepType {
    fn of(step: &RunStep) -> Self {
        Self {
            number: int(step.number()),
            at: step.at().into(),
            kind: <&str>::from(step.kind()).into(),
            role: step.role().into(),
            stage: step.stage().into(),
            text: step.text().into(),
            requests: step
                .requests()
                .map(|(tool, args)| ToolRequestType { tool_name: tool.into(), args_redacted: Json::new(args.raw()) })
                .collect(),
            tool_name: step.tool().map(Into::into),
            tool_call_id: step.call().map(|call| call.to_string()),
            status: step.status().map(|status| status.to_string()),
        }
    }
}
