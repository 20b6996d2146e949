//! `sentinel call`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sentinel_actors::internal::typed_arguments;
use sentinel_actors::json::{self, Object, RawValue};
use sentinel_actors::{Arguments, CallStatus};

use super::Api;
use super::output::{print_json, text_at};
use crate::terminal;

pub const DECISION: &str =
    "{ toolCallId decision reason result finalStatus grantId policyCitations incidentRefs controlRefs }";

#[derive(clap::Args)]
pub struct Options {
    /// The tool, such as fs.read_file
    tool: String,
    /// Its arguments: key=value pairs, a JSON object, or - to read that from standard input
    args: Vec<String>,
    /// If the call is held, wait until it has been decided and has run
    #[arg(long)]
    wait: bool,
    /// Make a repeat with the same key return the first call
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

pub fn read_arguments(text: &str) -> Result<Arguments> {
    let text = if text == "-" { std::io::read_to_string(std::io::stdin())? } else { text.to_owned() };
    text.parse().context(r#"the arguments must be a JSON object, such as '{"path": "notes.txt"}'"#)
}

async fn arguments_of(api: &Api, Options { tool, args, .. }: &Options) -> Result<Arguments> {
    match &args[..] {
        [] => return Ok(Arguments::default()),
        [only]
            if !only.contains('=')
                || only.trim_start_matches(['\u{feff}', ' ', '\n', '\r', '\t']).starts_with(['{', '[']) =>
        {
            return read_arguments(only);
        }
        _ => {}
    }
    let pair = |(place, word): (usize, &String)| {
        let (key, value) = word
            .split_once('=')
            .filter(|(key, _)| !key.is_empty())
            .with_context(|| format!("argument {place} is not key=value; put a value with spaces in quotes"))?;
        Ok((format!(" in argument {place}"), key.to_owned(), value.to_owned()))
    };
    let pairs = (1..).zip(args).map(pair).collect::<Result<Vec<_>>>()?;
    // The tool's schema says which values are text, so that `content=12` is not sent as a number.
    let tools = api.ask("{ tools(all: true) { name mcpName inputSchema } }", Object::new()).await?;
    let is_called = |listed: &Object| ["name", "mcpName"].iter().any(|key| text_at(listed, key) == *tool);
    let listed = json::read::<Vec<Object>>(&tools).into_iter().flatten().find(is_called).unwrap_or_default();
    typed_arguments(pairs, &listed.child("inputSchema").child("properties")).map_err(anyhow::Error::msg)
}

pub fn status(decision: &RawValue) -> Option<CallStatus> {
    Object::open(decision)?.read("finalStatus")
}

pub async fn run(api: &Api, options: Options) -> Result<ExitCode> {
    let propose = format!(
        "mutation($tool: String!, $args: JSON!, $key: String) {{ proposeToolCall(tool: $tool, args: $args, idempotencyKey: $key) {DECISION} }}"
    );
    let variables = Object::new()
        .with("tool", &options.tool)
        .with("args", &arguments_of(api, &options).await?)
        .with("key", &options.idempotency_key);
    let mut decision = api.ask(&propose, variables).await?;
    let id = text_at(&Object::open_or_empty(Some(&decision)), "toolCallId");
    if options.wait && status(&decision) == Some(CallStatus::Pending) {
        eprintln!("Waiting for: sentinel approvals approve {id}");
    }
    while options.wait && status(&decision).is_some_and(CallStatus::is_in_progress) {
        decision = api
            .ask(
                &format!("query($id: String!) {{ awaitToolCall(toolCallId: $id) {DECISION} }}"),
                Object::new().with("id", &id),
            )
            .await?;
    }
    Ok(report(api, &decision, &[CallStatus::Executed, CallStatus::Pending]))
}

/// Prints a `ToolDecision`. The command succeeds if the call has one of the `wanted` statuses.
pub fn report(api: &Api, decision: &RawValue, wanted: &[CallStatus]) -> ExitCode {
    let fields = Object::open_or_empty(Some(decision));
    let [id, reason, result] = ["toolCallId", "reason", "result"].map(|field| text_at(&fields, field));
    match status(decision) {
        _ if api.wants_json => print_json(decision),
        None => eprintln!("sentinel: {}", terminal::visible(&reason)),
        Some(status) => {
            terminal::print(&format!("{status}  {id}  {}", terminal::visible(&reason)));
            match status {
                CallStatus::Pending if reason.starts_with("Approved by") => {}
                CallStatus::Pending => terminal::print(&format!("To let it run: sentinel approvals approve {id}")),
                _ if !result.is_empty() && !reason.ends_with(&result) => terminal::print(result.trim_end_matches('\n')),
                _ => {}
            }
        }
    }
    if status(decision).is_some_and(|status| wanted.contains(&status)) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
