//! A policy as people read it: its rules, why each does or does not match a call, and which never can.

use std::sync::Arc;

use globset::Glob;

use super::condition::{Condition, Scope};
use super::evaluate::{Evaluation, Inspection};
use super::set::{Compiled, DEFAULT_KEY};
use super::{Policy, Rule, RuleSet, Subject};
use crate::redact::{REDACTED, TRUNCATION_MARKER};
use crate::types::arguments::Arguments;
use crate::types::decision::{Decision, Verdict};
use crate::types::tool::Kind;

pub struct RuleInfo {
    /// Counted from 1, among the operator's rules or among one server's own; 0 for the policy's default.
    pub number: usize,
    /// The built-in server that the rule belongs to, if it is not the operator's.
    pub server: Option<String>,
    pub globs: Vec<(Kind, String)>,
    pub when: Option<String>,
    pub verdict: Verdict,
}

impl RuleInfo {
    fn of(rule: &Compiled, server: Option<&str>) -> Self {
        let globs = rule.globs.iter().map(|(kind, glob)| (*kind, glob.glob().into())).collect();
        let when = rule.condition.as_ref().map(|condition| condition.source.clone());
        Self { number: rule.number, server: server.map(Into::into), globs, when, verdict: (*rule.verdict).clone() }
    }

    fn of_default(decision: Decision) -> Self {
        let verdict =
            Verdict { rule_key: Some(DEFAULT_KEY.into()), ..Rule::new(decision).reason("No rule matches").verdict };
        Self { number: 0, server: None, globs: Vec::new(), when: None, verdict }
    }

    pub(crate) fn key(&self) -> &str {
        self.verdict.rule_key.as_deref().unwrap_or_default()
    }

    /// The name by which messages refer to the rule.
    pub fn label(&self) -> String {
        let id = self.verdict.rule.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
        match (self.number, &self.server) {
            (0, _) => "default".into(),
            (number, None) => format!("rule {number}{id}"),
            (number, Some(server)) => format!("{server}'s own rule {number}{id}"),
        }
    }
}

/// What one rule made of one call.
pub struct RuleTrace {
    pub rule: RuleInfo,
    pub decides: bool,
    pub why: String,
}

impl RuleSet {
    pub fn describe(&self, server: Option<&str>) -> impl Iterator<Item = RuleInfo> {
        self.rules.iter().map(move |rule| RuleInfo::of(rule, server))
    }
}

/// Whether every name that `narrow` matches is matched by `wide`. When in doubt it says no.
fn includes(wide: &Glob, narrow: &Glob) -> bool {
    let has_only_stars = |glob: &Glob| !glob.glob().contains(['?', '[', '{', '\\', '/']);
    wide == narrow
        || wide.glob() == "*"
        || (has_only_stars(wide) && has_only_stars(narrow) && wide.compile_matcher().is_match(narrow.glob()))
}

fn source(rule: &Compiled) -> Option<&str> {
    rule.condition.as_ref().map(|condition| &*condition.source)
}

#[doc(hidden)]
impl Policy {
    /// The operator's rules, and last the default.
    pub fn describe(&self) -> Vec<RuleInfo> {
        self.rules.describe(None).chain([RuleInfo::of_default(self.default)]).collect()
    }

    /// The number of each rule that can never decide, and why. `tools` names every tool, if they are known.
    pub fn unreachable_rules(&self, tools: Option<&[&str]>) -> Vec<(usize, String)> {
        let rules = &self.rules.rules;
        let covering: Option<std::collections::HashSet<_>> = tools.map(|tools| {
            tools.iter().flat_map(|tool| self.rules.positions(Kind::Tool, tool)).map(|position| position + 1).collect()
        });
        let why_unreachable = |rule: &Compiled| {
            let shadow = |(kind, glob): &(Kind, Glob)| {
                let before = self
                    .rules
                    .positions(*kind, glob.glob())
                    .into_iter()
                    .map(|position| &rules[position])
                    .chain(rules.iter().filter(|other| other.globs.iter().any(|(_, same)| same == glob)));
                let mut before = before.filter(|other| {
                    other.number < rule.number && (other.condition.is_none() || source(other) == source(rule))
                });
                before.find(|other| other.globs.iter().any(|(covered, wide)| covered == kind && includes(wide, glob)))
            };
            if let Some(shadows) = rule.globs.iter().map(shadow).collect::<Option<Vec<_>>>() {
                return Some(format!(
                    "{} comes first, and decides whatever this one covers",
                    RuleInfo::of(shadows.first()?, None).label()
                ));
            }
            if rule.condition.as_ref().is_some_and(Condition::is_always_false) {
                return Some("its condition is always false".into());
            }
            let is_idle =
                rule.globs.iter().all(|(kind, _)| *kind == Kind::Tool) && !covering.as_ref()?.contains(&rule.number);
            is_idle.then(|| "no server has a tool that it covers; rules name tools as SERVER.tool".into())
        };
        rules.iter().filter_map(|rule| Some((rule.number, why_unreachable(rule)?))).collect()
    }

    /// The rules in the order they are tried, up to the one that decides.
    pub(crate) fn explain(&self, subject: &Subject, inspection: &Inspection) -> Vec<RuleTrace> {
        let Some(Evaluation { reading, decided_by, .. }) = self.evaluate(subject, inspection) else {
            return Vec::new();
        };
        let name = reading.name.as_deref().unwrap_or(subject.name);
        let own = subject.defaults.into_iter().flat_map(|set| &set.rules).map(|rule| (rule, Some(subject.server)));
        let (mut covering, mut traces) = (reading.rules.iter().peekable(), Vec::new());
        for (rule, server) in self.rules.rules.iter().map(|rule| (rule, None)).chain(own) {
            let covers = covering.next_if(|next| Arc::ptr_eq(next, rule)).is_some();
            let decision = decided_by.as_ref().filter(|(deciding, _)| Arc::ptr_eq(deciding, rule));
            let why = match decision {
                None if !covers => format!("it does not cover {name}"),
                None => "its condition is false".into(),
                Some((_, Some(problem))) => {
                    format!("its condition cannot be evaluated, which blocks the call: {problem}")
                }
                Some(_) if rule.condition.is_some() => "its condition is true".into(),
                Some(_) => format!("it covers {name}, with no condition"),
            };
            traces.push(RuleTrace { rule: RuleInfo::of(rule, server), decides: decision.is_some(), why });
            if decision.is_some() {
                return traces;
            }
        }
        traces.push(RuleTrace {
            rule: RuleInfo::of_default(self.default),
            decides: true,
            why: "no rule matches".into(),
        });
        traces
    }
}

impl Inspection {
    /// Why a recorded call cannot be judged again: a rule would read something that the record lacks.
    pub(crate) fn missing_input(&self, subject: &Subject, recorded: &Arguments, is_listed: bool) -> Option<String> {
        let members = recorded.members();
        let is_hidden = |text: &str| text.contains(REDACTED) || text.contains(TRUNCATION_MARKER);
        let hidden = members.iter().filter(|(name, value)| is_hidden(name) || is_hidden(value.get()));
        let hidden: Vec<_> = hidden.map(|(name, _)| name).collect();
        if hidden.is_empty() && is_listed {
            return None;
        }
        let mut scope = Scope::new(subject, self.arguments.as_ref());
        for rule in &self.readings.first()?.rules {
            let (condition, label) = (rule.condition.as_ref()?, || RuleInfo::of(rule, None).label());
            // The member "…" stands for the arguments that were left out.
            let is_read =
                |name: &str| condition.arguments.includes_argument(name) || (name == "…" && rule.reads("args"));
            if let Some(name) = hidden.iter().find(|name| is_read(name)) {
                return Some(format!("{} reads the argument {name}, which is redacted or cut in the record", label()));
            }
            if rule.reads("annotations") && !is_listed {
                return Some(format!("{} reads annotations, and the tool is no longer listed", label()));
            }
            if rule.applies(&mut scope) != Ok(false) {
                break;
            }
        }
        None
    }
}
