//! A policy as people read it: its rules, why each does or does not match a call, and which never can.

use globset::Glob;

use super::condition::Condition;
use super::set::{Compiled, DEFAULT_KEY};
use super::{Policy, Rule, RuleSet, Subject};
use crate::redact::{REDACTED, TRUNCATION_MARKER};
use crate::types::decision::{Decision, Verdict};
use crate::types::tool::Kind;

pub struct RuleInfo {
    /// Counted from 1, among the operator's rules or among one server's own; 0 for the policy's default.
    pub number: usize,
    /// The built-in whose own rule it is.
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

    /// What a person calls it.
    pub fn label(&self) -> String {
        let id = self.verdict.rule.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
        match (self.number, &self.server) {
            (0, _) => "default".into(),
            (number, None) => format!("rule {number}{id}"),
            (number, Some(server)) => format!("{server}'s own rule {number}{id}"),
        }
    }
}

/// One rule, asked about one call.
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

/// Whether every name that `narrow` matches is matched by `wide`. It errs toward no.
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

    /// The number of each rule that can never decide, and why. With `tools`, the names of all that there are.
    pub fn unreachable_rules(&self, tools: Option<&[&str]>) -> Vec<(usize, String)> {
        let rules = &self.rules.rules;
        let covering: Option<std::collections::HashSet<_>> = tools.map(|tools| {
            tools.iter().flat_map(|tool| self.rules.covering(Kind::Tool, tool)).map(|rule| rule.number).collect()
        });
        let why_dead = |rule: &Compiled| {
            let shadow = |(kind, glob): &(Kind, Glob)| {
                let before = self
                    .rules
                    .covering(*kind, glob.glob())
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
        rules.iter().filter_map(|rule| Some((rule.number, why_dead(rule)?))).collect()
    }

    /// The rules in the order they are tried, up to the one that decides.
    pub(crate) fn explain(&self, subject: &Subject) -> Vec<RuleTrace> {
        let mut trials = Vec::new();
        for (set, server) in
            [(&self.rules, None)].into_iter().chain(subject.defaults.map(|own| (own, Some(subject.server))))
        {
            let covering: Vec<_> = set.covering(subject.kind, subject.name).map(|rule| rule.number).collect();
            for rule in &set.rules {
                let (decides, why) = match covering.contains(&rule.number).then(|| rule.applies(subject)) {
                    None => (false, format!("it does not cover {}", subject.name)),
                    Some(Ok(false)) => (false, "its condition is false".into()),
                    Some(Ok(true)) if rule.condition.is_some() => (true, "its condition is true".into()),
                    Some(Ok(true)) => (true, format!("it covers {}, with no condition", subject.name)),
                    Some(Err(problem)) => {
                        (true, format!("its condition cannot be evaluated, which blocks the call: {problem}"))
                    }
                };
                trials.push(RuleTrace { rule: RuleInfo::of(rule, server), decides, why });
                if decides {
                    return trials;
                }
            }
        }
        trials.push(RuleTrace {
            rule: RuleInfo::of_default(self.default),
            decides: true,
            why: "no rule matches".into(),
        });
        trials
    }

    /// Why a recorded call cannot be judged again: a rule would look at something that the record lacks.
    pub(crate) fn missing_input(&self, subject: &Subject, is_still_listed: bool) -> Option<String> {
        let members = subject.arguments?.members();
        let hidden: Vec<_> = members
            .iter()
            .filter(|(name, value)| {
                [name, value.get()].iter().any(|text| text.contains(REDACTED) || text.contains(TRUNCATION_MARKER))
            })
            .map(|(name, _)| name)
            .collect();
        if hidden.is_empty() && is_still_listed {
            return None;
        }
        for rule in self.candidates(subject) {
            let (condition, label) = (rule.condition.as_ref()?, || RuleInfo::of(rule, None).label());
            // The member "…" stands for the arguments that were left out.
            if let Some(name) = hidden
                .iter()
                .find(|name| condition.may_read_argument(name) || (**name == "…" && condition.reads("args")))
            {
                return Some(format!("{} reads the argument {name}, which is redacted or cut in the record", label()));
            }
            if condition.reads("annotations") && !is_still_listed {
                return Some(format!("{} reads annotations, and the tool is no longer listed", label()));
            }
            if rule.applies(subject) != Ok(false) {
                break;
            }
        }
        None
    }
}
