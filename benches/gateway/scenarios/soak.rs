//! Puts one Sentinel under steady load for minutes. Reports its memory over time, and then compares its speed with a
//! fresh one.

use std::time::Duration;

use anyhow::Result;

use super::{Target, throughput};
use crate::load;
use crate::process::Process;
use crate::report::{megabytes, print_table};

pub const NAME: &str = "soak";

/// Returns the running Sentinel, whose ledger holds all the calls made.
pub async fn run(minutes: u16, connections: u16) -> Result<Target> {
    let (target, mut calls, mut rows) = (throughput::mcp_http()?, 0, Vec::new());
    for minute in 1..=minutes {
        eprintln!("minute {minute} of {minutes}");
        let sample = load::run(&target, connections, Duration::from_mins(1)).await?;
        calls += sample.calls();
        let memory = target.gateway.as_ref().and_then(Process::usage);
        rows.push([
            minute.to_string(),
            format!("{:.0}", sample.calls_per_second()),
            calls.to_string(),
            megabytes(memory.map(|usage| usage.memory)),
        ]);
    }
    print_table(["minute", "calls/s", "calls recorded", "memory"], rows);
    Ok(target)
}
