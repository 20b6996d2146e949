//! `[policy]`, `[[tools]]`, `[flow]` and `[[masks]]`.

use anyhow::{Context, Result};
use sentinel_actors::internal::{RuleError, escape_glob};
use sentinel_actors::{Policy, Rule};

use super::expand;
use super::file::File;
use super::source::Source;

/// Builds the policy from the file's rules, followed by those of `POLICY_PREFIX_RULES`.
pub fn policy(source: &Source, file: &File, prefix_rules: Vec<Rule>) -> Result<Policy> {
    let (table, places) = (&file.policy, source.places());
    let mut policy = Policy::new(table.default.0).protect_self(table.protect_self != Some(false));
    let located = |list: &[&str], position: usize, error: RuleError| {
        let keys = list.iter().map(ToString::to_string).chain([position.to_string()]).chain(error.place());
        source.error_at(places.span_of(&Vec::from_iter(keys)), error)
    };
    for (position, rule) in table.rules.iter().enumerate() {
        let mut rule = rule.clone();
        let anchored =
            rule.paths.iter_mut().flat_map(|patterns| &mut patterns.0).enumerate().try_for_each(|(index, pattern)| {
                let problem = |problem| RuleError::Matcher { key: "paths", index, problem };
                anchor(source, pattern).map(|anchored| *pattern = anchored).map_err(|error| problem(error.to_string()))
            });
        anchored
            .and_then(|()| policy.push(rule.to_rule()))
            .map_err(|error| located(&["policy", "rules"], position, error))?;
    }
    for (position, tool) in file.tools.iter().enumerate() {
        policy.push_override(tool).map_err(|error| located(&["tools"], position, error))?;
    }
    policy.set_flow(&file.flow).map_err(|error| {
        source.error_at(places.span_of(&Vec::from_iter(["flow".into()].into_iter().chain(error.place()))), error)
    })?;
    for (position, mask) in file.masks.iter().enumerate() {
        policy.push_mask(mask).map_err(|error| located(&["masks"], position, error))?;
    }
    for (position, test) in table.tests.iter().enumerate() {
        let span = places.span_of(&["policy".into(), "tests".into(), position.to_string()]);
        policy.push_test(test, source.position(span.start)).map_err(|problem| source.error_at(span, problem))?;
    }
    prefix_rules.into_iter().try_fold(policy, Policy::with).context("POLICY_PREFIX_RULES")
}

/// Expands the variables in a pattern of `paths`, and makes one that starts with `./` or `../` start at the file's folder.
fn anchor(source: &Source, pattern: &str) -> Result<String> {
    let (mark, pattern) = pattern.trim().strip_prefix('!').map_or(("", pattern.trim()), |rest| ("!", rest.trim()));
    let expanded = expand::expand(pattern, |name| std::env::var(name).ok().map(|value| escape_glob(&value)))?;
    Ok(match expanded.split('/').next() {
        Some("." | "..") => format!("{mark}{}/{expanded}", escape_glob(&source.resolve(".")?.to_string_lossy())),
        _ => format!("{mark}{expanded}"),
    })
}
