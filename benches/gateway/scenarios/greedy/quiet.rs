//! The quiet agent and the approver, all of whose requests must succeed.

use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;
use tungstenite::{ClientRequestBuilder, Message};

use crate::agent::Agent;
use crate::api::Api;
use crate::sentinel;

pub const TOOL: &str = "quiet__echo";
pub const HELD_TOOL: &str = "reviewed__echo";

const CALL_INTERVAL: Duration = Duration::from_millis(20);
const CALLS_PER_NEW_CONNECTION: usize = 25;
const LIST_INTERVAL: Duration = Duration::from_secs(1);
const LISTS_PER_WEBSOCKET: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(10);
const PENDING: &str = "{ it: pendingApprovals(limit: 200) { id toolName principal status argsRedacted createdAt } }";

/// The times of a caller's requests, including those that failed.
#[derive(Default)]
pub struct Timings {
    times: Vec<Duration>,
    pub failures: Vec<anyhow::Error>,
}

impl Timings {
    fn add(&mut self, (time, result): (Duration, Result<()>)) {
        self.times.insert(self.times.partition_point(|other| *other < time), time);
        self.failures.extend(result.err());
    }

    pub fn count(&self) -> usize {
        self.times.len()
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        self.times.get(self.count().saturating_sub(1) * percent / 100).copied().unwrap_or_default()
    }
}

async fn timed(what: &'static str, request: impl Future<Output = Result<()>>) -> (Duration, Result<()>) {
    let began = Instant::now();
    let result = timeout(TIMEOUT, request).await.unwrap_or_else(|_| Err(anyhow!("no answer in {TIMEOUT:?}")));
    (began.elapsed(), result.context(what))
}

/// Runs both callers until `stop`, and returns the agent's timings and the approver's. This blocks, and has a runtime
/// of its own, so that the load generator's work does not delay it.
pub fn run(agent: Agent, held_call: &str, approve_at: Instant, stop: &CancellationToken) -> Result<(Timings, Timings)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let approver = approver(agent.address, held_call, approve_at, stop);
    Ok(runtime.block_on(async { tokio::join!(quiet_agent(agent, stop), approver) }))
}

/// Each call starts on time even if the last has not ended. Otherwise a long stall would count as one slow call.
async fn quiet_agent(agent: Agent, stop: &CancellationToken) -> Timings {
    let (agent, spare) = (Arc::new(agent), Arc::new(Mutex::new(None)));
    let (mut ticks, mut calls) = (interval(CALL_INTERVAL), JoinSet::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while stop.run_until_cancelled(ticks.tick()).await.is_some() {
        let (agent, spare) = (agent.clone(), spare.clone());
        let reuses = !calls.len().is_multiple_of(CALLS_PER_NEW_CONNECTION);
        calls.spawn(timed("an echo call", async move {
            let kept = spare.lock().unwrap_or_else(PoisonError::into_inner).take();
            let mut connection = match kept.filter(|_| reuses) {
                Some(connection) => connection,
                None => agent.connect().await?,
            };
            agent.echo(&mut connection, TOOL).await?;
            *spare.lock().unwrap_or_else(PoisonError::into_inner) = Some(connection);
            Ok(())
        }));
    }
    let mut timings = Timings::default();
    calls.join_all().await.into_iter().for_each(|call| timings.add(call));
    timings
}

async fn approver(address: SocketAddr, held_call: &str, approve_at: Instant, stop: &CancellationToken) -> Timings {
    let connect = async || anyhow::Ok(Api::connect(address).await?.with_key(&sentinel::key("approver")));
    let list = async || {
        let pending = connect().await?.ask(PENDING, json!({})).await?;
        ensure!(pending.is_array(), "the list is {pending}");
        Ok(())
    };
    let watch = async {
        let (mut timings, mut ticks, mut lists) = (Timings::default(), interval(LIST_INTERVAL), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            timings.add(timed("listing approvals", list()).await);
            lists += 1;
            if lists % LISTS_PER_WEBSOCKET == 0 {
                let open = async { tokio::task::spawn_blocking(move || open_websocket(address)).await? };
                timings.add(timed("opening a WebSocket", open).await);
            }
        }
        timings
    };
    let approve = async {
        stop.run_until_cancelled(tokio::time::sleep_until(approve_at.into())).await;
        timed("approving a call", async { connect().await?.approve(held_call).await }).await
    };
    let (mut timings, approval) = tokio::join!(watch, approve);
    timings.add(approval);
    timings
}

/// Sends the key in the first message, as a browser must, so that the socket looks keyless until then.
fn open_websocket(address: SocketAddr) -> Result<()> {
    let stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let request =
        ClientRequestBuilder::new(format!("ws://{address}/graphql").parse()?).with_sub_protocol("graphql-transport-ws");
    let (mut socket, _) = tungstenite::client(request, stream).map_err(|error| anyhow!("{error}"))?;
    let payload = json!({"authorization": format!("Bearer {}", sentinel::key("approver"))});
    socket.send(Message::text(json!({"type": "connection_init", "payload": payload}).to_string()))?;
    let reply = socket.read()?;
    ensure!(reply.to_text()?.contains("connection_ack"), "connection_init got {reply}");
    Ok(())
}
