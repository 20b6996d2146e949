//! What is measured. A scenario is one file here and one entry in [`ALL`]; `polls` and `runs` have tables of their own.

mod direct;
mod door_http;
mod door_stdio;
mod graphql;
pub mod polls;
pub mod runs;
mod sandbox;

use std::net::SocketAddr;

use anyhow::Result;

use crate::process::Process;
use crate::workload::Workload;

pub const ALL: &[Scenario] = &[
    Scenario { name: "direct", start: direct::start },
    Scenario { name: "door-http", start: door_http::start },
    Scenario { name: "door-stdio", start: door_stdio::start },
    Scenario { name: "graphql", start: graphql::start },
    Scenario { name: "sandbox", start: sandbox::start },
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
    pub _upstream: Option<Process>,
}
