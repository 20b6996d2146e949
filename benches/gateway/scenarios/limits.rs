//! Measures start-up, a large result, and overload. Each measurement uses a fresh Sentinel.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::{Target, throughput};
use crate::process::{Process, raise_open_file_limit};
use crate::report::{megabytes, print_table};
use crate::sentinel::{self, MCP_TOOL, Setup};
use crate::wire::Connection;
use crate::workload::Workload;
use crate::{echo, load};

pub const NAME: &str = "limits";
const STARTS: usize = 9;
const LARGE_RESULT_BYTES: usize = 10_000_000;
const OVERLOAD_CALLERS: usize = 2000;
const OVERLOAD_DURATION: Duration = Duration::from_secs(5);

type Figure = [String; 2];

pub async fn run() -> Result<()> {
    raise_open_file_limit()?;
    print_table(
        ["measure", "figure"],
        [start_up().await?, large_result().await?, overload().await?, stall().await?].concat(),
    );
    Ok(())
}

struct Caller {
    connection: Connection,
    head: String,
}

impl Caller {
    async fn connect(address: SocketAddr) -> Result<Self> {
        let mut connection = Connection::new(TcpStream::connect(address).await?)?;
        Ok(Self { head: Workload::Mcp { tool: MCP_TOOL }.open(&mut connection, address, "").await?, connection })
    }

    async fn call(&mut self, tool: &str, arguments: serde_json::Value) -> Result<&str> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
        self.connection.send(&self.head, &request.to_string()).await?;
        Ok(self.connection.receive().await?.body)
    }

    /// Calls the echo tool. Returns the latency if the call was throttled, or `None` if it ran.
    async fn echo(&mut self, tool: &str) -> Result<Option<Duration>> {
        let began = Instant::now();
        let reply = self.call(tool, json!({"message": "hello"})).await?;
        ensure!(reply.contains(r#""text":"hello""#) || reply.contains("THROTTLED"), "a call got {reply}");
        Ok(reply.contains("THROTTLED").then(|| began.elapsed()))
    }
}

fn gateway(target: &Target) -> Result<&Process> {
    target.gateway.as_ref().context("there is no gateway")
}

fn median(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    times.get(times.len() / 2).map_or_else(String::new, |time| format!("{:.1} ms", time.as_secs_f64() * 1e3))
}

async fn start_up() -> Result<Vec<Figure>> {
    let ((_upstream, upstream), mut times, mut idle) = (echo::start_http()?, Vec::new(), None);
    for _ in 0..STARTS {
        let began = Instant::now();
        let (process, address) = sentinel::start(&echo::http_config(upstream))?;
        Caller::connect(address).await?.echo(MCP_TOOL).await?;
        times.push(began.elapsed());
        tokio::time::sleep(Duration::from_secs(1)).await;
        idle = idle.max(process.usage().map(|usage| usage.memory));
    }
    Ok(vec![
        ["from a first start to the first tool result".into(), median(times)],
        ["memory when idle".into(), megabytes(idle)],
    ])
}

async fn large_result() -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (transport, target) in [("HTTP", throughput::mcp_http()?), ("stdio", throughput::mcp_stdio()?)] {
        let mut caller = Caller::connect(target.address).await?;
        caller.echo(MCP_TOOL).await?;
        let before = gateway(&target)?.usage();
        ensure!(
            caller.call(MCP_TOOL, json!({"message": "", "bytes": LARGE_RESULT_BYTES})).await?.len()
                > LARGE_RESULT_BYTES - 13,
            "the large result was cut"
        );
        let growth = gateway(&target)?.peak_memory().zip(before).map(|(peak, before)| peak - before.memory);
        figures.push([format!("peak growth for a 10 MB result over {transport}"), megabytes(growth)]);
    }
    Ok(figures)
}

async fn connect_callers(address: SocketAddr) -> Result<Vec<Caller>> {
    let mut callers = Vec::new();
    for _ in 0..OVERLOAD_CALLERS {
        callers.push(Caller::connect(address).await?);
    }
    Ok(callers)
}

async fn overload() -> Result<Vec<Figure>> {
    let target = throughput::mcp_http()?;
    let (callers, deadline) = (connect_callers(target.address).await?, Instant::now() + OVERLOAD_DURATION);
    let keep_calling = |mut caller: Caller| async move {
        let mut replies = Vec::new();
        while Instant::now() < deadline {
            replies.push(caller.echo(MCP_TOOL).await?);
        }
        anyhow::Ok(replies)
    };
    let replies = callers
        .into_iter()
        .map(keep_calling)
        .collect::<JoinSet<_>>()
        .join_all()
        .await
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat();
    let refusals: Vec<_> = replies.iter().flatten().copied().collect();
    Ok(vec![
        [
            format!("{OVERLOAD_CALLERS} busy connections: calls run, and refused"),
            format!("{}, {}", replies.len() - refusals.len(), refusals.len()),
        ],
        [format!("{OVERLOAD_CALLERS} busy connections: a refusal's p50"), median(refusals)],
        [format!("{OVERLOAD_CALLERS} busy connections: peak memory"), megabytes(gateway(&target)?.peak_memory())],
    ])
}

async fn stall() -> Result<Vec<Figure>> {
    let (stalled, address) = echo::start_http()?;
    let config = format!(
        "[servers.stalled]\n{}\n[[policy.rules]]\ntool = 'stalled.*'\ndecision = 'ALLOW'\n",
        echo::http_config(address)
    );
    let target = throughput::over_http(1, Setup { config, ..Setup::default() })?;
    let mut callers = connect_callers(target.address).await?;
    callers[0].echo("stalled__echo").await?;
    stalled.signal(Signal::STOP)?;
    let mut calls = JoinSet::new();
    for mut caller in callers {
        calls.spawn(async move { caller.echo("stalled__echo").await });
        // Space the calls out, so that a refusal's latency does not include time queued behind other calls.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let others = load::run(&target, 32, Duration::from_secs(3)).await?;
    let peak = gateway(&target)?.peak_memory();
    stalled.signal(Signal::CONT)?;
    let refusals: Vec<_> =
        calls.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    Ok(vec![
        [format!("{OVERLOAD_CALLERS} calls to a stalled server: refused"), refusals.len().to_string()],
        ["meanwhile: a refusal's p50".into(), median(refusals)],
        ["meanwhile: another server's calls/s".into(), format!("{:.0}", others.calls_per_second())],
        ["meanwhile: peak memory".into(), megabytes(peak)],
    ])
}
