//! A coding agent's own tools, through `sentinel hook`.

mod calls;
mod installing;
mod programs;

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

use crate::support::{Home, stderr, stdout};

const HOOK_PROGRAM: &str = env!("CARGO_BIN_EXE_sentinel-hook");

/// Sends an event to the program that `hook install` chooses.
pub fn send(home: &Home, agent: &str, event: &str) -> Output {
    send_to(home.program(HOOK_PROGRAM).arg(agent), event)
}

fn send_to(command: &mut Command, event: &str) -> Output {
    let mut hook = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    hook.stdin.take().unwrap().write_all(event.as_bytes()).unwrap();
    hook.wait_with_output().unwrap()
}

#[track_caller]
pub fn answer(home: &Home, agent: &str, event: &Value) -> Value {
    let output = send(home, agent, &event.to_string());
    assert!(output.status.success(), "{}", stderr(&output));
    serde_json::from_str(&stdout(&output)).unwrap()
}

pub fn before(tool: &str, input: Value, id: &str) -> Value {
    json!({"hook_event_name": "PreToolUse", "session_id": "s1", "cwd": "/srv/app", "tool_name": tool, "tool_input": input, "tool_use_id": id})
}

/// Why Claude Code is denied the call, or `None` if it may run.
#[track_caller]
pub fn refusal(home: &Home, event: &Value) -> Option<String> {
    let answer = answer(home, "claude", event);
    (answer != json!({})).then(|| answer["hookSpecificOutput"]["permissionDecisionReason"].as_str().unwrap().into())
}
