//! `sentinel policy test`.

use std::process::ExitCode;

use anyhow::Result;
use sentinel_actors::internal::TestResult;
use serde_json::json;

use super::Global;
use super::output::{counted, print_json};
use super::probe::{Scratch, TimeoutOption};
use crate::config::{Config, Search, locate};
use crate::terminal;

pub async fn run(global: Global, TimeoutOption { timeout }: TimeoutOption) -> Result<ExitCode> {
    let scratch = Scratch::of(Config::load(locate(global.config, Search::Everywhere).as_deref())?).await?;
    let results = scratch.runtime.policy().test(timeout).await;
    scratch.close().await;
    let failed = results.iter().filter(|result| result.failure.is_some()).count();
    if global.json {
        let test = |TestResult { place, name, failure, warning }: &TestResult| json!({"place": place, "name": name, "ok": failure.is_none(), "failure": failure, "warning": warning});
        print_json(&sentinel_actors::json::raw(
            &json!({"ok": failed == 0, "tests": Vec::from_iter(results.iter().map(test))}),
        ));
    } else if results.is_empty() {
        terminal::print("The policy has no tests. Add them under [[policy.tests]] in sentinel.toml.");
    } else {
        results.iter().for_each(|result| terminal::print(&terminal::visible(&line(result))));
        terminal::print(&format!(
            "{}: {} passed, {failed} failed.",
            counted(results.len(), "test"),
            results.len() - failed
        ));
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn line(result: &TestResult) -> String {
    match (result.problem(), result.doubt()) {
        (Some(problem), _) => format!("FAILED  {problem}"),
        (None, Some(warning)) => format!("warning {warning}"),
        (None, None) => format!("ok      {}: {}", result.place, result.name),
    }
}
