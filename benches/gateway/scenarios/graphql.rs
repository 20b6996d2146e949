//! `proposeToolCall` in front of a streamable HTTP server.

use anyhow::Result;

use super::Target;
use crate::workload::Workload;
use crate::{echo, sentinel};

pub fn start() -> Result<Target> {
    let (upstream, upstream_address) = echo::start_http()?;
    let (gateway, address) = sentinel::start(&echo::http_config(upstream_address))?;
    let workload = Workload::GraphQl { tool: sentinel::TOOL };
    Ok(Target { address, workload, gateway: Some(gateway), _upstream: Some(upstream) })
}
