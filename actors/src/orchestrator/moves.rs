//! The `Orchestrator` trait, the moves that it returns, and the model requests that it builds.

use serde_json::json;

use super::step::{Exchange, RunStep, exchanges};
use crate::protocol::json::{self, Raw};
use crate::types::arguments::Arguments;
use crate::types::status::CallStatus;

/// Decides what an agent run does next. Sentinel stores the steps, applies policy to the calls, waits for approvals and
/// resumes the run after a restart.
///
/// ```
/// use sentinel_actors::{Arguments, Move, Orchestrator, RunStep};
///
/// struct ListFiles;
///
/// impl Orchestrator for ListFiles {
///     fn next(&self, _task: &str, steps: &[RunStep]) -> Move {
///         match steps.last() {
///             None => Move::call("clerk", "fs.list_dir", Arguments::default()),
///             Some(result) => Move::finish(result.text()),
///         }
///     }
/// }
/// ```
pub trait Orchestrator: Send + Sync + 'static {
    /// Returns the next move. Sentinel may call this again with the same steps, so it should keep no state. It must not
    /// block.
    fn next(&self, task: &str, steps: &[RunStep]) -> Move;
}

/// The next action of a run.
#[must_use]
pub struct Move(pub(super) Next);

pub(super) enum Next {
    Ask(Turn),
    Call { role: String, tool: String, arguments: Arguments },
    UseTools { stage: Option<String> },
    Finish { answer: String, warning: Option<String> },
    Fail(String),
}

impl Move {
    /// Sends a request to the model. The reply becomes a step. Its tool calls run only on [`Move::use_tools`].
    pub fn ask(turn: Turn) -> Self {
        Self(Next::Ask(turn))
    }

    /// Runs the last message's tool calls concurrently. The orchestrator is called again when all have ended.
    pub fn use_tools() -> Self {
        Self(Next::UseTools { stage: None })
    }

    /// Calls a tool without the model. The orchestrator is called again when the call has ended.
    pub fn call(role: impl Into<String>, tool: impl Into<String>, arguments: Arguments) -> Self {
        Self(Next::Call { role: role.into(), tool: tool.into(), arguments })
    }

    /// Ends the run with its answer.
    pub fn finish(answer: impl Into<String>) -> Self {
        Self(Next::Finish { answer: answer.into(), warning: None })
    }

    /// Ends the run as failed.
    pub fn fail(why: impl Into<String>) -> Self {
        Self(Next::Fail(why.into()))
    }
}

/// One request to the model: the speaking role, the messages, and the tools that it may call.
#[must_use]
pub struct Turn {
    pub(super) role: String,
    pub(super) stage: String,
    pub(super) tools: Vec<String>,
    /// The run ends with this if its budget does not allow the turn.
    pub(super) answer_so_far: Option<String>,
    /// A role whose tools the speaker is told of, and that role's globs.
    pub(super) plans_for: Option<(String, Vec<String>)>,
    pub(super) instructions: String,
    messages: Vec<ChatMessage>,
}

enum ChatMessage {
    User(String),
    Assistant(Raw),
    Tool(Raw),
}

impl Turn {
    /// Creates a turn with this system prompt and no tools. Policy sees `role` as `agent_role`.
    pub fn new(role: &str, instructions: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            stage: role.into(),
            tools: Vec::new(),
            answer_so_far: None,
            plans_for: None,
            instructions: instructions.into(),
            messages: Vec::new(),
        }
    }

    /// Offers the tools whose names match any of these globs. A call to any other tool is blocked. A glob that
    /// starts with `!` leaves out the tools that it matches.
    pub fn tools(self, globs: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { tools: globs.into_iter().map(Into::into).collect(), ..self }
    }

    /// Adds a message from the user.
    pub fn user(mut self, text: impl Into<String>) -> Self {
        // Some chat templates require user and assistant messages to alternate.
        match self.messages.last_mut() {
            Some(ChatMessage::User(earlier)) => *earlier += &format!("\n\n{}", text.into()),
            _ => self.messages.push(ChatMessage::User(text.into())),
        }
        self
    }

    /// Adds these steps as the speaker's own messages, each followed by the results of its calls.
    pub fn recall(self, steps: &[RunStep]) -> Self {
        exchanges(steps).fold(self, Self::add_own_exchange)
    }

    pub(super) fn stage(self, stage: &str) -> Self {
        Self { stage: stage.into(), ..self }
    }

    /// A role without tools that speaks before any call is made can only plan, and needs to know what can be done.
    pub(super) fn planning_for(self, actor: Option<(&str, &[String])>, steps: &[RunStep]) -> Self {
        let is_planning = self.tools.is_empty()
            && steps.iter().all(|step| step.requests.is_empty() && actor.is_none_or(|(role, _)| step.role != role));
        Self { plans_for: actor.filter(|_| is_planning).map(|(role, tools)| (role.into(), tools.into())), ..self }
    }

    /// Shows a plan to a speaker with tools, once a call has failed. Until then a small model does better without,
    /// because it follows even a wrong plan.
    pub(super) fn with_deferred_plan(mut self, plan: &str, steps: &[RunStep]) -> Self {
        if !self.tools.is_empty() && steps.iter().any(|step| step.status() == Some(CallStatus::Failed)) {
            self.instruct(&format!("This plan may help: {plan}"));
        }
        self
    }

    /// Without this note, a small model often answers as if a refused call had run.
    pub(super) fn noting_refusal(mut self, steps: &[RunStep]) -> Self {
        let was_refused = |last: Exchange| {
            let results = last.message.requests.iter().enumerate().filter(|(_, request)| request.flaw.is_none());
            let mut statuses = results.filter_map(|(index, _)| last.result(index)?.status());
            statuses.any(|status| matches!(status, CallStatus::Blocked | CallStatus::Denied))
        };
        if exchanges(steps).next_back().is_some_and(was_refused) {
            self.instruct(
                "The last call was refused and did not run. Unless there is another way, apologize and say that access was denied.",
            );
        }
        self
    }

    fn instruct(&mut self, text: &str) {
        self.instructions = format!("{}\n\n{text}", self.instructions).trim_start().into();
    }

    pub(super) fn add_own_exchange(self, exchange: Exchange) -> Self {
        let Some(message) = &exchange.message.message else { return self.add_other_exchange(exchange) };
        let mut turn = self.ensure_prompt();
        turn.messages.push(ChatMessage::Assistant(message.clone()));
        turn.messages.extend(exchange.message.requests.iter().enumerate().map(|(index, request)| {
            let content = exchange.result(index).map_or("This call was not made.", RunStep::text);
            // Strict servers reject an empty message.
            let content = if content.is_empty() { "(nothing)" } else { content };
            ChatMessage::Tool(json::raw(&json!({"role": "tool", "tool_call_id": request.id, "content": content})))
        }));
        turn
    }

    /// Adds another role's message and tool calls as user text.
    pub(super) fn add_other_exchange(self, exchange: Exchange) -> Self {
        let RunStep { role, text, requests, .. } = exchange.message;
        let calls = requests.iter().enumerate().filter_map(|(index, request)| {
            Some(format!(
                "{role} called {} with {} and got: {}",
                request.tool,
                request.arguments.as_str(),
                exchange.result(index)?.text
            ))
        });
        (!text.is_empty()).then(|| format!("{role}: {text}")).into_iter().chain(calls).fold(self, Self::user)
    }

    /// Adds a message from the user, unless the model has a message or a result to respond to already.
    pub(super) fn prompt_if_needed(self, text: impl Into<String>) -> Self {
        if matches!(self.messages.last(), Some(ChatMessage::Assistant(_)) | None) { self.user(text) } else { self }
    }

    fn ensure_prompt(self) -> Self {
        let prompt = if self.instructions.is_empty() { "Go on.".into() } else { self.instructions.clone() };
        self.prompt_if_needed(prompt)
    }

    pub(super) fn take_messages(&mut self) -> Vec<Raw> {
        let Self { instructions, messages, .. } =
            std::mem::replace(self, Self::new(&self.role, "").stage(&self.stage).tools(self.tools.clone()))
                .ensure_prompt();
        let message = |role: &str, content: String| json::raw(&json!({"role": role, "content": content}));
        let rest = messages.into_iter().map(|entry| match entry {
            ChatMessage::User(text) => message("user", text),
            ChatMessage::Assistant(raw) | ChatMessage::Tool(raw) => raw,
        });
        (!instructions.is_empty()).then(|| message("system", instructions)).into_iter().chain(rest).collect()
    }
}
