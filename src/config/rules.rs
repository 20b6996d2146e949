//! `[policy]`.

use anyhow::{Context, Result};
use sentinel_actors::{Policy, Rule};

use super::file::{PolicyTable, RuleTable};
use super::source::Source;

/// Builds the policy from the file's rules, followed by those of `POLICY_PREFIX_RULES`.
pub fn policy(source: &Source, table: &PolicyTable, prefix_rules: Vec<Rule>) -> Result<Policy> {
    let mut policy = Policy::new(table.default.0);
    for written in &table.rules {
        let RuleTable { when, risk, .. } = written.get_ref();
        policy = policy.with(rule(written.get_ref())).map_err(|error| {
            let problem = error.to_string();
            let culprit = [
                ("the condition", when.as_ref().map(|when| when.span())),
                ("the risk", risk.as_ref().map(|risk| risk.span())),
            ];
            let span = culprit.into_iter().find_map(|(subject, span)| span.filter(|_| problem.starts_with(subject)));
            source.error_at(span.unwrap_or(written.span()), problem)
        })?;
    }
    prefix_rules.into_iter().try_fold(policy, Policy::with).context("POLICY_PREFIX_RULES")
}

fn rule(table: &RuleTable) -> Rule {
    let rule = Rule::new(table.decision.0);
    let rule = table.tool.0.iter().fold(rule, Rule::tool);
    let rule = table.resource.0.iter().fold(rule, Rule::resource);
    let rule = table.prompt.0.iter().fold(rule, Rule::prompt);
    let rule = table.when.iter().fold(rule, |rule, when| rule.when(when.get_ref()));
    let rule = table.risk.iter().fold(rule, |rule, risk| rule.risk(*risk.get_ref()));
    let rule = table.id.iter().fold(rule, Rule::id);
    let rule = table.reason.iter().fold(rule, Rule::reason);
    let rule = table.controls.0.iter().fold(rule, Rule::control);
    table.incidents.0.iter().fold(rule, Rule::incident)
}
