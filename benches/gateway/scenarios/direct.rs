//! No gateway: what the load generator and the upstream cost by themselves.

use anyhow::Result;

use super::Target;
use crate::echo;
use crate::workload::Workload;

pub fn start() -> Result<Target> {
    let (upstream, address) = echo::start_http()?;
    Ok(Target { address, workload: Workload::Mcp { tool: "echo" }, gateway: None, _upstream: Some(upstream) })
}
