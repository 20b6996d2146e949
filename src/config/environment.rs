//! Reading one environment variable.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

/// A blank variable counts as unset, as it does in compose files.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn parsed<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    variable(name).map(|value| value.trim().parse().map_err(|error| anyhow!("{name}: {error}"))).transpose()
}

pub fn list(name: &str) -> Vec<String> {
    variable(name)
        .iter()
        .flat_map(|value| value.split(','))
        .map(|item| item.trim().to_owned())
        .filter(|item| !item.is_empty())
        .collect()
}

pub fn seconds(name: &str) -> Result<Option<Duration>> {
    let span = |seconds: f64| {
        Duration::try_from_secs_f64(seconds.min(1e9)).ok().filter(|span| !span.is_zero() && !seconds.is_nan())
    };
    parsed(name)?
        .map(|seconds| span(seconds).with_context(|| format!("{name} must be a positive number of seconds")))
        .transpose()
}
