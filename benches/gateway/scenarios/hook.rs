//! What a hook adds to a coding agent's allowed tool call: one process before the tool, and one after it.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::report::{milliseconds, print_table};
use crate::sentinel;

pub const NAME: &str = "hook";
const CALLS: usize = 300;
const CONFIG: &str = include_str!("../../../src/cli/agent_rules.toml");

fn time_event(mut command: Command, event: &str, id: &str) -> Result<Duration> {
    let event = json!({
        "hook_event_name": event, "session_id": "s", "cwd": "/srv/app", "tool_use_id": id,
        "tool_name": "Bash", "tool_input": {"command": "git status"}, "tool_response": {"stdout": "clean"},
    });
    let began = Instant::now();
    command.args(["claude", "--config", "sentinel.toml"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut hook = command.spawn()?;
    hook.stdin.take().context("it has no input")?.write_all(event.to_string().as_bytes())?;
    let answer = hook.wait_with_output()?.stdout;
    ensure!(answer.trim_ascii() == b"{}", "the hook answered {}", String::from_utf8_lossy(&answer));
    Ok(began.elapsed())
}

pub fn run() -> Result<()> {
    let (server, _) = sentinel::serve(CONFIG)?;
    let programs = [("sentinel-hook", None), ("sentinel", Some("hook"))];
    let mut times = programs.map(|_| [(); 3].map(|()| Vec::new()));
    for number in 0..CALLS {
        for ((name, subcommand), times) in programs.iter().zip(&mut times) {
            let program = subcommand.map_or_else(|| sentinel::binary().with_file_name(name), |_| sentinel::binary());
            let time = |event| {
                let mut command = sentinel::beside(&server, &program)?;
                command.args(subcommand);
                time_event(command, event, &format!("{name}{number}"))
                    .with_context(|| format!("running {}", program.display()))
            };
            let (before, after) = (time("PreToolUse")?, time("PostToolUse")?);
            times.iter_mut().zip([before, after, before + after]).for_each(|(all, time)| all.push(time));
        }
    }
    times.iter_mut().flatten().for_each(|all| all.sort());
    let rows = ["sentinel-hook", "sentinel hook"].into_iter().zip(&times).map(|(command, [before, after, both])| {
        let [before, after, both, slow] =
            [before[CALLS / 2], after[CALLS / 2], both[CALLS / 2], both[CALLS * 99 / 100]].map(milliseconds);
        [command.into(), before, after, both, slow]
    });
    print_table(["command", "p50 before the tool", "p50 after it", "p50 of both", "p99 of both"], rows);
    Ok(())
}
