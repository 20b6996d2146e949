//! Answers one event of a coding agent. When in doubt, it denies.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use sentinel_actors::CallStatus;
use sentinel_actors::json::{self, Object, Raw};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::hook::{Agent, AgentCall, Event, Mapped, Stage, map};
use crate::{mcp, terminal};

/// Every agent blocks the tool on this exit code. On any other failure, most of them run it.
pub const BLOCKING_EXIT_CODE: u8 = 2;
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_WAIT: Duration = Duration::from_secs(5);
/// How long an approved call pauses before it asks again for its turn under a `concurrent` limit.
const TURN_DELAY: Duration = Duration::from_millis(200);

/// The way to the Sentinel that decides.
pub trait Connection: Sized {
    /// Runs a GraphQL operation that selects one field, and returns that field's value.
    async fn ask(&self, query: &str, variables: Object<'_>) -> Result<Raw>;
    /// Whether an MCP server at this URL is that Sentinel.
    fn is_at(&self, url: &str) -> bool;
    async fn close(self) {}
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Release {
    tool_call_id: String,
    released: bool,
    status: CallStatus,
    reason: String,
    hold_ms: u64,
}

/// A panic would otherwise end the process with a code on which the agent runs the tool.
pub fn deny_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("sentinel: the hook failed, so the call is denied: {panic}");
        std::process::exit(BLOCKING_EXIT_CODE.into());
    }));
}

/// Reads the event from standard input, and prints the answer.
pub async fn answer_event(agent: Agent, connecting: impl Future<Output = Result<impl Connection>>) -> ExitCode {
    match async { answer(connecting, &Event::read(agent, std::io::stdin().lock())?).await }.await {
        Ok(answer) => {
            println!("{answer}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("sentinel: the call is denied: {}", terminal::visible(&format!("{error:#}")));
            BLOCKING_EXIT_CODE.into()
        }
    }
}

/// An error means that the event cannot be understood.
async fn answer(connecting: impl Future<Output = Result<impl Connection>>, event: &Event) -> Result<Value> {
    let api = in_time(connecting).await;
    let is_own_url = |url: &str| api.as_ref().is_ok_and(|api| api.is_at(url));
    let answer = async {
        if event.stage != Stage::BeforeTool {
            let told = async { tell(api.as_ref().map_err(|error| anyhow!("{error:#}"))?, event).await };
            told.await.unwrap_or_else(|error| log::error!("Sentinel was not told: {error:#}"));
            return Ok(if event.stage == Stage::Prompt { event.agent.accept_prompt() } else { json!({}) });
        }
        let mapped = map(event, is_own_url)?;
        let refusal = async { refusal(api.as_ref().map_err(|error| anyhow!("{error:#}"))?, mapped).await };
        let refusal = refusal
            .await
            .unwrap_or_else(|error| Some(format!("Sentinel could not decide this call, so it is denied: {error:#}")));
        Ok(refusal.map_or_else(|| event.agent.pass(), |reason| event.agent.deny(&reason)))
    };
    let answer = answer.await;
    if let Ok(api) = api {
        let _ = tokio::time::timeout(REPLY_TIMEOUT, api.close()).await;
    }
    answer
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(REPLY_TIMEOUT, work)
        .await
        .map_err(|_| anyhow!("there was no answer within {REPLY_TIMEOUT:?}"))?
}

async fn ask(api: &impl Connection, query: &str, variables: Object<'_>) -> Result<Raw> {
    in_time(api.ask(query, variables)).await
}

/// Returns `None` if the agent may run the tool.
async fn refusal(api: &impl Connection, mapped: Mapped) -> Result<Option<String>> {
    match mapped {
        Mapped::Skipped => Ok(None),
        Mapped::Call(call) => release(api, &call).await,
        // A tool of Sentinel's own is judged when its call arrives over MCP.
        Mapped::MaybeOwn(tool, call) => {
            let offered =
                ask(api, "query($name: String!) { offersTool(name: $name) }", Object::new().with("name", &tool))
                    .await?;
            if offered.get() == "true" || mcp::OWN_TOOLS.contains(&&*tool) {
                Ok(None)
            } else {
                release(api, &call).await
            }
        }
    }
}

async fn release(api: &impl Connection, call: &AgentCall) -> Result<Option<String>> {
    let query = "mutation($call: JSON!, $wait: Int!) { \
        releaseAgentCall(call: $call, waitMs: $wait) { toolCallId released status reason holdMs } }";
    let (began, mut wait) = (Instant::now(), Duration::ZERO);
    loop {
        let answer = ask(api, query, Object::new().with("call", call).with("wait", &(wait.as_millis() as u64))).await?;
        let Release { tool_call_id: id, released, status, reason, hold_ms } =
            json::read(&answer).context("its answer is not understood")?;
        let reason = reason.trim_end_matches('.');
        wait = Duration::from_millis(hold_ms).saturating_sub(began.elapsed()).min(MAX_WAIT);
        match status {
            _ if released => return Ok(None),
            CallStatus::Pending if !wait.is_zero() => {}
            CallStatus::Approved if !wait.is_zero() => tokio::time::sleep(TURN_DELAY).await,
            CallStatus::Pending => {
                return Ok(Some(format!(
                    "Sentinel holds this call for a person's approval: {reason}. It has not run. Tell the user, who can run \
                     `sentinel approvals approve {id}`. Once it is approved, repeat exactly the same call."
                )));
            }
            CallStatus::Approved => {
                return Ok(Some(format!("The call {id} is approved, but must wait: {reason}. Repeat it shortly.")));
            }
            _ => return Ok(Some(format!("Sentinel did not let this call run ({status}): {reason}. Its id is {id}."))),
        }
    }
}

async fn tell(api: &impl Connection, event: &Event) -> Result<()> {
    if event.stage == Stage::Prompt {
        let Some(prompt) = event.users_prompt() else { return Ok(()) };
        return ask(api, "mutation($text: String!) { recordPrompt(text: $text) }", Object::new().with("text", prompt))
            .await
            .map(drop);
    }
    let (Mapped::Call(call) | Mapped::MaybeOwn(_, call)) = map(event, |_| false)? else { return Ok(()) };
    let query = "mutation($call: JSON!, $result: String!, $failed: Boolean!) { \
        reportAgentCall(call: $call, result: $result, isError: $failed) }";
    let (result, is_error) = event.result();
    ask(api, query, Object::new().with("call", &call).with("result", &result).with("failed", &is_error)).await.map(drop)
}
