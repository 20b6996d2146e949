//! Benchmarks the binary between a load generator and an echo server, and compares it with a direct connection.

mod agent;
mod api;
mod echo;
mod issuer;
mod load;
mod outside;
mod payload;
mod process;
mod report;
mod scenarios;
mod sentinel;
mod wire;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Parser;

use report::{Round, Row};
use scenarios::{Scenario, Target, greedy, growth, history, hook, limits, polls, runs, size, soak};

const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench gateway --")]
struct Options {
    /// Runs only the scenarios whose names contain one of these
    names: Vec<String>,
    /// Each figure is the median of this many rounds
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long each scenario is under load in each round
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// Also runs the compared scenarios with this binary, such as an earlier release, in turns with the others
    #[arg(long, value_name = "BINARY")]
    against: Vec<PathBuf>,
    /// How many callers there are, each on its own connection
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    /// How many live tasks the scenario `polls` is measured with
    #[arg(long, value_delimiter = ',', default_value = "1000,10000", value_parser = clap::value_parser!(u32).range(1..))]
    tasks: Vec<u32>,
    /// How many runs the scenario `runs` suspends at once
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How long the scenario `soak` lasts. It runs only when it is named
    #[arg(long, default_value_t = 10)]
    minutes: u16,
    /// How many calls the scenario `history` puts in the ledger
    #[arg(long, default_value_t = 1_000_000)]
    calls: usize,
    #[command(flatten)]
    greedy: greedy::Options,
    #[command(flatten)]
    growth: growth::Options,
    /// Makes this process the upstream
    #[arg(long, hide = true)]
    echo: Option<echo::Transport>,
    /// Cargo passes this to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(transport) = options.echo {
        return echo::serve(transport).await;
    }

    let is_chosen = scenario_filter(&options.names)?;
    let compared = scenarios::ALL.iter().filter(|scenario| is_chosen(scenario.name));
    // The peer is optional, so it is left out unless it is installed or named.
    let has_peer = outside::has_peer() || !options.names.is_empty();
    let compared = compared.filter(|scenario| has_peer || !scenario.name.starts_with("peer-"));
    let mut targets = Vec::new();
    if is_chosen(soak::NAME) && !options.names.is_empty() {
        targets.push(("after-soak".into(), soak::run(options.minutes, options.connections).await.context("soaking")?));
    }
    for Scenario { name, start } in compared {
        targets.push((name.to_string(), start().with_context(|| format!("starting {name}"))?));
        for binary in options.against.iter().filter(|_| scenarios::runs_sentinel(name)) {
            let name = format!("{name}, {}", binary.file_name().unwrap_or_default().display());
            let target = sentinel::with_binary(binary, start).with_context(|| format!("starting {name}"))?;
            targets.push((name, target));
        }
    }
    if !targets.is_empty() {
        compare(targets, &options).await?;
    }
    if is_chosen(limits::NAME) {
        limits::run().await.context("measuring the limits")?;
    }
    if is_chosen(hook::NAME) {
        hook::run().context("measuring the hook")?;
    }
    if is_chosen(size::NAME) {
        size::run(options.connections, options.seconds).await.context("measuring the ledger's size")?;
    }
    if is_chosen(polls::NAME) {
        polls::run(&options.tasks).await.context("measuring polls")?;
    }
    if is_chosen(runs::NAME) {
        runs::run(options.runs).await.context("measuring runs")?;
    }
    if is_chosen(history::NAME) {
        history::run(options.calls).await.context("measuring history")?;
    }
    if is_chosen(greedy::NAME) {
        greedy::run(&options.greedy).await.context("measuring greedy callers")?;
    }
    if is_chosen(growth::NAME) {
        growth::run(&options.growth, options.rounds).await.context("measuring growth")?;
    }
    Ok(())
}

async fn compare(targets: Vec<(String, Target)>, options: &Options) -> Result<()> {
    let mut running = Vec::new();
    for (name, target) in targets {
        load::run(&target, options.connections, WARM_UP).await.with_context(|| format!("warming up {name}"))?;
        running.push((target, Row { name, rounds: Vec::new() }));
    }
    // The scenarios alternate within each round, so that a change in the machine's speed affects them all equally.
    for round in 1..=options.rounds {
        eprintln!("round {round} of {}", options.rounds);
        for (target, row) in &mut running {
            row.rounds.push(measure(target, options).await.with_context(|| format!("measuring {}", row.name))?);
        }
    }
    report::print(&running.iter().map(|(_, row)| row).collect::<Vec<_>>());
    Ok(())
}

fn scenario_filter(names: &[String]) -> Result<impl Fn(&str) -> bool> {
    let known: Vec<_> = scenarios::ALL
        .iter()
        .map(|scenario| scenario.name)
        .chain([
            limits::NAME,
            hook::NAME,
            soak::NAME,
            size::NAME,
            polls::NAME,
            runs::NAME,
            history::NAME,
            greedy::NAME,
            growth::NAME,
        ])
        .collect();

    if let Some(unknown) = names.iter().find(|name| !known.iter().any(|scenario| scenario.contains(*name))) {
        bail!("no scenario matches {unknown:?}; there are {}", known.join(", "));
    }
    Ok(move |scenario: &str| names.is_empty() || names.iter().any(|name| scenario.contains(name)))
}

async fn measure(target: &Target, options: &Options) -> Result<Round> {
    let usage = || target.gateway.as_ref().and_then(process::Process::usage);
    let before = usage();
    let concurrent = load::run(target, options.connections, options.seconds).await?;
    let after = usage();
    let alone = load::run(target, 1, options.seconds / 4).await?;
    Ok(Round {
        calls_per_second: concurrent.calls_per_second(),
        p50: concurrent.percentile(50),
        p99: concurrent.percentile(99),
        cpu_per_call: before
            .zip(after)
            .map(|(before, after)| (after.cpu - before.cpu).div_f64(concurrent.calls() as f64)),
        memory: after.map(|usage| usage.memory),
        p50_alone: alone.percentile(50),
    })
}
