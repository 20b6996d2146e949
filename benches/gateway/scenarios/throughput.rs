//! The scenarios that are put under the same load and compared.

use anyhow::{Context, Result, ensure};

use super::Target;
use crate::sentinel::{self, Setup};
use crate::workload::{FOLDER, Workload};
use crate::{echo, issuer, outside};

const VIA_SENTINEL: Workload = Workload::Mcp { tool: sentinel::MCP_TOOL };
const VIA_PEER: Workload = Workload::McpAtRoot { tool: sentinel::MCP_TOOL };
const WITHOUT_SENTINEL: Workload = Workload::Mcp { tool: "echo" };

/// Runs without a gateway, to measure the cost of the load generator and the upstream alone.
pub fn direct() -> Result<Target> {
    let (upstream, address) = echo::start_http()?;
    Ok(Target::new(address, WITHOUT_SENTINEL, None, vec![upstream]))
}

pub fn nginx() -> Result<Target> {
    let (upstream, upstream_address) = echo::start_http()?;
    let (gateway, address) = outside::nginx(upstream_address)?;
    Ok(Target::new(address, WITHOUT_SENTINEL, Some(gateway), vec![upstream]))
}

pub fn peer_http() -> Result<Target> {
    let (upstream, upstream_address) = echo::start_http()?;
    let (gateway, address) = outside::peer(&format!("transport = 'http'\n{}", echo::http_config(upstream_address)))?;
    Ok(Target::new(address, VIA_PEER, Some(gateway), vec![upstream]))
}

pub fn peer_stdio() -> Result<Target> {
    let (gateway, address) = outside::peer(&format!("transport = 'stdio'\n{}", echo::stdio_config()?))?;
    Ok(Target::new(address, VIA_PEER, Some(gateway), Vec::new()))
}

pub fn over_http(tools: usize, setup: Setup) -> Result<Target> {
    let (upstream, upstream_address) = echo::start_http_with(tools)?;
    let (gateway, address) = setup.start(&echo::http_config(upstream_address))?;
    Ok(Target::new(address, VIA_SENTINEL, Some(gateway), vec![upstream]))
}

pub fn mcp_http() -> Result<Target> {
    over_http(1, Setup::default())
}

pub fn mcp_stdio() -> Result<Target> {
    let (gateway, address) = sentinel::start(&echo::stdio_config()?)?;
    Ok(Target::new(address, VIA_SENTINEL, Some(gateway), Vec::new()))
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
    Ok(Target::new(address, workload, Some(gateway), vec![upstream]))
}

fn rule(tool: &str, matcher: &str, decision: &str) -> String {
    format!("[[policy.rules]]\ntool = '{tool}'\n{matcher}\ndecision = '{decision}'\n")
}

pub fn path_without_matchers() -> Result<Target> {
    let blocks = String::from_iter((1..50).map(|number| rule(&format!("bench.other{number}_*"), "", "BLOCK")));
    with_path(blocks + &rule("bench.*", "", "ALLOW"))
}

/// Every rule covers the tool, so each matcher is tried on every call. The last gives `decision`.
fn rules_with_matchers(decision: &str) -> String {
    let matcher = |number: usize| match number % 7 {
        0 => format!("hosts = ['*.site{number}.test', 'private']"),
        1 => format!("commands = ['program{number} *']"),
        2 => "sql = ['schema']".into(),
        3 => format!("principals = ['group:team{number}']"),
        _ => format!("paths = ['**/secret{number}*', '/srv/private{number}/**']"),
    };
    let blocks = String::from_iter((1..50).map(|number| rule("*", &matcher(number), "BLOCK")));
    blocks + &rule("bench.*", &format!("paths = ['{FOLDER}/**']"), decision)
}

pub fn path_with_matchers() -> Result<Target> {
    with_path(rules_with_matchers("ALLOW"))
}

pub fn with_token() -> Result<Target> {
    let (config, token) = issuer::start()?;
    Ok(Target {
        headers: format!("authorization: Bearer {token}\r\n"),
        ..over_http(1, Setup { config, ..Setup::default() })?
    })
}

/// Every result labels the caller, and every call meets a rule that reads the labels.
fn flow_rules() -> String {
    let labels = "[[tools]]\ntool = 'bench.*'\nlabels = ['untrusted']\n".to_owned();
    labels + &rule("bench.*", r#"when = '"secret" in context.labels && !context.vouched'"#, "BLOCK")
}

pub fn with_labels() -> Result<Target> {
    over_http(1, Setup { config: flow_rules(), ..Setup::default() })
}

/// Matchers and flow rules, where the last rule wants an approval and a grant stands in for it.
pub fn all_features() -> Result<Target> {
    let (key, rules) = (sentinel::key("caller"), flow_rules() + &rules_with_matchers("APPROVAL_REQUIRED"));
    let target = with_path(sentinel::key_config("caller", "agent") + &rules)?;
    let command = || sentinel::command(target.gateway.as_ref().context("Sentinel is not running")?);
    let held = command()?
        .env("SENTINEL_KEY", &key)
        .args(["call", "bench.tool1", "message=first", &format!("path={FOLDER}/src/config/file.rs")])
        .output()?
        .stdout;
    let id = str::from_utf8(&held)?.split_whitespace().nth(1).context("the first call was not held")?;
    ensure!(
        command()?.args(["approvals", "approve", id, "--for", "1h"]).output()?.status.success(),
        "no grant was given"
    );
    Ok(Target { headers: format!("authorization: Bearer {key}\r\n"), ..target })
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

/// CPU and memory are reported for the first replica only, which serves half of the calls.
pub fn two_replicas() -> Result<Target> {
    let ((server, url), (upstream, upstream_address)) = (outside::postgres()?, echo::start_http()?);
    let start =
        || Setup { database: Some(url.clone()), ..Setup::default() }.start(&echo::http_config(upstream_address));
    let ((first, address), (second, replica)) = (start()?, start()?);
    Ok(Target {
        replica: Some(replica),
        ..Target::new(address, VIA_SENTINEL, Some(first), vec![second, upstream, server])
    })
}

/// Starts a sandbox for each trivial script. This needs bubblewrap and Python.
pub fn sandbox() -> Result<Target> {
    let (gateway, address) = sentinel::serve("[builtins]\nsandbox = true\n")?;
    Ok(Target::new(address, Workload::Script, Some(gateway), Vec::new()))
}
