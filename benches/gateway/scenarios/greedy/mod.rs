//! Checks that a quiet agent and an approver are still served while other callers try to exhaust Sentinel.

mod abuses;
mod client;
mod payloads;
mod quiet;
mod setup;
mod tally;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::agent::Agent;
use crate::process::{Process, raise_open_file_limit};
use crate::report::{megabytes, milliseconds, print_table};
use abuses::Greedy;
use payloads::Payloads;
use quiet::Timings;
use setup::Servers;
use tally::Tally;

pub const NAME: &str = "greedy";

const MAX_MEMORY: u64 = 512_000_000;
const MAX_P99: Duration = Duration::from_millis(250);
/// Past this the run ends early, so that a Sentinel without bounds cannot take the machine's memory.
const ABORT_MEMORY: u64 = 4_000_000_000;
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(id = NAME)]
pub struct Options {
    /// How long the abuses of the scenario `greedy` last
    #[arg(long, default_value = "30", value_parser = crate::seconds)]
    greedy_seconds: Duration,
    /// The scenario `greedy` runs only these abuses
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(abuses::ALL.iter().map(|it| it.name)))]
    abuses: Vec<String>,
    /// How many calls the scenario `greedy` first puts in the ledger
    #[arg(long, default_value_t = 100_000)]
    greedy_history: usize,
}

pub async fn run(options: &Options) -> Result<()> {
    raise_open_file_limit()?;
    let is_chosen = |name: &str| options.abuses.is_empty() || options.abuses.iter().any(|chosen| chosen == name);
    let payloads = Payloads::build();
    let servers = Servers::start(is_chosen, options.greedy_history).await?;
    let callers = tokio::time::timeout(SETUP_TIMEOUT, start_callers(&servers, payloads)).await;
    let (greedy, quiet_agent, held_call) = callers.context("Sentinel did not answer before the abuses began")??;

    if is_chosen(abuses::NOISY_SERVER) {
        servers.add_noisy_server()?;
    }
    let (ledger_before, began, stop) = (servers.ledger_bytes(), Instant::now(), CancellationToken::new());
    // The approval comes late, so that the greedy agents' held calls have piled up by then.
    let (approve_at, stopped) = (began + options.greedy_seconds * 2 / 3, stop.clone());
    let quiet = tokio::task::spawn_blocking(move || quiet::run(quiet_agent, &held_call, approve_at, &stopped));
    let mut tasks = JoinSet::new();
    let chosen = abuses::ALL.iter().filter(|abuse| is_chosen(abuse.name));
    let tallies: Vec<_> = chosen.map(|abuse| Tally::start(abuse, &greedy, &mut tasks)).collect();

    let mut peak = None;
    watch_memory(&servers.gateway, &mut peak, || began.elapsed() >= options.greedy_seconds).await;
    let length = began.elapsed();
    stop.cancel();
    tasks.shutdown().await;
    watch_memory(&servers.gateway, &mut peak, || quiet.is_finished()).await;
    let (agent, approver) = quiet.await??;

    let failed = |timings: &Timings| format!("{}, {}", timings.count(), timings.failures.len());
    let figures = [
        ("length of the run", format!("{:.1} s", length.as_secs_f64())),
        ("Sentinel's peak memory", megabytes(peak)),
        ("quiet agent: calls, and failures", failed(&agent)),
        ("quiet agent: p50", milliseconds(agent.percentile(50))),
        ("quiet agent: p99", milliseconds(agent.percentile(99))),
        ("quiet agent: slowest", milliseconds(agent.percentile(100))),
        ("approver: requests, and failures", failed(&approver)),
        ("approver: slowest", milliseconds(approver.percentile(100))),
        (
            "ledger growth, with its write-ahead log",
            megabytes(Some(servers.ledger_bytes().saturating_sub(ledger_before))),
        ),
        ("log growth", megabytes(Some(servers.log_bytes()))),
    ];
    print_table(["measure", "figure"], figures.map(|(measure, figure)| [measure.into(), figure]));
    print_table(tally::HEADINGS, tallies.iter().map(|tally| tally.cells()));
    check(peak, &agent, &approver)
}

/// Returns the greedy agents, the quiet agent, and the id of a call of the quiet agent that is held.
async fn start_callers(servers: &Servers, payloads: Payloads) -> Result<(Arc<Greedy>, Agent, String)> {
    let address = servers.address;
    let agent = |name| Agent::start(address, name);
    let (quiet, staller, flooder, burner) =
        tokio::try_join!(agent("quiet"), agent("staller"), agent("flooder"), agent("burner"))?;
    let mut connection = quiet.connect().await?;
    // A call waits for its server to start, and start-up is not what is measured.
    for tool in ["many__echo", quiet::TOOL] {
        quiet.echo(&mut connection, tool).await?;
    }
    let held_call = quiet.hold(&mut connection, quiet::HELD_TOOL, r#"{"message":"hello"}"#).await?;
    Ok((Arc::new(Greedy { address, staller, flooder, burner, payloads }), quiet, held_call))
}

/// Keeps `peak` up to date until `is_done`, because it cannot be read once the process has ended.
async fn watch_memory(gateway: &Process, peak: &mut Option<u64>, is_done: impl Fn() -> bool) {
    loop {
        *peak = gateway.peak_memory().max(*peak);
        if *peak >= Some(ABORT_MEMORY) {
            let _ = gateway.signal(Signal::KILL);
            return;
        }
        if is_done() {
            return;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn check(peak: Option<u64>, agent: &Timings, approver: &Timings) -> Result<()> {
    let mut problems = Vec::new();
    if peak >= Some(MAX_MEMORY) {
        problems.push(format!("Sentinel's memory reached {}", megabytes(Some(MAX_MEMORY))));
    }
    if agent.percentile(99) >= MAX_P99 {
        problems.push(format!("the quiet agent's p99 reached {MAX_P99:?}"));
    }
    for (caller, timings) in [("quiet agent", agent), ("approver", approver)] {
        problems.extend(timings.failures.first().map(|error| format!("the {caller} failed at {error:#}")));
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}
