//! The MCP door in front of a child process.

use anyhow::Result;

use super::Target;
use crate::workload::Workload;
use crate::{echo, sentinel};

pub fn start() -> Result<Target> {
    let (gateway, address) = sentinel::start(&echo::stdio_config()?)?;
    let workload = Workload::Mcp { tool: sentinel::MCP_TOOL };
    Ok(Target { address, workload, gateway: Some(gateway), _upstream: None })
}
