//! What `sentinel hook` adds to a coding agent's allowed tool call: one process before the tool, and one after it.

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::process::Process;
use crate::report::{milliseconds, print_table};
use crate::sentinel;

pub const NAME: &str = "hook";
const CALLS: usize = 300;
const CONFIG: &str = include_str!("../../../src/cli/agent_rules.toml");

fn time_event(server: &Process, event: &str, number: usize) -> Result<Duration> {
    let event = json!({
        "hook_event_name": event, "session_id": "s", "cwd": "/srv/app", "tool_use_id": number.to_string(),
        "tool_name": "Bash", "tool_input": {"command": "git status"}, "tool_response": {"stdout": "clean"},
    });
    let (mut command, began) = (sentinel::command(server)?, Instant::now());
    command.args(["hook", "claude", "--config", "sentinel.toml"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut hook = command.spawn()?;
    hook.stdin.take().context("it has no input")?.write_all(event.to_string().as_bytes())?;
    let answer = hook.wait_with_output()?.stdout;
    ensure!(answer.trim_ascii() == b"{}", "the hook answered {}", String::from_utf8_lossy(&answer));
    Ok(began.elapsed())
}

pub fn run() -> Result<()> {
    let (server, _) = sentinel::serve(CONFIG)?;
    let mut times = [("before the tool", Vec::new()), ("after it", Vec::new()), ("both", Vec::new())];
    for number in 0..CALLS {
        let (before, after) = (time_event(&server, "PreToolUse", number)?, time_event(&server, "PostToolUse", number)?);
        times.iter_mut().zip([before, after, before + after]).for_each(|((_, all), time)| all.push(time));
    }
    let row = |(name, mut all): (&str, Vec<Duration>)| {
        all.sort();
        [name.into(), milliseconds(all[CALLS / 2]), milliseconds(all[CALLS * 99 / 100])]
    };
    print_table(["hook", "p50", "p99"], times.map(row));
    Ok(())
}
