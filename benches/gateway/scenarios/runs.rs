//! Measures the memory and CPU cost of many agent runs, each suspended on a held call.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::api::Api;
use crate::wire::Connection;
use crate::{echo, report, sentinel};

pub const NAME: &str = "runs";

const WARM_UP_RUNS: u32 = 10;
const IDLE_DURATION: Duration = Duration::from_secs(5);
const HEADINGS: [&str; 5] =
    ["suspended runs", "memory before", "memory added", "memory per run", "CPU while they wait"];

const START: &str = "mutation($task: String!) { it: startRun(task: $task) { id } }";
/// The plan, the request for the tool, and the hold are three steps.
const AWAIT: &str = "query($id: String!) { it: awaitRun(id: $id, steps: 2, seconds: 60) { status error } }";
const CANCEL: &str = "mutation($id: String!) { it: cancelRun(id: $id) { status } }";

pub async fn run(count: u32) -> Result<()> {
    eprintln!("{count} suspended runs");
    let model = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (_upstream, upstream_address) = echo::start_http()?;
    let (gateway, address) = sentinel::serve(&format!(
        "model = {{ url = 'http://{}/v1', name = 'scripted' }}\npolicy.default = 'APPROVAL_REQUIRED'\n\
         runs.max_live = {limit}\napprovals.max_pending = {limit}\n[servers.bench]\n{}",
        model.local_addr()?,
        echo::http_config(upstream_address),
        limit = count.max(WARM_UP_RUNS),
    ))?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = model.accept().await {
            tokio::spawn(serve_fake_model(stream));
        }
    });
    let mut api = Api::connect(address).await?;
    for id in suspend(&mut api, WARM_UP_RUNS).await? {
        api.ask(CANCEL, json!({"id": id})).await?;
    }

    let empty = gateway.usage();
    suspend(&mut api, count).await?;
    let before = gateway.usage();
    sleep(IDLE_DURATION).await;
    let after = gateway.usage();

    let added = empty.zip(after).map(|(empty, after)| after.memory.saturating_sub(empty.memory) as f64);
    let cpu = before.zip(after).map(|(before, after)| (after.cpu - before.cpu).div_duration_f64(IDLE_DURATION));
    let row = [
        Some(count.to_string()),
        empty.map(|empty| format!("{:.0} MB", empty.memory as f64 / 1e6)),
        added.map(|added| format!("{:.1} MB", added / 1e6)),
        added.map(|added| format!("{:.1} KB", added / 1e3 / f64::from(count))),
        cpu.map(|share| format!("{:.1}% of a core", share * 100.0)),
    ];
    report::print_table(HEADINGS, vec![row.map(Option::unwrap_or_default)]);
    Ok(())
}

/// Starts `count` runs without waiting for any, and then waits until all of them are suspended.
async fn suspend(api: &mut Api, count: u32) -> Result<Vec<Value>> {
    let mut ids = Vec::new();
    for number in 0..count {
        let task = format!("Send message {number}. {}", "Word it with care. ".repeat(10));
        ids.push(api.ask(START, json!({"task": task})).await?["id"].take());
    }
    for id in &ids {
        let run = api.ask(AWAIT, json!({"id": id})).await?;
        ensure!(run["status"] == "suspended", "a run was not suspended: {run}");
    }
    Ok(ids)
}

/// Serves a fake model. It calls the echo tool if the request offers it, and otherwise replies with a plan.
async fn serve_fake_model(stream: TcpStream) -> Result<()> {
    let mut connection = Connection::new(stream)?;
    loop {
        let delta = if connection.receive().await?.body.contains(sentinel::MCP_TOOL) {
            let arguments = json!({"message": "x".repeat(200)}).to_string();
            json!({"tool_calls": [{"id": "call_1", "function": {"name": sentinel::MCP_TOOL, "arguments": arguments}}]})
        } else {
            json!({"content": "1. Send the message. ".repeat(100)})
        };
        let body = format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [{"delta": delta}]}));
        connection.send("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n", &body).await?;
    }
}
