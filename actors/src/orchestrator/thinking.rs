//! Runs one model turn: selects the tools to offer and converts the reply to a step.

use std::time::Duration;

use crate::catalog::Target;

use super::model::{self, Function, Model, RequestedCall};
use super::moves::Turn;
use super::record::State;
use super::step::{RunStep, ToolRequest, looks_like_a_call};
use super::tool_globs::ToolGlobs;
use crate::call::Pipeline;
use crate::protocol::json::{self, Object};
use crate::types::arguments::Arguments;
use crate::types::principal::Principal;
use crate::types::tool::Kind;

/// The maximum number of tools that OpenAI's API accepts.
const MAX_TOOLS: usize = 128;
const MAX_CALLS: usize = 64;

/// Sends the turn to the model and returns its reply as a step. An error ends the run.
pub(super) async fn ask(
    pipeline: &Pipeline,
    model: Option<&Model>,
    principal: &Principal,
    mut turn: Turn,
    state: &mut State,
    time_left: Duration,
) -> Result<RunStep, String> {
    let (model, allowed, role) =
        (model.ok_or(model::NO_MODEL_MESSAGE)?, ToolGlobs::new(&turn.tools)?, turn.role.clone());
    let functions = functions_for(pipeline, principal, &role, &allowed).await;
    if let Some((actor, globs)) = turn.plans_for.take() {
        let others = functions_for(pipeline, principal, &actor, &ToolGlobs::new(&globs)?).await;
        let lines: String =
            others.iter().take(MAX_TOOLS).map(|function| format!("\n- {}", function.summary())).collect();
        turn.instructions +=
            &if lines.is_empty() { lines } else { format!("\n\nThese tools will be there for the task:{lines}") };
    }
    if functions.len() > MAX_TOOLS {
        return Err(format!(
            "{role} would be offered {} tools, and a model takes {MAX_TOOLS}; narrow its `tools`, or the policy",
            functions.len()
        ));
    }
    let has_tools = !functions.is_empty();
    let reply = model.complete(&turn.take_messages(), functions, time_left, state.steps > 0).await?;
    state.was_offered_tools |= has_tools;
    state.input_tokens = state.input_tokens.saturating_add(reply.input_tokens);
    state.output_tokens = state.output_tokens.saturating_add(reply.output_tokens);
    if let Some(reason) = reply.cut_short_by {
        return Err(format!(
            "The model's reply was cut short (finish_reason: {reason}), so none of it was used. For `length`, give the \
             model a larger context or output limit"
        ));
    }
    if reply.calls.len() > MAX_CALLS {
        return Err(format!("The model asked for {} calls at once, and the limit is {MAX_CALLS}", reply.calls.len()));
    }
    if has_tools && reply.calls.is_empty() && looks_like_a_call(&reply.text) {
        return Err(format!(
            "The model wrote a tool call as text, which is never run. Switch on tool calling in its server (for llama-server, --jinja), \
             try [model] stream = false, or use a model that has it. It wrote: {:.300}",
            reply.text
        ));
    }
    let mut requests = Vec::new();
    for wanted in reply.calls {
        requests.push(validate_call(pipeline, principal, &role, &allowed, wanted).await);
    }
    Ok(RunStep {
        role,
        stage: turn.stage,
        text: reply.text,
        requests,
        message: Some(reply.message),
        ..RunStep::default()
    })
}

async fn functions_for(pipeline: &Pipeline, principal: &Principal, role: &str, allowed: &ToolGlobs) -> Vec<Function> {
    let index = pipeline.catalog.index_for(principal, Kind::Tool).await;
    let usable = pipeline.offered(principal, role, index.items(Kind::Tool)).await;
    let offered = usable.iter().filter(|tool| allowed.allow(&tool.name));
    offered.map(|tool| Function::of(&tool.exposed, tool.definition())).collect()
}

async fn validate_call(
    pipeline: &Pipeline,
    principal: &Principal,
    role: &str,
    allowed: &ToolGlobs,
    RequestedCall { id, name, arguments }: RequestedCall,
) -> ToolRequest {
    let target = pipeline.catalog.resolve(principal, Kind::Tool, &name).await.into_target();
    let definition = Object::open_or_empty(target.as_ref().and_then(Target::definition));
    let missing_argument = |arguments: &Arguments| {
        let required: Vec<String> = json::read(definition.child("inputSchema").get("required")?)?;
        required.into_iter().find(|name| !arguments.members().has(name))
    };
    let flaw = match (&target, &arguments) {
        (None, _) => Some("There is no such tool; use one of those offered".into()),
        (Some(target), _) if !allowed.allow(&target.name) => {
            Some(format!("That tool is not one that the role {role} may use"))
        }
        (_, Err(error)) => Some(format!("The arguments are not a valid JSON object: {error}")),
        (_, Ok(arguments)) => missing_argument(arguments).map(|name| format!("The argument {name} is required")),
    };
    let tool =
        target.as_ref().filter(|target| target.descriptor.is_some()).map_or(name, |listed| listed.name.to_string());
    ToolRequest { id, tool, arguments: arguments.unwrap_or_default(), flaw }
}
