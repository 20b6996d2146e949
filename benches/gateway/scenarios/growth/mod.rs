//! Checks that Sentinel's time and memory grow in proportion to the size of a call's arguments or result.

mod cases;
mod measure;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::echo;
use crate::report::{megabytes, milliseconds, print_table};
use cases::{Case, LARGE_BYTES, SMALL_BYTES};
use measure::{Call, Cost};

pub const NAME: &str = "growth";

/// For ten times the input. Quadratic growth gives 100.
const MAX_RATIO: f64 = 15.0;
/// A smaller figure is mostly noise, so a ratio divides by at least this much.
const TIME_FLOOR: Duration = Duration::from_millis(10);
/// The allocator can serve a few megabytes from pages that are resident already.
const MEMORY_FLOOR: u64 = 6_000_000;

#[derive(clap::Args)]
#[group(id = NAME)]
pub struct Options {
    /// The scenario `growth` measures only the cases whose names contain one of these
    #[arg(long, value_delimiter = ',')]
    cases: Vec<String>,
}

pub async fn run(options: &Options, rounds: u16) -> Result<()> {
    let mut cases = cases::all();
    if let Some(unknown) = options.cases.iter().find(|part| !cases.iter().any(|case| case.name.contains(*part))) {
        anyhow::bail!("no case matches {unknown:?}; their names are like wide-rows/secret/held");
    }
    cases.retain(|case| options.cases.is_empty() || options.cases.iter().any(|part| case.name.contains(part)));

    let (_upstream, upstream) = echo::start_http()?;
    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for case in cases {
        eprintln!("{}", case.name);
        match measure(upstream, &case, rounds).await {
            Ok(growth) => {
                if growth.time_ratio() > MAX_RATIO || growth.memory_ratio().is_some_and(|ratio| ratio > MAX_RATIO) {
                    failures.push(format!("{}: a ratio is over {MAX_RATIO}", case.name));
                }
                rows.push(growth.cells(case.name));
            }
            Err(error) => failures.push(format!("{}: {error:#}", case.name)),
        }
    }
    print_table(["case", "time, 1.2 MB", "time, 12 MB", "ratio", "memory, 1.2 MB", "memory, 12 MB", "ratio"], rows);
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

struct Growth {
    small: Cost,
    large: Cost,
}

impl Growth {
    fn time_ratio(&self) -> f64 {
        self.large.time.div_duration_f64(self.small.time.max(TIME_FLOOR))
    }

    fn memory_ratio(&self) -> Option<f64> {
        Some(self.large.memory? as f64 / self.small.memory?.max(MEMORY_FLOOR) as f64)
    }

    fn cells(&self, name: String) -> [String; 7] {
        [
            name,
            milliseconds(self.small.time),
            milliseconds(self.large.time),
            format!("{:.1}", self.time_ratio()),
            megabytes(self.small.memory),
            megabytes(self.large.memory),
            self.memory_ratio().map(|ratio| format!("{ratio:.1}")).unwrap_or_default(),
        ]
    }
}

async fn measure(upstream: SocketAddr, case: &Case, rounds: u16) -> Result<Growth> {
    let small = Call::prepare(upstream, "small", case.route, case.payload(SMALL_BYTES)).await?;
    let large = Call::prepare(upstream, "large", case.route, case.payload(LARGE_BYTES)).await?;
    let (mut small_costs, mut large_costs) = (Vec::new(), Vec::new());
    // The sizes alternate, so that a change in the machine's speed affects both equally.
    for _ in 0..rounds {
        small_costs.push(small.measure().await.context("at 1.2 MB")?);
        large_costs.push(large.measure().await.context("at 12 MB")?);
    }
    Ok(Growth { small: median(small_costs), large: median(large_costs) })
}

fn median(mut costs: Vec<Cost>) -> Cost {
    let middle = costs.len() / 2;
    let time = costs.select_nth_unstable_by_key(middle, |cost| cost.time).1.time;
    Cost { time, memory: costs.select_nth_unstable_by_key(middle, |cost| cost.memory).1.memory }
}
