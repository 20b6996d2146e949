//! Measures many live poll tasks on the echo tool: their timing accuracy, their cost, and their effect on other calls.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Target, throughput};
use crate::api::Api;
use crate::process::Process;
use crate::{WARM_UP, load, report};

pub const NAME: &str = "polls";

const INTERVAL: Duration = Duration::from_secs(5);
const MAX_TICK_DELAY: Duration = Duration::from_millis(250);
/// The length of each of two phases. The tasks run alone in the first, and alongside an ordinary caller in the second.
const PHASE: Duration = Duration::from_secs(15);
const HEADINGS: [&str; 5] =
    ["tasks", "ticks within 250 ms", "memory per task", "CPU per task", "a call's p99 meanwhile"];

const START: &str = r#"mutation($interval: Float) { it: startPoll(server: "bench", tool: "echo", interval: $interval,
    args: {message: "running"}, until: {is: "eq", value: "done"}) { id } }"#;
const READ: &str = "query($id: String!) { it: poll(id: $id) { status createdAt log(limit: 1000) { at } } }";

pub async fn run(sizes: &[u32]) -> Result<()> {
    let mut rows = Vec::new();
    for tasks in sizes {
        eprintln!("{tasks} poll tasks");
        rows.push(measure(*tasks).await?);
    }
    report::print_table(HEADINGS, rows);
    Ok(())
}

async fn measure(tasks: u32) -> Result<[String; HEADINGS.len()]> {
    let target = throughput::mcp_http()?;
    let usage = || target.gateway.as_ref().and_then(Process::usage);
    load::run(&target, 1, WARM_UP).await?;
    let empty = usage();
    let ids = start_evenly(&target, tasks).await?;

    let (began, before) = (SystemTime::now(), usage());
    sleep(PHASE).await;
    let after = usage();
    let calls = load::run(&target, 1, PHASE).await?;
    let window = began..SystemTime::now();
    // Let the last ticks finish before reading the logs.
    sleep(MAX_TICK_DELAY * 2).await;

    let memory = empty.zip(after).map(|(empty, after)| after.memory.saturating_sub(empty.memory) as f64 / 1e3);
    let cpu = before.zip(after).map(|(before, after)| (after.cpu - before.cpu).div_duration_f64(PHASE) * 1e6);
    let each = |total: Option<f64>, unit| total.map(|total| format!("{:.1} {unit}", total / f64::from(tasks)));
    Ok([
        tasks.to_string(),
        format!("{:.2}%", share_on_time(&target, &ids, &window).await? * 100.0),
        each(memory, "KB").unwrap_or_default(),
        each(cpu, "µs/s").unwrap_or_default(),
        format!("{} µs", calls.percentile(99).as_micros()),
    ])
}

/// Starts the tasks evenly over one interval, as unrelated tasks would be spread.
async fn start_evenly(target: &Target, tasks: u32) -> Result<Vec<Value>> {
    let (mut api, began, mut ids) = (Api::connect(target.address).await?, Instant::now(), Vec::new());
    for number in 0..tasks {
        let due = began + INTERVAL * number / tasks;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        ids.push(api.ask(START, json!({"interval": INTERVAL.as_millis()})).await?["id"].take());
    }
    Ok(ids)
}

/// Returns the share of the ticks due in `window` whose result arrived within [`MAX_TICK_DELAY`]. A missed tick counts
/// as late.
async fn share_on_time(target: &Target, ids: &[Value], window: &Range<SystemTime>) -> Result<f64> {
    let time = |text: &Value| anyhow::Ok(humantime::parse_rfc3339(text.as_str().context("a time is missing")?)?);
    let (mut api, mut due, mut on_time) = (Api::connect(target.address).await?, 0, 0);
    for id in ids {
        let task = api.ask(READ, json!({"id": id})).await?;
        ensure!(task["status"] == "polling", "a task has ended: {task}");
        let (created, mut punctual) = (time(&task["createdAt"])?, HashSet::new());
        for entry in task["log"].as_array().context("a task has no log")? {
            let age = time(&entry["at"])?.duration_since(created)?.as_millis();
            if age % INTERVAL.as_millis() <= MAX_TICK_DELAY.as_millis() {
                punctual.insert(created + INTERVAL * u32::try_from(age / INTERVAL.as_millis())?);
            }
        }
        let ticks = (0..).map(|tick| created + INTERVAL * tick).take_while(|tick| *tick < window.end);
        for tick in ticks.filter(|tick| window.contains(tick)) {
            due += 1;
            on_time += u32::from(punctual.contains(&tick));
        }
    }
    Ok(f64::from(on_time) / f64::from(due))
}
