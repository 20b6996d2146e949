//! `sentinel check`.

use std::process::ExitCode;

use anyhow::Result;
use sentinel_actors::Server;
use sentinel_actors::internal::{SandboxPrograms, UNLISTED_BUILTIN_TOOLS};
use serde_json::json;

use super::Global;
use super::output::print_json;
use super::probe::{ServerProbe, TimeoutOption, probe_servers};
use crate::config::{Config, Search, locate};
use crate::terminal;

pub async fn run(global: Global, timeout: TimeoutOption) -> Result<ExitCode> {
    let path = locate(global.config, Search::Everywhere);
    let Config { mut setup, unresolved, .. } = Config::load(path.as_deref())?;
    let policy = std::mem::take(&mut setup.policy);
    let can_see_all = setup.stdio_gateway.is_none();
    let needs_sandbox = setup.servers.iter().any(Server::is_sandbox);
    let (probes, sandbox) = (probe_servers(setup, &timeout).await?, SandboxPrograms::find().await);
    // Tool names are checked only if all are known. A server that lists no tools may accept any name, and a logical
    // server may be added later.
    let tools: Option<Vec<_>> =
        probes.iter().map(|probe| probe.tools.as_ref().ok().filter(|tools| can_see_all && !tools.is_empty())).collect();
    let names: Option<Vec<_>> =
        tools.map(|tools| tools.into_iter().flatten().map(|tool| &*tool.name).chain(UNLISTED_BUILTIN_TOOLS).collect());
    let rules = policy.describe();
    let warning = |(number, why): (usize, String)| format!("{} can never match: {why}", rules[number - 1].label());
    let warnings: Vec<_> = policy.unreachable_rules(names.as_deref()).into_iter().map(warning).collect();
    let is_reported =
        |problem: &&String| probes.iter().any(|probe| probe.tools.as_ref().is_err_and(|why| why.contains(*problem)));
    let problems: Vec<_> = unresolved.iter().filter(|problem| !is_reported(problem)).collect();
    let is_ok =
        problems.is_empty() && (sandbox.is_ok() || !needs_sandbox) && probes.iter().all(|probe| probe.tools.is_ok());
    if global.json {
        let server = |probe: &ServerProbe| json!({"name": probe.server, "tools": probe.tools.as_ref().ok().map(Vec::len), "error": probe.tools.as_ref().err()});
        let servers: Vec<_> = probes.iter().map(server).collect();
        print_json(&sentinel_actors::json::raw(
            &json!({"ok": is_ok, "config": path, "problems": problems, "warnings": warnings, "servers": servers, "sandbox": {"runtime": sandbox.as_ref().ok(), "error": sandbox.as_ref().err()}}),
        ));
    } else {
        terminal::print(&format!(
            "ok      config: {}",
            path.map_or_else(|| "none found, so the defaults apply".into(), |path| path.display().to_string())
        ));
        problems.iter().for_each(|problem| terminal::print(&format!("FAILED  {problem}")));
        probes.iter().for_each(|probe| terminal::print(&probe.line()));
        warnings.iter().for_each(|warning| terminal::print(&format!("warning {}", terminal::visible(warning))));
        terminal::print(&match sandbox {
            Ok(SandboxPrograms { bubblewrap, python }) => {
                format!("ok      scripts: a trial ran under {}, seccomp and {}", bubblewrap.display(), python.display())
            }
            Err(why) => format!("{}scripts: {why}", if needs_sandbox { "FAILED  " } else { "off     " }),
        });
    }
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
