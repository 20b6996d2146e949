//! The flags that every command takes.

use std::path::PathBuf;

use log::LevelFilter;

use crate::logging;

#[derive(clap::Args)]
pub struct Global {
    /// The config file [default: $SENTINEL_CONFIG, ./sentinel.toml (not for mcp, sandbox or pets),
    /// ~/.config/sentinel/sentinel.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A running Sentinel to use [default: $GATEWAY_GRAPHQL_URL, else the one on this machine's database]
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// Print JSON instead of tables
    #[arg(long, global = true)]
    pub json: bool,
    /// error, warn, info, debug or trace [default: $LOG_LEVEL]
    #[arg(long, global = true, value_name = "LEVEL", value_parser = logging::parse_level)]
    pub log_level: Option<LevelFilter>,
}
