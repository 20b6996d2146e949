//! The runtime's front ends. They only translate between their protocols and the runtime.
//!
//! This library is only the shared code of the programs `sentinel` and `sentinel-hook`. The Rust API is `sentinel-actors`.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod allocator;
mod cli;
mod config;
mod config_history;
mod hook;
mod http;
mod logging;
mod mcp;
mod node;
mod oidc;
mod reaper;
mod reload;
mod stdio;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use sentinel_actors::internal::{ENTER_JAIL, enter_jail, telemetry};

#[doc(hidden)]
pub use {allocator::Allocator, cli::hook_program::main as hook_main};

#[doc(hidden)]
pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|command| command == ENTER_JAIL) {
        let Err(error) = enter_jail(std::env::args_os().skip(2));
        eprintln!("it cannot be run in its jail: {error}; list what its program needs in `confine.read`");
        return ExitCode::FAILURE;
    }
    allocator::configure();
    allocator::cache_on_this_thread();
    sentinel_actors::internal::disable_sqlite_mutexes();
    let cli = match cli::Cli::try_parse() {
        Ok(cli) => cli,
        // These two commands replace programs that exit with 1 on a bad flag, so they do the same.
        Err(error)
            if error.use_stderr()
                && std::env::args().nth(1).is_some_and(|command| command == "mcp" || command == "pets") =>
        {
            eprintln!("{}", error.to_string().lines().next().unwrap_or_default());
            return ExitCode::FAILURE;
        }
        Err(error) => error.exit(),
    };
    let outcome = actix_web::rt::System::new().block_on(async {
        let outcome = if std::process::id() == 1 { reaper::run().await } else { cli.run().await };
        telemetry::flush().await;
        outcome
    });
    outcome.unwrap_or_else(|error| {
        logging::fatal(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}
