//! `[policy]`.

use std::ops::Range;

use anyhow::{Context, Result};
use sentinel_actors::internal::PolicyTable;
use sentinel_actors::{Policy, Rule};
use toml::de::DeTable;

use super::source::Source;

/// Builds the policy from the file's rules, followed by those of `POLICY_PREFIX_RULES`.
pub fn policy(source: &Source, table: &PolicyTable, prefix_rules: Vec<Rule>) -> Result<Policy> {
    let mut policy = Policy::new(table.default.0);
    for (position, rule) in table.rules.iter().enumerate() {
        policy
            .push(rule.to_rule())
            .map_err(|error| source.error_at(span_of(source, position, error.key()).unwrap_or_default(), error))?;
    }
    prefix_rules.into_iter().try_fold(policy, Policy::with).context("POLICY_PREFIX_RULES")
}

/// Where a rule, or one of its values, is written.
fn span_of(source: &Source, position: usize, key: Option<&str>) -> Option<Range<usize>> {
    let file = DeTable::parse(&source.text).ok()?;
    let rule = file.get_ref().get("policy")?.get_ref().get("rules")?.get_ref().get(position)?;
    Some(key.and_then(|key| rule.get_ref().get(key)).unwrap_or(rule).span())
}
