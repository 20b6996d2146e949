//! The benchmark scenarios. Those in [`ALL`] share one results table, and each of the others prints its own.

pub mod greedy;
pub mod growth;
pub mod history;
pub mod hook;
pub mod limits;
pub mod polls;
pub mod runs;
pub mod size;
pub mod soak;
mod throughput;

use std::net::SocketAddr;

use anyhow::Result;

use crate::process::Process;
use crate::workload::Workload;

const FILLER: &str = " of the run, sent to the echo tool";

pub const ALL: &[Scenario] = &[
    Scenario { name: "direct", start: throughput::direct },
    Scenario { name: "nginx", start: throughput::nginx },
    Scenario { name: "peer-http", start: throughput::peer_http },
    Scenario { name: "peer-stdio", start: throughput::peer_stdio },
    Scenario { name: "door-http", start: throughput::mcp_http },
    Scenario { name: "door-stdio", start: throughput::mcp_stdio },
    Scenario { name: "graphql", start: throughput::graphql },
    Scenario { name: "many-tools", start: throughput::many_tools },
    Scenario { name: "many-rules", start: throughput::many_rules },
    Scenario { name: "path-plain", start: throughput::path_without_matchers },
    Scenario { name: "path-matchers", start: throughput::path_with_matchers },
    Scenario { name: "token", start: throughput::with_token },
    Scenario { name: "labels", start: throughput::with_labels },
    Scenario { name: "all-features", start: throughput::all_features },
    Scenario { name: "full-durability", start: throughput::full_durability },
    Scenario { name: "postgres", start: throughput::postgres },
    Scenario { name: "two-replicas", start: throughput::two_replicas },
    Scenario { name: "sandbox", start: throughput::sandbox },
];

pub struct Scenario {
    pub name: &'static str,
    pub start: fn() -> Result<Target>,
}

/// A scenario's running servers, which stop when it is dropped.
pub struct Target {
    pub address: SocketAddr,
    /// If there is a second replica, every other caller uses it.
    pub replica: Option<SocketAddr>,
    /// Header lines that every request carries.
    pub headers: String,
    pub workload: Workload,
    /// A message is its call's number, and then this text over and over.
    pub filler: &'static str,
    /// The proxy between the caller and the upstream, if any. Its CPU and memory use are reported.
    pub gateway: Option<Process>,
    pub _backends: Vec<Process>,
}

impl Target {
    pub fn new(address: SocketAddr, workload: Workload, gateway: Option<Process>, backends: Vec<Process>) -> Self {
        Self { address, replica: None, headers: String::new(), workload, filler: FILLER, gateway, _backends: backends }
    }
}

pub fn runs_sentinel(scenario: &str) -> bool {
    !["direct", "nginx"].contains(&scenario) && !scenario.starts_with("peer-")
}
