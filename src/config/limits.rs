//! `[[limits]]`, and the bounds on poll tasks.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use sentinel_actors::Limit;
use sentinel_actors::internal::PollSettings;
use toml::Spanned;

use super::file::{LimitTable, Per, PollsTable};
use super::source::Source;
use super::variable;

pub fn limits(source: &Source, tables: &[Spanned<LimitTable>]) -> Result<Vec<Limit>> {
    let limit = |written: &Spanned<LimitTable>| {
        let LimitTable { tool, per, rate, concurrent } = written.get_ref();
        if rate.is_none() && concurrent.is_none() {
            return Err(source.error_at(written.span(), "a limit needs `rate`, `concurrent` or both"));
        }
        let globs = tool.as_ref().map_or_else(|| vec!["*".into()], |tool| tool.0.clone());
        let mut limit = Limit::on(globs).map_err(|problem| source.error_at(written.span(), problem))?;
        if let Some(rate) = rate {
            let expected =
                || source.error_at(rate.span(), "expected a rate such as \"60/min\", \"5/s\" or \"100/10m\"");
            let (calls, window) = parse_rate(rate.get_ref()).ok_or_else(expected)?;
            limit = limit.rate(calls.get(), window);
        }
        let limit = concurrent.iter().fold(limit, |limit, max| limit.concurrent(max.get()));
        Ok(if *per == Per::All { limit.shared() } else { limit })
    };
    tables.iter().map(limit).collect()
}

fn parse_rate(text: &str) -> Option<(NonZeroU32, Duration)> {
    let (calls, window) = text.split_once('/')?;
    let window =
        humantime::parse_duration(window).or_else(|_| humantime::parse_duration(&format!("1{}", window.trim())));
    Some((calls.trim().parse().ok()?, window.ok().filter(|window| !window.is_zero())?))
}

pub fn poll_settings(table: &PollsTable) -> PollSettings {
    // Parses as mcp-sentinel does: only the leading integer counts, and the default applies unless it is positive.
    let positive = |name| {
        let digits: String =
            variable(name)?.trim().trim_start_matches('+').chars().take_while(char::is_ascii_digit).collect();
        digits.parse::<u64>().ok().filter(|number| *number > 0)
    };
    let defaults = PollSettings::default();
    PollSettings {
        max_live: table.max_live.unwrap_or(defaults.max_live),
        max_logged: positive("SENTINEL_MAX_POLL_LOG").unwrap_or(defaults.max_logged),
        keep_for: positive("SENTINEL_TASK_TTL_MS").map_or(defaults.keep_for, Duration::from_millis),
    }
}
