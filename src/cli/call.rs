//! `sentinel call`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sentinel_actors::json::{Object, RawValue};
use sentinel_actors::{Arguments, CallStatus};

use super::Api;
use super::output::{print_json, text_at};
use crate::terminal;

pub const DECISION: &str = "{ toolCallId decision reason result finalStatus policyCitations incidentRefs controlRefs }";

#[derive(clap::Args)]
pub struct Options {
    /// The tool, such as fs.read_file
    tool: String,
    /// Its arguments as a JSON object, or - to read them from standard input
    #[arg(default_value = "{}")]
    args: String,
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

pub fn status(decision: &RawValue) -> Option<CallStatus> {
    Object::open(decision)?.read("finalStatus")
}

pub async fn run(api: &Api, options: Options) -> Result<ExitCode> {
    let propose = format!(
        "mutation($tool: String!, $args: JSON!, $key: String) {{ proposeToolCall(tool: $tool, args: $args, idempotencyKey: $key) {DECISION} }}"
    );
    let variables = Object::new()
        .with("tool", &options.tool)
        .with("args", &read_arguments(&options.args)?)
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
                CallStatus::Pending => terminal::print(&format!("To let it run: sentinel approvals approve {id}")),
                _ if !result.is_empty() && !reason.ends_with(&result) => terminal::print(result.trim_end_matches('\n')),
                _ => {}
            }
        }
    }
    if status(decision).is_some_and(|status| wanted.contains(&status)) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
