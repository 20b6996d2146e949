//! The MCP door in front of the sandbox, which starts a jail for each trivial script. It needs bubblewrap and Python.

use anyhow::Result;

use super::Target;
use crate::sentinel;
use crate::workload::Workload;

pub fn start() -> Result<Target> {
    let (gateway, address) = sentinel::serve("[builtins]\nsandbox = true\n")?;
    Ok(Target { address, workload: Workload::Script, gateway: Some(gateway), _upstream: None })
}
