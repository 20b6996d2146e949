//! `sentinel run`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sentinel_actors::RunStatus;
use sentinel_actors::json::Object;

use super::Api;
use super::output::{print_json, text_at};
use super::progress::Progress;
use crate::terminal;

pub(super) const RUN: &str =
    "id status orchestrator answer warning error heldCallIds inputTokens outputTokens stepCount";
pub(super) const STEP: &str =
    "number kind role stage text toolName toolCallId status requests { toolName argsRedacted }";
const MAX_LINES: usize = 12;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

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
    if !api.wants_json {
        eprintln!("Run {id} has started.");
    }
    let (mut status, mut last_step) = (RunStatus::Running, Instant::now());
    loop {
        let variables =
            Object::new().with("id", &id).with("seen", &seen).with("from", &if api.wants_json { 0 } else { seen });
        let answer = tokio::select! {
            answer = api.ask(&follow, variables) => answer,
            () = show_progress(last_step), if status == RunStatus::Running && !api.wants_json => continue,
        };
        let answer = answer.with_context(|| {
            format!("the run {id} could not be followed, but may go on; see `sentinel runs show {id}`")
        })?;
        let run = Object::open_or_empty(Some(&answer));
        seen = run.read("stepCount").unwrap_or(seen);
        // The steps go to standard error, so that standard output holds only the answer.
        for step in run.read::<Vec<Object>>("steps").iter().flatten().filter(|_| !api.wants_json) {
            step_lines(step).iter().for_each(|line| eprintln!("{line}"));
            last_step = Instant::now();
        }
        status = run.read("status").unwrap_or(RunStatus::Failed);
        if status == RunStatus::Running || (status == RunStatus::Suspended && options.wait) {
            continue;
        }
        match status {
            _ if api.wants_json => print_json(&answer),
            RunStatus::Completed => {
                terminal::print(&text_at(&run, "answer"));
                run.string("warning").inspect(|warning| eprintln!("sentinel: {}", terminal::visible(warning)));
            }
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

/// Says for as long as it is awaited that the run is still at work.
async fn show_progress(since: Instant) {
    let mut progress = Progress::start();
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        progress.show(format_args!("Working on the next step ({} s)", since.elapsed().as_secs()));
    }
}

pub(super) fn step_lines(step: &Object) -> Vec<String> {
    let [role, text, tool, status, call] =
        ["role", "text", "toolName", "status", "toolCallId"].map(|field| text_at(step, field));
    let mut lines = Vec::new();
    let mut say = |line: String| lines.push(terminal::visible(&line));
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
    lines
}
