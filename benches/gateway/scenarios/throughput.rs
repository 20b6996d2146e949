//! The scenarios that are put under the same load and compared.

use anyhow::Result;

use super::Target;
use crate::sentinel::{self, Setup};
use crate::workload::{FOLDER, Workload};
use crate::{echo, outside};

const VIA_SENTINEL: Workload = Workload::Mcp { tool: sentinel::MCP_TOOL };
const WITHOUT_SENTINEL: Workload = Workload::Mcp { tool: "echo" };

/// Runs without a gateway, to measure the cost of the load generator and the upstream alone.
pub fn direct() -> Result<Target> {
    let (upstream, address) = echo::start_http()?;
    Ok(Target { address, workload: WITHOUT_SENTINEL, gateway: None, _backends: vec![upstream] })
}

pub fn nginx() -> Result<Target> {
    let (upstream, upstream_address) = echo::start_http()?;
    let (gateway, address) = outside::nginx(upstream_address)?;
    Ok(Target { address, workload: WITHOUT_SENTINEL, gateway: Some(gateway), _backends: vec![upstream] })
}

pub fn over_http(tools: usize, setup: Setup) -> Result<Target> {
    let (upstream, upstream_address) = echo::start_http_with(tools)?;
    let (gateway, address) = setup.start(&echo::http_config(upstream_address))?;
    Ok(Target { address, workload: VIA_SENTINEL, gateway: Some(gateway), _backends: vec![upstream] })
}

pub fn mcp_http() -> Result<Target> {
    over_http(1, Setup::default())
}

pub fn mcp_stdio() -> Result<Target> {
    let (gateway, address) = sentinel::start(&echo::stdio_config()?)?;
    Ok(Target { address, workload: VIA_SENTINEL, gateway: Some(gateway), _backends: Vec::new() })
}

pub fn graphql() -> Result<Target> {
    Ok(Target { workload: Workload::GraphQl { tool: sentinel::TOOL }, ..mcp_http()? })
}

pub fn many_tools() -> Result<Target> {
    over_http(5000, Setup::default())
}

pub fn many_rules() -> Result<Target> {
    over_http(1, Setup { rules: 1000, ..Setup::default() })
}

fn with_path(rules: String) -> Result<Target> {
    let (upstream, upstream_address) = echo::start_http_with(2)?;
    let (gateway, address) =
        sentinel::serve(&format!("[servers.bench]\n{}\n{rules}", echo::http_config(upstream_address)))?;
    let workload = Workload::McpWithPath { tool: "bench__tool1" };
    Ok(Target { address, workload, gateway: Some(gateway), _backends: vec![upstream] })
}

fn rule(tool: &str, matcher: &str, decision: &str) -> String {
    format!("[[policy.rules]]\ntool = '{tool}'\n{matcher}\ndecision = '{decision}'\n")
}

pub fn path_without_matchers() -> Result<Target> {
    let blocks = String::from_iter((1..50).map(|number| rule(&format!("bench.other{number}_*"), "", "BLOCK")));
    with_path(blocks + &rule("bench.*", "", "ALLOW"))
}

/// Every rule covers the tool, so each matcher is tried on every call.
pub fn path_with_matchers() -> Result<Target> {
    let matcher = |number: usize| match number % 7 {
        0 => format!("hosts = ['*.site{number}.test', 'private']"),
        1 => format!("commands = ['program{number} *']"),
        2 => "sql = ['schema']".into(),
        3 => format!("principals = ['group:team{number}']"),
        _ => format!("paths = ['**/secret{number}*', '/srv/private{number}/**']"),
    };
    let blocks = String::from_iter((1..50).map(|number| rule("*", &matcher(number), "BLOCK")));
    with_path(blocks + &rule("bench.*", &format!("paths = ['{FOLDER}/**']"), "ALLOW"))
}

pub fn full_durability() -> Result<Target> {
    over_http(1, Setup { config: "[ledger]\ndurability = 'full'\n".into(), ..Setup::default() })
}

pub fn postgres() -> Result<Target> {
    let (server, url) = outside::postgres()?;
    let mut target = over_http(1, Setup { database: Some(url), ..Setup::default() })?;
    target._backends.push(server);
    Ok(target)
}

/// Starts a sandbox for each trivial script. This needs bubblewrap and Python.
pub fn sandbox() -> Result<Target> {
    let (gateway, address) = sentinel::serve("[builtins]\nsandbox = true\n")?;
    Ok(Target { address, workload: Workload::Script, gateway: Some(gateway), _backends: Vec::new() })
}
