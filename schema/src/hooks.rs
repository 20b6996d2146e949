//! What `sentinel hook` asks and reports.

use juniper::GraphQLObject;
use sentinel_actors::internal::{AgentCall, Release};
use sentinel_actors::{Arguments, Error, Principal};
use serde::Deserialize;

use crate::context::int;
use crate::scalar::{Json, Scalar};

/// One use of a coding agent's own tool.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AgentCallInput {
    /// Such as agent.shell.
    tool: String,
    args: Arguments,
    agent: String,
    session: String,
    /// The agent's own id for this use.
    use_id: Option<String>,
    /// Any text that is the same in the events before and after the tool. Without `useId`, it matches the two.
    signature: String,
    /// The host name of the agent's machine.
    machine: String,
}

pub(crate) fn agent_call(call: Json, principal: &Principal) -> Result<AgentCall, Error> {
    // The parser's own message may quote a value.
    let invalid =
        |_| Error::Invalid("call must be an object with tool, args, agent, session, signature and machine".into());
    let AgentCallInput { tool, args: arguments, agent, session, use_id, signature, machine } =
        serde_json::from_str(&call.into_text()).map_err(invalid)?;
    Ok(AgentCall { principal: principal.clone(), tool, arguments, agent, session, use_id, signature, machine })
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct ReleaseType {
    tool_call_id: String,
    /// Whether the agent may run the tool.
    released: bool,
    status: String,
    reason: String,
    /// How long a hook is to wait for a person.
    hold_ms: i32,
}

impl From<Release> for ReleaseType {
    fn from(Release { outcome, is_released, hold }: Release) -> Self {
        let (tool_call_id, status) = (outcome.id().to_string(), outcome.status().to_string());
        Self { tool_call_id, released: is_released, status, reason: outcome.reason(), hold_ms: int(hold.as_millis()) }
    }
}
