//! Logs go to stderr, one line each.

use std::io::Write;

use anyhow::{Result, bail};
use log::LevelFilter;
use sentinel_actors::Timestamp;

use crate::terminal;

/// Parses a log level. Python's level names are also accepted.
pub fn parse_level(name: &str) -> Result<LevelFilter> {
    Ok(match &*name.trim().to_lowercase() {
        "warning" => LevelFilter::Warn,
        "critical" => LevelFilter::Error,
        name => match name.parse() {
            Ok(level) => level,
            Err(_) => bail!("use error, warn, info, debug or trace"),
        },
    })
}

pub fn start(level: LevelFilter) {
    env_logger::Builder::new()
        // Libraries are limited to warnings, because at finer levels they log headers and bodies that contain secrets.
        .filter_level(level.min(LevelFilter::Warn))
        .filter_module("sentinel", level)
        .format(|out, record| {
            writeln!(out, "{} {:5} {}", Timestamp::now(), record.level(), terminal::visible(&record.args().to_string()))
        })
        .init();
}
