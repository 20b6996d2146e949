//! `sentinel-hook AGENT`, which does what `sentinel hook AGENT` does. A hook starts twice for each tool call, and this
//! program starts sooner because it has no server or database in it. Nothing here may refer to those.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use log::LevelFilter;
use sentinel_actors::json::{Object, Raw};

use super::Global;
use super::hook_answer::{BLOCKING_EXIT_CODE, Connection, answer_event, deny_on_panic};
use super::served::{Served, named_url, trusting};
use crate::config::{Search, find_announced, locate, variable};
use crate::hook::{Agent, sentinel_beside};
use crate::logging;

/// Answers one event of a coding agent, as `sentinel hook AGENT` does, but starts sooner.
#[derive(Parser)]
#[command(name = "sentinel-hook", version)]
struct Cli {
    /// The agent whose event is on standard input
    agent: Agent,
    #[command(flatten)]
    global: Global,
}

pub fn main() -> ExitCode {
    deny_on_panic();
    let Cli { agent, global } = Cli::parse();
    logging::start(global.log_level.unwrap_or(LevelFilter::Error));
    // This comes before the event is read, so that it is still there if `sentinel` takes over.
    let served = connect(&global);
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let exit_code = runtime.block_on(answer_event(agent, async { served }));
            // Dropping it would wait for a name lookup that has timed out.
            runtime.shutdown_background();
            exit_code
        }
        Err(error) => {
            eprintln!("sentinel: the hook cannot start, so the call is denied: {error}");
            BLOCKING_EXIT_CODE.into()
        }
    }
}

fn connect(global: &Global) -> Result<Served> {
    let announced = || trusting(find_announced(locate(global.config.clone(), Search::SkipWorkingFolder).as_deref()));
    let url = match named_url(global) {
        Some(url) => url,
        None => announced()?.map_or_else(become_sentinel, |running| Ok(running.url))?,
    };
    Served::new(&url, variable("SENTINEL_KEY").map(Into::into).as_ref())
}

/// With no `serve` running, `sentinel hook` replaces this process and opens the database. This returns only an error.
fn become_sentinel<T>() -> Result<T> {
    let program = sentinel_beside(&std::env::current_exe()?);
    let error = Command::new(&program).arg("hook").args(std::env::args_os().skip(1)).exec();
    Err(error).with_context(|| format!("no `serve` is running, and {} cannot be started", program.display()))
}

impl Connection for Served {
    async fn ask(&self, query: &str, variables: Object<'_>) -> Result<Raw> {
        Self::ask(self, query, variables).await
    }

    fn is_at(&self, url: &str) -> bool {
        Self::is_at(self, url)
    }
}
