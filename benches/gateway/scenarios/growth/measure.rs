//! Measures one call on a fresh Sentinel.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::cases::Route;
use crate::agent::Agent;
use crate::api::Api;
use crate::echo;
use crate::process::Process;
use crate::sentinel::{self, MCP_TOOL, key_config};

/// A quadratic call could run for hours.
const TIMEOUT: Duration = Duration::from_secs(20);
const POLICY: &str = r#"
[approvals]
hold = "1ms"

[[policy.rules]]
tool = "*.echo"
when = 'has(args.path) && args.path.under("/private")'
decision = "BLOCK"

[[policy.rules]]
tool = "held.echo"
decision = "APPROVAL_REQUIRED"

[[policy.rules]]
tool = "bench.echo"
decision = "ALLOW"
"#;

#[derive(Clone, Copy)]
pub struct Cost {
    /// Sentinel's CPU time, which other processes disturb little. Without `/proc` it is the time that passed.
    pub time: Duration,
    /// How far the peak resident size rose.
    pub memory: Option<u64>,
}

/// A call that is ready to be made.
pub struct Call {
    upstream: SocketAddr,
    route: Route,
    arguments: String,
    /// A shorter reply means that the call was refused or its result was cut.
    least_reply_bytes: usize,
}

impl Call {
    /// `name` must differ between the calls that are in use together.
    pub async fn prepare(upstream: SocketAddr, name: &str, route: Route, payload: String) -> Result<Self> {
        if route != Route::Result {
            return Ok(Self { upstream, route, arguments: payload, least_reply_bytes: 0 });
        }
        echo::store(upstream, name, &payload).await?;
        let arguments = format!(r#"{{"message":"hello","path":"/public/a","stored":"{name}"}}"#);
        Ok(Self { upstream, route, arguments, least_reply_bytes: payload.len() })
    }

    pub async fn measure(&self) -> Result<Cost> {
        let server = echo::http_config(self.upstream);
        let keys = key_config("agent", "agent") + &key_config("approver", "approver");
        let (gateway, address) = sentinel::serve_without_log(&format!(
            "[servers.bench]\n{server}\n[servers.held]\n{server}\n{keys}{POLICY}"
        ))?;
        let cost = tokio::time::timeout(TIMEOUT, self.measure_on(&gateway, address)).await;
        // A Sentinel that is still computing would not stop when asked.
        gateway.signal(Signal::KILL)?;
        cost.ok().with_context(|| format!("no answer in {TIMEOUT:?}"))?
    }

    async fn measure_on(&self, gateway: &Process, address: SocketAddr) -> Result<Cost> {
        let agent = Agent::start(address, "agent").await?;
        // What only a first call costs would hide growth in the small case.
        self.make(&agent, r#"{"message":"hello","path":"/public/a"}"#).await?;

        let (before, cpu_before, began) = (gateway.usage(), gateway.precise_cpu(), Instant::now());
        let reply_bytes = self.make(&agent, &self.arguments).await?;
        ensure!(reply_bytes >= self.least_reply_bytes, "the result was cut to {reply_bytes} bytes");
        let cpu = gateway.precise_cpu().zip(cpu_before).map(|(after, before)| after.saturating_sub(before));
        Ok(Cost {
            time: cpu.unwrap_or(began.elapsed()),
            memory: gateway.peak_memory().zip(before).map(|(peak, before)| peak.saturating_sub(before.memory)),
        })
    }

    /// Checks that the call runs, since a refusal is cheap at any size. Returns the size of the agent's result.
    async fn make(&self, agent: &Agent, arguments: &str) -> Result<usize> {
        let mut connection = agent.connect().await?;
        if self.route == Route::Held {
            let id = agent.hold(&mut connection, "held__echo", arguments).await?;
            Api::connect(agent.address).await?.with_key(&sentinel::key("approver")).approve(&id).await?;
            return Ok(0);
        }
        let reply = agent.call(&mut connection, MCP_TOOL, arguments).await?;
        ensure!(reply.contains(r#""hello""#) && !reply.contains(r#""isError":true"#), "the call got {reply:.300}");
        Ok(reply.len())
    }
}
