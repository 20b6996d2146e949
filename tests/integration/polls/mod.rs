//! Poll tasks, through every front end. Most of them watch a file through the built-in `fs.read_file`.

mod commands;
mod durable;
mod governed;
mod graphql;
mod library;
mod timing;
mod tools;

use std::fs;

use serde_json::{Value, json};

use crate::fixture::MODERN;
use crate::support::mcp::Client;
use crate::support::rig::{RULES, Rig};
use crate::support::{Home, Sentinel, data, wait_for};

const FILES: &str = "[builtins]\nfiles = \"box\"\n";
const POLL: &str = "id status principal server tool until interval timeout pollCount result unmet error createdAt \
    endedAt log(limit: 100) { number at result }";
const START: &str = "mutation($server: String!, $tool: String!, $args: JSON! = {}, $until: JSON!, $interval: Float, \
    $timeout: Float) { startPoll(server: $server, tool: $tool, args: $args, until: $until, interval: $interval, \
    timeout: $timeout) { id } }";

/// The rig's server `t`, and a file `job` that says it is running. `toml` comes before the rig's rules.
fn rig_with(toml: &str) -> Rig {
    let rig = Rig::new().configured(&format!("{FILES}{toml}\n{RULES}"));
    set_job(&rig.home, r#"{"state": "running"}"#);
    rig
}

/// Replaces the file `job` atomically, so that no poll reads half of it.
fn set_job(home: &Home, content: &str) {
    fs::rename(home.write("box/job.next", content), home.path().join("box/job")).unwrap();
}

fn finish_job(home: &Home) {
    set_job(home, r#"{"state": "done"}"#);
}

/// A request to read `job` every second until it is done.
fn watch_job() -> Value {
    let until = json!({"path": "state", "is": "eq", "value": "done"});
    json!({"server": "sandbox", "tool": "read_file", "args": {"path": "job"}, "until": until, "interval": 1000})
}

/// A request to call a tool of `t` every second, until its answer has a `path`.
fn watch_tool(tool: &str, args: Value) -> Value {
    json!({"server": "t", "tool": tool, "args": args, "until": {"path": "path", "is": "exists"}, "interval": 1000})
}

fn with(mut request: Value, changes: Value) -> Value {
    request.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    request
}

fn client_of(sentinel: &Sentinel) -> Client {
    Client::connect(sentinel, MODERN)
}

/// The id in the result of `mcp_sentinel_poll`.
#[track_caller]
fn task_id(started: &Value) -> String {
    started["structuredContent"]["id"].as_str().unwrap_or_else(|| panic!("no task in {started}")).to_owned()
}

#[track_caller]
fn start(client: &Client, request: Value) -> String {
    task_id(&client.call("mcp_sentinel_poll", request))
}

/// Waits for the task to end and returns its outcome.
#[track_caller]
fn attach(client: &Client, id: &str) -> Value {
    client.call("mcp_sentinel_attach", json!({"id": id}))["structuredContent"].take()
}

/// A task's `PollType`, as the admin sees it.
#[track_caller]
fn task(sentinel: &Sentinel, id: &str) -> Value {
    data(sentinel.admin(&format!("query($id: String!) {{ poll(id: $id) {{ {POLL} }} }}"), json!({"id": id})))
}

#[track_caller]
fn task_once(sentinel: &Sentinel, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("a change in the task {id}"), || Some(task(sentinel, id)).filter(&holds))
}

#[track_caller]
fn after_polls(sentinel: &Sentinel, id: &str, count: u64) -> Value {
    task_once(sentinel, id, |task| task["pollCount"].as_u64() >= Some(count))
}

/// Waits for two whole intervals on Sentinel's own timers, so a test can check that nothing happened in them.
#[track_caller]
fn wait_two_intervals(sentinel: &Sentinel) {
    let client = client_of(sentinel);
    let clock = start(&client, with(watch_job(), json!({"until": {"path": "never", "is": "exists"}})));
    after_polls(sentinel, &clock, 3);
    client.call("mcp_sentinel_status", json!({"action": "cancel", "id": clock}));
}

/// The records of the calls that tasks have made, newest first.
fn ticks(sentinel: &Sentinel) -> Vec<Value> {
    sentinel.records().into_iter().filter(|call| call["door"] == "poll").collect()
}

#[track_caller]
fn millis_between(earlier: &Value, later: &Value) -> u128 {
    let time = |text: &Value| humantime::parse_rfc3339(text.as_str().unwrap()).unwrap();
    time(later).duration_since(time(earlier)).unwrap().as_millis()
}

fn key(name: &str) -> String {
    format!("the-long-enough-secret-of-{name}")
}

/// The agents `one` and `two`.
fn two_agents() -> String {
    ["one", "two"].map(|name| format!("[keys.{name}]\nrole = \"agent\"\nsecret = \"{}\"\n", key(name))).concat()
}
