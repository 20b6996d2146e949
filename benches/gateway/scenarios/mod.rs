//! What is measured. Those in [`ALL`] share a table, and each of the others has its own.

pub mod history;
pub mod limits;
pub mod polls;
pub mod runs;
pub mod soak;
mod throughput;

use std::net::SocketAddr;

use anyhow::Result;

use crate::process::Process;
use crate::workload::Workload;

pub const ALL: &[Scenario] = &[
    Scenario { name: "direct", start: throughput::direct },
    Scenario { name: "nginx", start: throughput::nginx },
    Scenario { name: "door-http", start: throughput::door_http },
    Scenario { name: "door-stdio", start: throughput::door_stdio },
    Scenario { name: "graphql", start: throughput::graphql },
    Scenario { name: "many-tools", start: throughput::many_tools },
    Scenario { name: "many-rules", start: throughput::many_rules },
    Scenario { name: "full-durability", start: throughput::full_durability },
    Scenario { name: "postgres", start: throughput::postgres },
    Scenario { name: "sandbox", start: throughput::sandbox },
];

pub struct Scenario {
    pub name: &'static str,
    pub start: fn() -> Result<Target>,
}

/// A scenario's running servers, which stop when it is dropped.
pub struct Target {
    pub address: SocketAddr,
    pub workload: Workload,
    /// Whatever stands between caller and upstream; its CPU and memory are reported.
    pub gateway: Option<Process>,
    pub _behind: Vec<Process>,
}
