//! Settings from environment variables, most of which are inherited from Senteniel.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use sentinel_actors::internal::AnyCase;
use sentinel_actors::internal::{OneOrMany, Setup, StdioGateway};
use sentinel_actors::net::Endpoint;
use sentinel_actors::{Rule, Server, json};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::builtins::Files;
use super::environment::{list, parsed, seconds, variable};
use super::source::explain;

fn from_json<T: DeserializeOwned + Default>(name: &str) -> Result<T> {
    let Some(text) = variable(name) else { return Ok(T::default()) };
    json::check(text.as_bytes()).with_context(|| format!("{name} is not valid JSON"))?;
    serde_json::from_str(&text).map_err(|error| {
        let message = error.to_string();
        let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
        anyhow!("{name}, at line {} column {}: {}", error.line(), error.column(), explain(problem))
    })
}

pub fn auth_is_off() -> Result<bool> {
    match variable("SENTINEL_AUTH").map(|value| value.trim().to_lowercase()).as_deref() {
        None | Some("keys") => Ok(false),
        Some("none") => Ok(true),
        Some(_) => bail!("SENTINEL_AUTH must be `keys`, which is the default, or `none`"),
    }
}

/// Adds the servers selected by `TOOL_BACKEND` and `[builtins] files` to those of the config file.
pub fn add_backend(setup: &mut Setup, files: Files, has_no_servers: bool) -> Result<()> {
    let backend = variable("TOOL_BACKEND").map(|backend| backend.trim().to_lowercase());
    let url = ["MCP_BASE_URL", "MCP_URL"].into_iter().find_map(|name| Some((name, variable(name)?)));
    let mut wants_files = backend.is_none() && has_no_servers;
    match (backend.as_deref(), url) {
        (None | Some("mcp_http" | "mcp" | "http"), Some((name, url))) => {
            Endpoint::new(url.trim(), []).map_err(|problem| anyhow!("{name}: {problem}"))?;
            setup.servers.push(as_default_server(Server::http("sandbox", url.trim()).prefix("fs").implied()));
            wants_files = false;
        }
        (None, None) => {}
        (Some("mcp_http" | "mcp" | "http"), None) => wants_files = true,
        (Some("mock" | "fake" | "eval"), _) => setup.servers.extend(Server::mocks()),
        (Some("mcp_stdio" | "stdio" | "mcp_gateway" | "gateway"), _) => {
            setup.stdio_gateway = Some(with_runner(stdio_gateway()?)?)
        }
        (Some(other), _) => bail!("TOOL_BACKEND: unknown backend `{other}`; use mcp_http, mcp_stdio or mock"),
    }
    match files {
        Files::On(server) => setup.servers.push(server),
        Files::ByDefault(server) if wants_files => setup.servers.push(server),
        Files::ByDefault(_) | Files::Off => {}
    }
    Ok(())
}

fn as_default_server(server: Server) -> Server {
    let server = variable("MCP_DEFAULT_NAME").iter().fold(server, |server, name| server.renamed(name.trim()));
    variable("MCP_DEFAULT_PREFIX").iter().fold(server, |server, prefix| server.prefix(prefix.trim()))
}

fn is_installed(program: &str) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    if program.contains('/') {
        Path::new(program).is_file()
    } else {
        std::env::split_paths(&folders).any(|folder| folder.join(program).is_file())
    }
}

/// Adds the tool runner. Without `MCP_TOOL_RUNNER_URL`, it is used only if the gateway's program is not installed here.
fn with_runner(gateway: StdioGateway) -> Result<StdioGateway> {
    let default_url = || {
        gateway.command.first().is_some_and(|program| !is_installed(program)).then(|| "http://tool-runner:8100".into())
    };
    let Some(url) = variable("MCP_TOOL_RUNNER_URL").map(|url| url.trim().to_owned()).or_else(default_url) else {
        return Ok(gateway);
    };
    Endpoint::new(&url, []).map_err(|problem| anyhow!("MCP_TOOL_RUNNER_URL: {problem}"))?;
    let timeout = gateway.timeout.into_iter().chain(seconds("MCP_TOOL_RUNNER_TIMEOUT")?).min();
    Ok(StdioGateway { runner: Some((url, variable("MCP_TOOL_RUNNER_TOKEN"))), timeout, ..gateway })
}

pub fn stdio_gateway() -> Result<StdioGateway> {
    let or = |name, default: &str| variable(name).map_or_else(|| default.to_owned(), |value| value.trim().to_owned());
    let command = shlex::split(&or("MCP_STDIO_CMD", "docker mcp gateway run")).filter(|words| !words.is_empty());
    let markers: BTreeMap<String, OneOrMany> = from_json("MCP_STDIO_SERVER_TOOL_MARKERS")?;
    let usable = |markers: OneOrMany| markers.0.into_iter().filter(|marker| !marker.trim().is_empty()).collect();
    let gateway = StdioGateway {
        runner: None,
        private_variables: Vec::new(),
        command: command.context("MCP_STDIO_CMD has an unclosed quote, or no command")?,
        default_server: or("MCP_STDIO_SERVER_NAME", "gateway"),
        placeholder_url: or("MCP_STDIO_PLACEHOLDER_URL", "http://docker-mcp-gateway:7001"),
        auto_sync: !["0", "false", "no", "off"].contains(&&*or("MCP_STDIO_AUTO_SYNC", "true").to_lowercase()),
        markers: markers.into_iter().map(|(server, markers)| (server, usable(markers))).collect(),
        prefix_overrides: from_json("MCP_STDIO_SERVER_PREFIX_OVERRIDES")?,
        strip_prefixes: list("MCP_STDIO_STRIP_PREFIXES")
            .iter()
            .map(|prefix| prefix.trim_end_matches('.').to_owned())
            .collect(),
        timeout: seconds("MCP_STDIO_TIMEOUT")?,
        max_pages: parsed::<std::num::NonZeroUsize>("MCP_STDIO_LIST_MAX_PAGES")?.map_or(100, Into::into),
    };
    gateway.check().map(|()| gateway).map_err(|problem| anyhow!("MCP_STDIO_CMD: {problem}"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PrefixRule {
    prefix: Option<String>,
    #[serde(default)]
    decision: AnyCase,
    risk: Option<f64>,
    reason: Option<String>,
}

/// Parses `POLICY_PREFIX_RULES` into rules, longest prefix first.
pub fn prefix_rules(gateway: Option<&StdioGateway>) -> Result<Vec<Rule>> {
    const NAME: &str = "POLICY_PREFIX_RULES";
    let mut rules: Vec<(String, PrefixRule)> = if variable(NAME).is_some_and(|text| text.trim_start().starts_with('['))
    {
        let with_prefix = |(index, mut rule): (usize, PrefixRule)| {
            Ok((rule.prefix.take().with_context(|| format!("{NAME}: rule {} has no \"prefix\"", index + 1))?, rule))
        };
        from_json::<Vec<PrefixRule>>(NAME)?.into_iter().enumerate().map(with_prefix).collect::<Result<_>>()?
    } else {
        from_json::<BTreeMap<String, PrefixRule>>(NAME)?.into_iter().collect()
    };
    // Policy sees each tool under one name only, so a rule for a stripped prefix is rewritten to match that name.
    for (gateway, (prefix, _)) in gateway.into_iter().cycle().zip(&mut rules) {
        if let Some((_, rest)) =
            prefix.split_once('.').filter(|(first, _)| gateway.strip_prefixes.iter().any(|stripped| stripped == first))
        {
            let own = gateway.prefix_of(&gateway.default_server);
            if !gateway
                .prefix_overrides
                .values()
                .any(|other| prefix.starts_with(&format!("{}.", other.trim_end_matches('.'))))
            {
                *prefix = own + rest;
            }
        }
    }
    rules.sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.len()));
    let rule = |(prefix, PrefixRule { decision, risk, reason, .. }): (String, PrefixRule)| {
        Rule::new(decision.0)
            .prefix(&prefix)
            .risk(risk.unwrap_or(0.5))
            .reason(reason.unwrap_or_else(|| "Policy prefix match".into()))
    };
    Ok(rules.into_iter().map(rule).collect())
}
