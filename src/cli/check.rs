//! `sentinel check`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use sentinel_actors::Server;
use sentinel_actors::internal::{Finding, SandboxPrograms, TestResult};
use serde_json::json;

use super::Global;
use super::hook_settings::HookStatus;
use super::output::print_json;
use super::probe::{Scratch, ServerProbe, TimeoutOption};
use crate::config::{self, Config, Search, Source, locate};
use crate::hook::Agent;
use crate::oidc::KeySet;
use crate::terminal;

pub async fn run(global: Global, timeout: TimeoutOption) -> Result<ExitCode> {
    let path = locate(global.config, Search::Everywhere);
    let mut config = Config::load(path.as_deref())?;
    let unresolved = std::mem::take(&mut config.unresolved);
    let can_see_all = config.setup.stdio_gateway.is_none();
    let needs_sandbox = config.setup.servers.iter().any(Server::is_sandbox);
    let issuer = config.settings.oidc.as_ref().map(|oidc| oidc.issuer.clone());
    let scratch = Scratch::of(config).await?;
    let probes = scratch.probe(&timeout).await;
    // A server that lists no tools may accept any name, and a logical server may be added later.
    let knows_all_tools =
        can_see_all && probes.iter().all(|probe| probe.tools.as_ref().is_ok_and(|tools| !tools.is_empty()));
    let (findings, tests) =
        (scratch.runtime.policy().lint(knows_all_tools), scratch.runtime.policy().test(Duration::ZERO).await);
    scratch.close().await;
    let (mut warnings, sandbox) = (located(path.as_deref(), findings)?, SandboxPrograms::find().await);
    warnings.extend(tests.iter().filter_map(TestResult::doubt));
    if let Some(issuer) = issuer.filter(|issuer| !issuer.is_empty())
        && let Err(why) = KeySet::fetch(&issuer).await
    {
        warnings.push(format!("no token can be checked, because the keys of {issuer} cannot be fetched: {why}"));
    }
    let is_reported =
        |problem: &&String| probes.iter().any(|probe| probe.tools.as_ref().is_err_and(|why| why.contains(*problem)));
    let failed_tests = tests.iter().filter_map(TestResult::problem).map(|problem| terminal::visible(&problem));
    let problems: Vec<_> =
        unresolved.iter().filter(|problem| !is_reported(problem)).cloned().chain(failed_tests).collect();
    let (hooks, has_hooks) = (Agent::ALL.map(HookStatus::of), path.as_deref().is_some_and(config::has_hooks_on));
    let is_ok = problems.is_empty()
        && (sandbox.is_ok() || !needs_sandbox)
        && probes.iter().all(|probe| probe.tools.is_ok() || probe.needs_login);
    if global.json {
        let server = |probe: &ServerProbe| json!({"name": probe.server, "tools": probe.tools.as_ref().ok().map(Vec::len), "error": probe.tools.as_ref().err(), "needsLogin": probe.needs_login});
        let servers: Vec<_> = probes.iter().map(server).collect();
        print_json(&sentinel_actors::json::raw(
            &json!({"ok": is_ok, "config": path, "problems": problems, "warnings": warnings, "servers": servers, "hooks": hooks, "sandbox": {"runtime": sandbox.as_ref().ok(), "error": sandbox.as_ref().err()}}),
        ));
    } else {
        terminal::print(&format!(
            "ok      config: {}",
            path.map_or_else(|| "none found, so the defaults apply".into(), |path| path.display().to_string())
        ));
        problems.iter().for_each(|problem| terminal::print(&format!("FAILED  {problem}")));
        probes.iter().for_each(|probe| terminal::print(&probe.line()));
        hooks.iter().filter(|hook| has_hooks || hook.is_in_use).for_each(|hook| terminal::print(&hook.line()));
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

/// Puts the file and line before each finding that is about something written there.
fn located(path: Option<&Path>, findings: Vec<Finding>) -> Result<Vec<String>> {
    let source = path.map_or_else(|| Ok(Source::empty()), Source::read)?;
    let places = source.places();
    let line = |Finding { place, message }| {
        // An imported server, or a rule from the environment, has no table of its own.
        let is_written = places.depth_of(&place) >= if place[0] == "policy" { 3 } else { 2 };
        if is_written { format!("{}: {message}", source.position(places.span_of(&place).start)) } else { message }
    };
    Ok(findings.into_iter().map(line).collect())
}
