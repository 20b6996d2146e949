//! Agent runs, against a scripted model.

mod bad_input;
mod budgets;
mod commands;
mod durable;
mod frontends;
mod library;
mod model;
mod providers;
mod small_models;
mod styles;

use serde_json::{Value, json};

use crate::support::rig::{RULES, Rig};
use crate::support::{Home, Sentinel, assert_fields, assert_mentions, column, data, wait_for, wait_until};
use model::{Model, Reply, ask_for, call, refuse, say, tool_call};

const STYLES: [&str; 3] = ["langgraph", "crewai", "autogen"];
const TASK: &str = "Do the job for me";
const START: &str = "mutation($task: String!, $name: String) { startRun(task: $task, orchestrator: $name) { id } }";
const CANCEL: &str = "mutation($id: String!) { cancelRun(id: $id) { status } }";
const RUN: &str = "id status orchestrator principal task answer warning error heldCallIds inputTokens outputTokens endedAt \
    steps { number kind role stage text toolName status requests { toolName argsRedacted } } \
    toolCalls { id toolName status agentRole door runId }";

/// The default orchestrator of most tests: one agent, which uses tools until it answers.
const SOLO: &str = r#"
[graphs.solo]
start = "worker"
nodes.worker = { prompt = "Work.", tools = ["t.*"], edges = [{ when = "tool_calls", to = "tools" }] }
nodes.tools = { kind = "tools", edges = [{ to = "worker" }] }
"#;

fn using(home: Home, model: &Model) -> Home {
    home.env("OPENAI_API_BASE", &model.url).env("OPENAI_MODEL_NAME", "scripted")
}

/// Builds a rig that uses `model`, and whose config has `toml` before the standard rules.
fn rig_with(model: &Model, toml: &str) -> Rig {
    Rig::in_home(using(Home::new(), model).env("ORCHESTRATOR", "solo")).configured(&format!("{toml}\n{SOLO}{RULES}"))
}

/// Surrounds `work`, the replies for the role that has tools, with the other replies that a built-in style needs. The
/// final answer is "All done".
fn script_of(style: &str, work: impl Into<Vec<Reply>>) -> Vec<Reply> {
    match style {
        "autogen" => [work.into(), vec![say("All done"), say("TERMINATE")]].concat(),
        _ => [vec![say("1. Work")], work.into(), vec![say("I have worked"), say("All done")]].concat(),
    }
}

#[track_caller]
fn start(sentinel: &Sentinel, orchestrator: &str, task: &str) -> String {
    data(sentinel.graphql(START, json!({"task": task, "name": orchestrator})))["id"].as_str().unwrap().to_owned()
}

/// A run's `RunType`, as its owner sees it.
#[track_caller]
fn run(sentinel: &Sentinel, id: &str) -> Value {
    data(sentinel.graphql(&format!("query($id: String!) {{ run(id: $id) {{ {RUN} }} }}"), json!({"id": id})))
}

#[track_caller]
fn ended(sentinel: &Sentinel, id: &str) -> Value {
    wait_for("the run to end", || Some(run(sentinel, id)).filter(|run| !run["endedAt"].is_null()))
}

/// Waits until the run is suspended, and returns the ids of its held calls.
#[track_caller]
fn held(sentinel: &Sentinel, id: &str) -> Vec<String> {
    let run = wait_for("the run to pause", || Some(run(sentinel, id)).filter(|run| run["status"] != "running"));
    assert_eq!(run["status"], "suspended", "{run:#}");
    serde_json::from_value(run["heldCallIds"].clone()).unwrap()
}

/// Runs the single-agent orchestrator to its end and returns the run.
#[track_caller]
fn solo(sentinel: &Sentinel) -> Value {
    ended(sentinel, &start(sentinel, "solo", TASK))
}

#[track_caller]
fn assert_answer(run: &Value, answer: &str) {
    assert_fields(run, json!({"status": "completed", "answer": answer}));
}

#[track_caller]
fn assert_failed(run: &Value, causes: &[&str]) {
    assert_eq!(run["status"], "failed", "{run:#}");
    assert_mentions(run["error"].as_str().unwrap(), causes);
}

fn speakers(run: &Value) -> Vec<&str> {
    let messages = run["steps"].as_array().unwrap().iter().filter(|step| step["kind"] == "message");
    messages.map(|step| step["role"].as_str().unwrap()).collect()
}
