//! `sentinel run`.

use std::process::ExitCode;

use anyhow::Result;
use sentinel_actors::RunStatus;
use sentinel_actors::json::Object;

use super::Api;
use super::output::{print_json, text_at};
use crate::terminal;

const RUN: &str = "id status orchestrator answer error heldCallIds inputTokens outputTokens stepCount";
const STEP: &str = "number kind role stage text toolName toolCallId status requests { toolName argsRedacted }";
const MAX_LINES: usize = 12;

#[derive(clap::Args)]
pub struct Options {
    /// A task in words, or one that spells out its call: 'fs.read_file path=notes.txt'
    task: String,
    /// langgraph, crewai, autogen, or one from the config [default: $ORCHESTRATOR]
    #[arg(long, value_name = "NAME")]
    orchestrator: Option<String>,
    /// If a call is held, wait for its decision and go on
    #[arg(long)]
    wait: bool,
}

pub async fn run(api: &Api, options: Options) -> Result<ExitCode> {
    let orchestrator = options.orchestrator.or_else(|| crate::config::variable("ORCHESTRATOR"));
    let start = "mutation($task: String!, $name: String) { startRun(task: $task, orchestrator: $name) { id } }";
    let started = api.ask(start, Object::new().with("task", &options.task).with("name", &orchestrator)).await?;
    let (id, mut seen) = (text_at(&Object::open_or_empty(Some(&started)), "id"), 0);
    let follow = format!(
        "query($id: String!, $seen: Int!, $from: Int!) {{ awaitRun(id: $id, steps: $seen) {{ {RUN} steps(after: $from) {{ {STEP} }} }} }}"
    );
    loop {
        let answer = api
            .ask(
                &follow,
                Object::new().with("id", &id).with("seen", &seen).with("from", &if api.wants_json { 0 } else { seen }),
            )
            .await?;
        let run = Object::open_or_empty(Some(&answer));
        seen = run.read("stepCount").unwrap_or(seen);
        run.read::<Vec<Object>>("steps").iter().flatten().filter(|_| !api.wants_json).for_each(print_step);
        let status = run.read("status").unwrap_or(RunStatus::Failed);
        if status == RunStatus::Running || (status == RunStatus::Suspended && options.wait) {
            continue;
        }
        match status {
            _ if api.wants_json => print_json(&answer),
            RunStatus::Completed => terminal::print(&text_at(&run, "answer")),
            RunStatus::Suspended => eprintln!(
                "Run {id} is suspended. `sentinel serve` takes it on once the call is decided; --wait would wait here."
            ),
            _ => eprintln!("sentinel: run {id} {status}. {}", terminal::visible(&text_at(&run, "error"))),
        }
        return Ok(if matches!(status, RunStatus::Completed | RunStatus::Suspended) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        });
    }
}

/// Prints a step to standard error, so that standard output holds only the answer.
fn print_step(step: &Object) {
    let [role, text, tool, status, call] =
        ["role", "text", "toolName", "status", "toolCallId"].map(|field| text_at(step, field));
    let say = |line: String| eprintln!("{}", terminal::visible(&line));
    if !tool.is_empty() {
        say(format!("[{role}] {tool}: {status}"));
    } else if !text.is_empty() {
        say(format!("[{role}]"));
    }
    text.lines().take(MAX_LINES).for_each(|line| say(format!("    {line}")));
    text.lines().nth(MAX_LINES).inspect(|_| say("    …".into()));
    for request in step.read::<Vec<Object>>("requests").unwrap_or_default() {
        say(format!("[{role}] calls {} {:.400}", text_at(&request, "toolName"), text_at(&request, "argsRedacted")));
    }
    if text_at(step, "kind") == "held" {
        say(format!("    To let it run: sentinel approvals approve {call}"));
    }
}
