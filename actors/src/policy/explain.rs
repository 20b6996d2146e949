//! A policy as people read it: its rules, why each does or does not match a call, and which never can.

use std::collections::HashSet;
use std::sync::Arc;

use globset::Glob;

use super::condition::{Condition, Scope};
use super::evaluate::{DecidedBy, Evaluation, Inspection, View};
use super::matchers::{GROUP_PREFIX, Miss, Written};
use super::set::{Compiled, DEFAULT_KEY};
use super::targets::{Target, TargetKind};
use super::{Policy, Rule, RuleSet, Subject};
use crate::redact::{REDACTED, TRUNCATION_MARKER};
use crate::types::arguments::Arguments;
use crate::types::decision::{Decision, Verdict};
use crate::types::principal::OIDC_PREFIX;
use crate::types::tool::Kind;

pub struct RuleInfo {
    /// Counted from 1, among the operator's rules or among one server's own; 0 for the default and for self-protection.
    pub number: usize,
    /// The built-in server that the rule belongs to, if it is not the operator's.
    pub server: Option<String>,
    pub globs: Vec<(Kind, String)>,
    pub when: Option<String>,
    pub matchers: Written,
    pub verdict: Verdict,
}

impl RuleInfo {
    pub(super) fn of(rule: &Compiled, server: Option<&str>) -> Self {
        let globs = rule.globs.iter().map(|(kind, glob)| (*kind, glob.glob().into())).collect();
        let when = rule.condition.as_ref().map(|condition| condition.source.clone());
        Self {
            number: rule.number,
            server: server.map(Into::into),
            globs,
            when,
            matchers: rule.matchers.written.clone(),
            verdict: (*rule.verdict).clone(),
        }
    }

    fn of_default(decision: Decision) -> Self {
        let verdict =
            Verdict { rule_key: Some(DEFAULT_KEY.into()), ..Rule::new(decision).reason("No rule matches").verdict };
        Self::unnumbered(verdict)
    }

    fn unnumbered(verdict: Verdict) -> Self {
        Self { number: 0, server: None, globs: Vec::new(), when: None, matchers: Written::default(), verdict }
    }

    /// What its hits are counted under, and what a call's record names it by.
    pub fn key(&self) -> &str {
        self.verdict.rule_key.as_deref().unwrap_or_default()
    }

    /// The name by which messages refer to the rule.
    pub fn label(&self) -> String {
        let id = self.verdict.rule.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
        match (self.number, &self.server) {
            (0, _) => self.verdict.rule.clone().unwrap_or_else(|| "default".into()),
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

/// One of a call's targets.
pub struct TargetInfo {
    pub kind: TargetKind,
    pub argument: String,
    pub text: String,
    pub read_as: Vec<String>,
    pub problem: Option<&'static str>,
    pub is_indirect: bool,
    pub decides: bool,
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

/// Whether `earlier` applies whenever `later` does, given that both cover a call.
fn applies_first(earlier: &Compiled, later: &Compiled) -> bool {
    let source = |rule: &Compiled| rule.condition.as_ref().map(|condition| condition.source.clone());
    // A matcher that allows needs every target to match, so a later one that blocks can still match.
    let is_as_wide = earlier.verdict.decision != Decision::Allow || later.verdict.decision == Decision::Allow;
    (earlier.condition.is_none() || source(earlier) == source(later))
        && (earlier.matchers.is_empty() || (is_as_wide && earlier.matchers.written == later.matchers.written))
}

fn shown(target: &Target) -> String {
    format!("the {} `{:.200}`", target.kind().noun(), target.text)
}

fn why_not(rule: &Compiled, subject: &Subject, view: View, targets: &[Target]) -> String {
    match rule.matchers.test(subject, view.targets()) {
        Ok(_) => "its condition is false".into(),
        Err(Miss::Principal) => format!("it is not for the caller {}", subject.principal),
        Err(Miss::Kind(kind)) => format!("the call has no {} that matches its `{}`", kind.noun(), kind.matcher_key()),
        Err(Miss::Target(position)) => match &targets[position] {
            target @ Target { problem: Some(problem), .. } => {
                format!("{} cannot be understood: {problem}", shown(target))
            }
            target => format!("{} is not allowed by its `{}`", shown(target), target.kind().matcher_key()),
        },
    }
}

fn why(rule: &Compiled, name: &str, deciding: Option<&Target>) -> String {
    match deciding {
        Some(_) if rule.verdict.decision == Decision::Allow => {
            format!("every {} matches", Vec::from_iter(rule.matchers.kinds().map(TargetKind::noun)).join(" and "))
        }
        Some(target @ Target { problem: Some(problem), .. }) => {
            format!("{} counts as a match, because it cannot be understood: {problem}", shown(target))
        }
        Some(target) => format!("{} matches", shown(target)),
        None if rule.condition.is_some() => "its condition is true".into(),
        None if !rule.matchers.is_empty() => "it is for this caller".into(),
        None => format!("it covers {name}, with no condition"),
    }
}

impl Policy {
    /// The operator's rules, and last the default.
    pub(crate) fn describe(&self) -> Vec<RuleInfo> {
        self.rules.describe(None).chain([RuleInfo::of_default(self.default)]).collect()
    }

    /// The number of each rule that can never decide, and why. `tools` names every tool, if they are known.
    pub(crate) fn unreachable_rules(&self, tools: Option<&[&str]>) -> Vec<(usize, String)> {
        let rules = &self.rules.rules;
        let covering: Option<HashSet<_>> = tools.map(|tools| {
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
                let mut before = before.filter(|other| other.number < rule.number && applies_first(other, rule));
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

    /// The rules that a call of one of these tools can get as far as, each as its server if it is a built-in's, and its number.
    pub(crate) fn reached<'a>(&self, tools: impl Iterator<Item = Subject<'a>>) -> HashSet<(Option<String>, usize)> {
        let mut reached = HashSet::new();
        for tool in tools {
            let rules = self.covering(&tool, |set| set.positions(tool.kind, tool.name));
            let is_operators =
                |rule: &Arc<Compiled>| self.rules.rules.get(rule.number - 1).is_some_and(|own| Arc::ptr_eq(own, rule));
            reached.extend(rules.iter().map(|rule| ((!is_operators(rule)).then(|| tool.server.into()), rule.number)));
        }
        reached
    }

    /// The rules in the order they are tried, up to the one that decides, and the call's targets.
    pub(crate) fn explain(&self, subject: &Subject, inspection: &Inspection) -> (Vec<RuleTrace>, Vec<TargetInfo>) {
        let Some(evaluation) = self.evaluate(subject, inspection) else { return Default::default() };
        let info = |(position, target): (usize, &Target)| TargetInfo {
            kind: target.kind(),
            argument: target.argument.clone(),
            text: target.text.clone(),
            read_as: target.read_as(),
            problem: target.problem,
            is_indirect: target.is_indirect,
            decides: evaluation.deciding.contains(&position),
        };
        (
            self.traces(subject, &evaluation, evaluation.view.targets),
            evaluation.view.targets.iter().enumerate().map(info).collect(),
        )
    }

    fn traces(&self, subject: &Subject, evaluation: &Evaluation, targets: &[Target]) -> Vec<RuleTrace> {
        let Evaluation { verdict, reading, view, decided_by, deciding, .. } = evaluation;
        let (name, deciding) =
            (reading.name.as_deref().unwrap_or(subject.name), deciding.first().map(|at| &targets[*at]));
        if let (DecidedBy::SelfProtection, Some(target)) = (decided_by, deciding) {
            let why = format!("{} is Sentinel's own, so no rule can allow it", shown(target));
            return vec![RuleTrace { rule: RuleInfo::unnumbered((**verdict).clone()), decides: true, why }];
        }
        let own = subject.defaults.into_iter().flat_map(|set| &set.rules).map(|rule| (rule, Some(subject.server)));
        let (mut covering, mut traces) = (reading.rules.iter().peekable(), Vec::new());
        for (rule, server) in self.rules.rules.iter().map(|rule| (rule, None)).chain(own) {
            let covers = covering.next_if(|next| Arc::ptr_eq(next, rule)).is_some();
            let (decides, why) = match decided_by {
                DecidedBy::Rule(decider, Some(problem)) if Arc::ptr_eq(decider, rule) => {
                    (true, format!("its condition cannot be evaluated, which blocks the call: {problem}"))
                }
                DecidedBy::Rule(decider, None) if Arc::ptr_eq(decider, rule) => (true, why(rule, name, deciding)),
                _ if covers => (false, why_not(rule, subject, *view, targets)),
                _ => (false, format!("it does not cover {name}")),
            };
            traces.push(RuleTrace { rule: RuleInfo::of(rule, server), decides, why });
            if decides {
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
        let has_unknown_groups = subject.principal.starts_with(OIDC_PREFIX);
        if hidden.is_empty() && is_listed && !has_unknown_groups && subject.context.is_some() {
            return None;
        }
        let mut scope = Scope::new(subject, self.arguments.as_ref());
        for rule in &self.readings.first()?.rules {
            let label = || RuleInfo::of(rule, None).label();
            let names_group = rule.matchers.written.principals.iter().flatten().any(|it| it.contains(GROUP_PREFIX));
            if has_unknown_groups && (names_group || rule.reads("groups")) {
                return Some(format!(
                    "{} reads the caller's groups, which were in a token and are not recorded",
                    label()
                ));
            }
            if !rule.matchers.covers_caller(subject) {
                continue;
            }
            let is_matched = |target: &&Target| rule.matchers.kinds().any(|kind| kind == target.kind());
            let hidden_target = self.targets.iter().filter(is_matched).find(|target| is_hidden(&target.text));
            let left_out = Some("…").filter(|name| hidden.contains(name) && rule.matchers.reads_targets());
            if let Some(name) = hidden_target.map(|target| &*target.argument).or(left_out) {
                return Some(format!("{} reads the argument {name}, which is redacted or cut in the record", label()));
            }
            if rule.matchers.test(subject, self.as_sent().targets()).is_err() {
                continue;
            }
            let condition = rule.condition.as_ref()?;
            // The member "…" stands for the arguments that were left out.
            let is_read =
                |name: &str| condition.arguments.includes_argument(name) || (name == "…" && rule.reads("args"));
            if let Some(name) = hidden.iter().find(|name| is_read(name)) {
                return Some(format!("{} reads the argument {name}, which is redacted or cut in the record", label()));
            }
            if rule.reads("context") && subject.context.is_none() {
                return Some(format!(
                    "{} reads the context, and the call was made while the policy kept none",
                    label()
                ));
            }
            if rule.reads("annotations") && !is_listed {
                return Some(format!("{} reads annotations, and the tool is no longer listed", label()));
            }
            if rule.condition_holds(&mut scope) != Ok(false) {
                break;
            }
        }
        None
    }
}
