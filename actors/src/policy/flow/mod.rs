//! Flow rules: the labels that results carry, and whether a call's effect goes to a place that a stranger could choose.

mod prompt;
mod trusted;
mod values;
mod vouches;

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

pub(crate) use prompt::to_stored as stored_prompt;
use trusted::Trusted;
pub(crate) use values::TargetValues;
use vouches::ResultPath;

use super::{Finding, OneOrMany, Policy, RuleError, Subject};
use crate::protocol::json::RawValue;
use crate::types::time::HumanDuration;

const MAX_LABEL_BYTES: usize = 64;

/// `[flow]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FlowTable {
    trusted: OneOrMany,
    forget_after: Option<HumanDuration>,
}

pub(super) struct Flow {
    /// Whether any rule or `[[tools]]` entry has a use for contexts. If none does, no call reads or writes one.
    pub is_on: bool,
    trusted: Trusted,
    forget_after: Duration,
}

impl Default for Flow {
    fn default() -> Self {
        Self { is_on: false, trusted: Trusted::default(), forget_after: Duration::from_hours(8) }
    }
}

/// The part of a `[[tools]]` entry that flow rules use.
pub(super) struct ToolFlow {
    labels: Vec<Arc<str>>,
    vouches: Vec<ResultPath>,
    /// Each is the keys that lead to an argument.
    pub target_args: Option<Vec<Vec<String>>>,
}

impl ToolFlow {
    pub fn compile(
        labels: &OneOrMany,
        vouches: &OneOrMany,
        target_args: Option<Vec<Vec<String>>>,
    ) -> Result<Self, RuleError> {
        let label = |(at, text): (usize, &String)| match text.trim() {
            label if (1..=MAX_LABEL_BYTES).contains(&label.len()) => Ok(label.into()),
            _ => Err(RuleError::pattern("labels", at, text, "a label is a word of up to 64 bytes")),
        };
        let advice = "name a field of the result as in `id`, `[*].id`, `people[*].email` or `[*]`";
        let path = |(at, text): (usize, &String)| {
            ResultPath::parse(text).ok_or_else(|| RuleError::pattern("vouches", at, text, advice))
        };
        Ok(Self {
            labels: labels.0.iter().enumerate().map(label).collect::<Result<_, _>>()?,
            vouches: vouches.0.iter().enumerate().map(path).collect::<Result<_, _>>()?,
            target_args,
        })
    }

    pub fn is_used(&self) -> bool {
        !self.labels.is_empty() || !self.vouches.is_empty()
    }
}

/// What the result of one call adds to its principal's context.
pub(crate) struct ResultFlow {
    pub labels: Vec<Arc<str>>,
    vouches: Vec<ResultPath>,
    pub forget_after: Duration,
}

impl ResultFlow {
    pub fn vouched_in(&self, result: &RawValue) -> Vec<String> {
        vouches::values(result, &self.vouches)
    }
}

impl Policy {
    #[doc(hidden)]
    pub fn set_flow(&mut self, table: &FlowTable) -> Result<(), RuleError> {
        self.flow.trusted = Trusted::compile(&table.trusted.0)?;
        self.flow.forget_after = table.forget_after.map_or(self.flow.forget_after, |span| span.0);
        let problem = "it must be longer than zero".into();
        if self.flow.forget_after.is_zero() {
            Err(RuleError::Matcher { key: "forget_after", index: 0, problem })
        } else {
            Ok(())
        }
    }

    /// Returns `None` if the policy has no use for contexts.
    pub(crate) fn forget_after(&self) -> Option<Duration> {
        self.flow.is_on.then_some(self.flow.forget_after)
    }

    fn tool_flows<'a>(&'a self, subject: &'a Subject) -> impl Iterator<Item = &'a ToolFlow> {
        self.overrides.iter().filter(|entry| entry.names.covers(subject)).map(|entry| &entry.flow)
    }

    /// Every entry that covers the call counts. Returns `None` if none has labels or vouches.
    pub(crate) fn result_flow(&self, subject: &Subject) -> Option<ResultFlow> {
        let mut flow = ResultFlow { labels: Vec::new(), vouches: Vec::new(), forget_after: self.forget_after()? };
        for entry in self.tool_flows(subject) {
            flow.labels.extend(entry.labels.iter().cloned());
            flow.vouches.extend(entry.vouches.iter().cloned());
        }
        Some(flow).filter(|flow| !flow.labels.is_empty() || !flow.vouches.is_empty())
    }

    /// A misspelled label would make a rule never hold a call.
    pub(super) fn unknown_labels(&self) -> Vec<Finding> {
        let known = Vec::from_iter(self.overrides.iter().flat_map(|entry| &entry.flow.labels).map(|label| &**label));
        let mut findings = Vec::new();
        for (position, rule) in self.rules.rules.iter().enumerate() {
            for label in
                rule.condition.iter().flat_map(|it| &it.labels).filter(|label| !known.contains(&label.as_str()))
            {
                let message = format!("no [[tools]] entry gives the label {label:?}, so no context has it");
                findings.push(Finding::at(&["policy", "rules", &position.to_string(), "when"], message));
            }
        }
        findings
    }
}
