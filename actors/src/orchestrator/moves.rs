//! What an orchestrator can ask for.

use serde_json::json;

use super::step::{Exchange, RunStep, exchanges};
use crate::protocol::json::{self, Raw};
use crate::types::arguments::Arguments;

/// A style of agent. Sentinel stores the steps, governs the calls, waits out approvals and survives restarts;
/// an orchestrator only says what comes next.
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
    /// The next move. It may be asked again with the same steps, so it should keep no state and must not block.
    fn next(&self, task: &str, steps: &[RunStep]) -> Move;
}

/// What is to happen next in a run.
#[must_use]
pub struct Move(pub(super) Next);

pub(super) enum Next {
    Ask(Turn),
    Call { role: String, tool: String, arguments: Arguments },
    UseTools { stage: Option<String> },
    Finish(String),
    Fail(String),
}

impl Move {
    /// Asks the model. Its reply becomes a step, and any tools that it wants wait for [`Move::use_tools`].
    pub fn ask(turn: Turn) -> Self {
        Self(Next::Ask(turn))
    }

    /// Makes the calls that the last message asked for, all at once. The next move comes when all have ended.
    pub fn use_tools() -> Self {
        Self(Next::UseTools { stage: None })
    }

    /// Calls a tool with no model involved. The next move comes when the call has ended.
    pub fn call(role: impl Into<String>, tool: impl Into<String>, arguments: Arguments) -> Self {
        Self(Next::Call { role: role.into(), tool: tool.into(), arguments })
    }

    /// Ends the run with its answer.
    pub fn finish(answer: impl Into<String>) -> Self {
        Self(Next::Finish(answer.into()))
    }

    /// Ends the run as failed.
    pub fn fail(why: impl Into<String>) -> Self {
        Self(Next::Fail(why.into()))
    }
}

/// One request to the model: who speaks, what it is shown, and which tools it may ask for.
#[must_use]
pub struct Turn {
    pub(super) role: String,
    pub(super) stage: String,
    pub(super) tools: Vec<String>,
    instructions: String,
    messages: Vec<Said>,
}

enum Said {
    User(String),
    Assistant(Raw),
    Tool(Raw),
}

impl Turn {
    /// A turn of `role`, which policy sees as `agent_role`, with this system prompt and no tools.
    pub fn new(role: &str, instructions: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            stage: role.into(),
            tools: Vec::new(),
            instructions: instructions.into(),
            messages: Vec::new(),
        }
    }

    /// Offers the tools whose names match any of these globs. A call of any other is blocked.
    pub fn tools(self, globs: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { tools: globs.into_iter().map(Into::into).collect(), ..self }
    }

    /// Adds a message from the user.
    pub fn user(mut self, text: impl Into<String>) -> Self {
        // Some chat templates insist that the two sides take turns.
        match self.messages.last_mut() {
            Some(Said::User(earlier)) => *earlier += &format!("\n\n{}", text.into()),
            _ => self.messages.push(Said::User(text.into())),
        }
        self
    }

    /// Adds these steps as the speaker's own messages, each followed by the results of its calls.
    pub fn recall(self, steps: &[RunStep]) -> Self {
        exchanges(steps).fold(self, Self::own)
    }

    pub(super) fn stage(self, stage: &str) -> Self {
        Self { stage: stage.into(), ..self }
    }

    pub(super) fn own(self, exchange: Exchange) -> Self {
        let Some(message) = &exchange.message.message else { return self.overheard(exchange) };
        let mut turn = self.prompted();
        turn.messages.push(Said::Assistant(message.clone()));
        turn.messages.extend(exchange.message.requests.iter().enumerate().map(|(place, request)| {
            let content = exchange.result(place).map_or("This call was not made.", RunStep::text);
            // Strict servers refuse an empty message.
            let content = if content.is_empty() { "(nothing)" } else { content };
            Said::Tool(json::raw(&json!({"role": "tool", "tool_call_id": request.id, "content": content})))
        }));
        turn
    }

    /// Adds what somebody else said and did, as text.
    pub(super) fn overheard(self, exchange: Exchange) -> Self {
        let RunStep { role, text, requests, .. } = exchange.message;
        let calls = requests.iter().enumerate().filter_map(|(place, request)| {
            Some(format!(
                "{role} called {} with {} and got: {}",
                request.tool,
                request.arguments.as_str(),
                exchange.result(place)?.text
            ))
        });
        (!text.is_empty()).then(|| format!("{role}: {text}")).into_iter().chain(calls).fold(self, Self::user)
    }

    fn prompted(self) -> Self {
        if matches!(self.messages.last(), Some(Said::Assistant(_)) | None) {
            self.user("Go on with the next step.")
        } else {
            self
        }
    }

    pub(super) fn take_messages(&mut self) -> Vec<Raw> {
        let Self { instructions, messages, .. } =
            std::mem::replace(self, Self::new(&self.role, "").stage(&self.stage).tools(self.tools.clone())).prompted();
        let message = |role: &str, content: String| json::raw(&json!({"role": role, "content": content}));
        let rest = messages.into_iter().map(|said| match said {
            Said::User(text) => message("user", text),
            Said::Assistant(raw) | Said::Tool(raw) => raw,
        });
        (!instructions.is_empty()).then(|| message("system", instructions)).into_iter().chain(rest).collect()
    }
}

pub(super) fn compile_globs(globs: &[String]) -> Result<globset::GlobSet, String> {
    globs
        .iter()
        .map(|glob| globset::Glob::new(glob))
        .collect::<Result<Vec<_>, _>>()
        .and_then(globset::GlobSet::new)
        .map_err(|error| error.to_string())
}
