//! Logs go to stderr, one line each.

use std::io::Write;

use anyhow::{Result, bail};
use log::{Level, LevelFilter, Record};
use sentinel_actors::Timestamp;
use sentinel_actors::internal::telemetry::{self, Span};
use sentinel_actors::json::{self, Object};

use crate::config::variable;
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

#[derive(Clone, Copy)]
enum Format {
    Text,
    Json,
}

impl Format {
    /// Other programs give this variable other values, and an environment that has one must keep working.
    fn chosen() -> Self {
        if variable("LOG_FORMAT").is_some_and(|name| name.trim().eq_ignore_ascii_case("json")) {
            Self::Json
        } else {
            Self::Text
        }
    }

    fn line(self, record: &Record) -> String {
        let (time, message) = (Timestamp::now().to_string(), record.args().to_string());
        let message = terminal::visible(&message);
        match self {
            Self::Text => format!("{time} {:5} {message}", record.level()),
            Self::Json => {
                let mut line = Object::new()
                    .with("time", &time)
                    .with("level", record.level().as_str())
                    .with("target", record.target())
                    .with("message", &message);
                telemetry::current_call().inspect(|call| line.set("call", &call.to_string()));
                if let Some((trace, span)) = Span::current().ids() {
                    line = line.with("trace_id", &trace).with("span_id", &span);
                }
                json::text(&line)
            }
        }
    }
}

/// Says why the program ends, whatever the level is.
pub fn fatal(message: &str) {
    match Format::chosen() {
        Format::Text => eprintln!("sentinel: {}", terminal::visible_lines(message)),
        Format::Json => {
            let mut record = Record::builder();
            eprintln!(
                "{}",
                Format::Json
                    .line(&record.level(Level::Error).target("sentinel").args(format_args!("{message}")).build())
            );
        }
    }
}

pub fn start(level: LevelFilter) {
    let format = Format::chosen();
    env_logger::Builder::new()
        // Libraries are limited to warnings, because at finer levels they log headers and bodies that contain secrets.
        .filter_level(level.min(LevelFilter::Warn))
        .filter_module("sentinel", level)
        .format(move |out, record| writeln!(out, "{}", format.line(record)))
        .init();
}
