//! The load generator: each caller sends its next call as soon as it has checked the last reply.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::scenarios::Target;
use crate::wire::Connection;
use crate::workload::Workload;

const MESSAGE_BYTES: usize = 200;
/// How long a server may take, beyond the run itself, before it counts as stuck.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Makes every call unique, so that a cached or misrouted reply fails the check.
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub struct Sample {
    /// Sorted, and never empty.
    latencies: Vec<Duration>,
    elapsed: Duration,
}

impl Sample {
    pub fn calls(&self) -> usize {
        self.latencies.len()
    }

    pub fn calls_per_second(&self) -> f64 {
        self.calls() as f64 / self.elapsed.as_secs_f64()
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        self.latencies[(self.calls() - 1) * percent / 100]
    }
}

pub async fn run(target: &Target, connections: u16, length: Duration) -> Result<Sample> {
    let sample = tokio::time::timeout(length + TIMEOUT, sample(target, connections, length));
    sample.await.context("the server stopped answering")?
}

async fn sample(target: &Target, connections: u16, length: Duration) -> Result<Sample> {
    let mut callers = Vec::new();
    for number in 0..connections.min(target.workload.max_callers()) {
        let address = target.replica.filter(|_| number % 2 == 1).unwrap_or(target.address);
        let mut connection = Connection::new(TcpStream::connect(address).await?)?;
        let head = target.workload.open(&mut connection, address, &target.headers).await?;
        callers.push(Caller { connection, head, workload: target.workload, filler: target.filler });
    }
    let start = Instant::now();
    let mut running: JoinSet<_> = callers.into_iter().map(|caller| caller.call_until(start + length)).collect();
    let mut latencies = Vec::new();
    while let Some(finished) = running.join_next().await {
        latencies.extend(finished??);
    }
    let elapsed = start.elapsed();
    latencies.sort_unstable();
    Ok(Sample { latencies, elapsed })
}

struct Caller {
    connection: Connection,
    head: String,
    workload: Workload,
    filler: &'static str,
}

impl Caller {
    async fn call_until(mut self, deadline: Instant) -> Result<Vec<Duration>> {
        let (mut message, mut body, mut latencies) = (String::new(), String::new(), Vec::new());
        loop {
            let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
            message.clear();
            write!(message, "call {id}")?;
            while message.len() < MESSAGE_BYTES {
                message.push_str(self.filler);
            }
            message.truncate(MESSAGE_BYTES);
            body.clear();
            self.workload.write_call(&mut body, id, &message)?;

            let sent = Instant::now();
            self.connection.send(&self.head, &body).await?;
            let reply = self.connection.receive().await?;
            let received = Instant::now();

            self.workload.check(&reply, id, &message)?;
            latencies.push(received - sent);
            if received >= deadline {
                return Ok(latencies);
            }
        }
    }
}
