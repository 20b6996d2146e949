//! The `sentinel` binary: the doors into the runtime. Doors only translate.

mod access;
mod cli;
mod config;
mod http;
mod logging;
mod mcp;
mod node;
mod reaper;
mod reload;
mod stdio;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let outcome = actix_web::rt::System::new()
        .block_on(async { if std::process::id() == 1 { reaper::run().await } else { cli.run().await } });
    outcome.unwrap_or_else(|error| {
        eprintln!("sentinel: {}", terminal::visible_lines(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
