//! Applying the rules to one call.
//!
//! A call can mean more than one thing: its server may ignore an argument, or drop the end of a URI. Each meaning is
//! evaluated by itself, and the strictest verdict stands.

use std::borrow::Cow;
use std::sync::Arc;

use cel::Value;

use super::analysis::Reads;
use super::arguments::{self, MAX_VALUES, Undeclared};
use super::condition::Scope;
use super::matchers::Miss;
use super::rule::DEFAULT_BLOCK_REASON;
use super::scope::CallTargets;
use super::set::{Compiled, DEFAULT_KEY};
use super::targets::{FileSystem, MAX_TARGETS, Target, TargetArgument, TargetKind, Targets, Tool, Wanted};
use super::{Policy, Rule, Subject, uri};
use crate::redact::{self, Secrets};
use crate::types::arguments::Arguments;
use crate::types::decision::{Decision, Verdict};
use crate::types::tool::Kind;

const MAX_SHOWN_TARGET_BYTES: usize = 300;
const AMBIGUOUS_APPROVERS: &str = "Two rules hold the call, and they name different approvers. Split it, or leave out the \
                                   arguments that the tool does not declare";

/// A call made ready for the rules: which of them cover it, and the arguments that they read.
#[derive(Default)]
pub(crate) struct Inspection {
    /// The first is for the call's own name.
    pub(super) readings: Vec<Reading>,
    /// `None` if the rules read more than [`MAX_VALUES`] values.
    pub(super) arguments: Option<Value>,
    /// An undeclared argument that a rule reads, and the arguments as they are without any such.
    declared_only: Option<(String, Option<Value>)>,
    pub(super) targets: Vec<Target>,
    /// Why the call is blocked whatever the rules say.
    pub objection: Option<String>,
    /// If the call is really several, each of them. They are judged in its place.
    pub parts: Vec<Inspection>,
}

/// One name that the call may have, with the rules that cover it in the order they are tried.
pub(super) struct Reading {
    /// `None` for the call's own name.
    pub name: Option<String>,
    pub rules: Vec<Arc<Compiled>>,
}

/// One way in which a server may take the arguments.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub arguments: Option<&'a Value>,
    pub targets: &'a [Target],
    is_declared_only: bool,
}

impl<'a> View<'a> {
    pub fn targets(self) -> impl Iterator<Item = (usize, &'a Target)> + Clone {
        self.targets.iter().enumerate().filter(move |(_, target)| target.is_declared || !self.is_declared_only)
    }
}

/// A verdict, and how it was reached.
pub(super) struct Evaluation<'a> {
    pub verdict: Arc<Verdict>,
    pub reading: &'a Reading,
    pub view: View<'a>,
    pub decided_by: DecidedBy<'a>,
    /// The positions of the targets that decided.
    pub deciding: Vec<usize>,
    /// A target that kept a rule from allowing the call, because it cannot be understood.
    unclear: Option<usize>,
}

pub(super) enum DecidedBy<'a> {
    /// The text says why the rule could not be evaluated.
    Rule(&'a Arc<Compiled>, Option<String>),
    Default,
    SelfProtection,
}

impl Inspection {
    /// Whether the context can have kept the call from being allowed.
    pub fn rests_on_context(&self, verdict: &Verdict) -> bool {
        self.readings.iter().any(|Reading { rules, .. }| {
            let deciding =
                rules.iter().position(|rule| rule.verdict.rule_key == verdict.rule_key).unwrap_or(rules.len());
            let is_cause = |(at, rule): (usize, &Arc<Compiled>)| {
                at == deciding || (at < deciding && rule.verdict.decision == Decision::Allow)
            };
            rules.iter().enumerate().filter(|(_, rule)| rule.reads("context")).any(is_cause)
        })
    }

    pub(super) fn as_sent(&self) -> View<'_> {
        View { arguments: self.arguments.as_ref(), targets: &self.targets, is_declared_only: false }
    }
}

impl Policy {
    /// `schema` is the JSON Schema of the arguments, or null if there is none. With `finds_all`, also the targets that no
    /// rule asks about are found.
    pub(crate) fn inspect(
        &self,
        subject: &Subject,
        arguments: &Arguments,
        schema: &serde_json::Value,
        finds_all: bool,
    ) -> Inspection {
        let readings = self.readings(subject);
        let reads = reads_of(&readings);
        let parse = |undeclared| arguments::parse(arguments.raw(), schema, &reads, undeclared);
        let parsed = parse(Undeclared::Keep);

        let mut wanted = [false; 4];
        let rules = readings.iter().flat_map(|reading| &reading.rules);
        rules.flat_map(|rule| rule.matchers.kinds()).for_each(|kind| wanted[kind as usize] = true);
        let is_matched = wanted.contains(&true);
        for kind in [TargetKind::Path, TargetKind::Command] {
            wanted[kind as usize] |= self.protects(subject);
        }
        let mut targets = self.targets(subject, arguments, schema, wanted, is_matched);
        if finds_all && !targets.is_over_limit {
            let all = self.targets(subject, arguments, schema, [true; 4], true);
            targets = if all.is_over_limit { targets } else { all };
        }

        let undeclared = targets.all.iter().find(|target| !target.is_declared).map(|target| target.argument.clone());
        let declared_only = parsed.undeclared.or(undeclared).map(|name| (name, parse(Undeclared::Drop).value));
        drop(reads);
        let objection = self.objection(arguments, parsed.lookalike, &targets);
        Inspection {
            readings,
            arguments: parsed.value,
            declared_only,
            targets: targets.all,
            objection,
            parts: Vec::new(),
        }
    }

    fn protects(&self, subject: &Subject) -> bool {
        self.protects_self && subject.files.is_some_and(|files| files.is_local)
    }

    /// Unless `is_matched`, only self-protection asks, and it trusts a schema that has no room for a path.
    pub(super) fn targets(
        &self,
        subject: &Subject,
        arguments: &Arguments,
        schema: &serde_json::Value,
        wanted: Wanted,
        is_matched: bool,
    ) -> Targets {
        if !wanted.contains(&true) {
            return Targets::default();
        }
        let (unknown, tool) =
            (FileSystem::default(), Tool::new(subject.name, schema, subject.definition, &self.overrides));
        let files = subject.files.unwrap_or(&unknown);
        match subject.kind {
            Kind::Resource => Targets::of_resource(subject.sent_uri.unwrap_or(subject.name), files, wanted),
            _ if subject.has_no_targets && !is_matched && !tool.has_overrides() => Targets::default(),
            _ => Targets::of_arguments(arguments.raw(), &tool, files, wanted),
        }
    }

    /// Every target of a call, whatever the rules ask about. `None` if there are too many to read.
    pub(crate) fn all_targets(
        &self,
        subject: &Subject,
        arguments: &Arguments,
        schema: &serde_json::Value,
    ) -> Option<CallTargets> {
        let targets = self.targets(subject, arguments, schema, [true; 4], true);
        (!targets.is_over_limit).then_some(CallTargets(targets.all))
    }

    pub(crate) fn target_arguments(&self, subject: &Subject, schema: &serde_json::Value) -> Vec<TargetArgument> {
        Tool::new(subject.name, schema, subject.definition, &self.overrides).target_arguments()
    }

    fn objection(
        &self,
        arguments: &Arguments,
        lookalike: Option<(String, String)>,
        targets: &Targets,
    ) -> Option<String> {
        // Some servers ignore the case of keys, and would use a value that the rules did not see.
        if let Some((given, expected)) = lookalike {
            return Some(format!(
                "The argument {given} differs only in case from the tool's {expected}; spell it that way"
            ));
        }
        if targets.is_over_limit {
            return Some(format!(
                "The call has too many paths, URLs, commands or statements to check; the limit is {MAX_TARGETS}. Send fewer at a time"
            ));
        }
        let marker = self.has_masks().then(|| redact::marker_in(arguments.raw()))??;
        Some(format!(
            "The arguments contain {marker}, which Sentinel put in a result to hide a value. Sending it back could overwrite \
             the real value, so leave that part out of the call"
        ))
    }

    fn readings(&self, subject: &Subject) -> Vec<Reading> {
        let reading = |name: &str, rules| Reading { name: Some(name.to_owned()), rules };
        let own = self.covering(subject, |set| set.positions(subject.kind, subject.name));
        let mut readings = vec![Reading { name: None, rules: own }];
        readings.extend(
            subject.alias.map(|alias| reading(alias, self.covering(subject, |set| set.positions(subject.kind, alias)))),
        );
        let Some(uri::Readings { bare, literal, lenient }) = subject.sent_uri.map(uri::readings) else {
            return readings;
        };
        for name in [&bare, &literal].into_iter().filter(|name| *name != subject.name) {
            // A rule that spells out a query is about URIs with that query, so it need not match them without it.
            let rules = self.covering(subject, |set| {
                let spelled = set.positions_where(subject.kind, subject.name, |rule| rule.spells_query_of(&bare));
                [set.positions(subject.kind, name), spelled].concat()
            });
            readings.push(reading(name, rules));
        }
        for name in lenient.iter().filter(|name| *name != subject.name && **name != bare) {
            let rules = self.covering(subject, |set| {
                let strict = set.positions_where(subject.kind, name, |rule| rule.verdict.decision != Decision::Allow);
                [set.positions(subject.kind, subject.name), strict].concat()
            });
            readings.push(reading(name, rules));
        }
        readings
    }

    pub(crate) fn decide(&self, subject: &Subject, inspection: &Inspection) -> Arc<Verdict> {
        let evaluation = self.evaluate(subject, inspection);
        evaluation.map_or_else(|| Arc::new(Verdict::block("The call was not inspected")), |it| it.verdict)
    }

    pub(super) fn evaluate<'a>(&self, subject: &Subject, inspection: &'a Inspection) -> Option<Evaluation<'a>> {
        if !inspection.parts.is_empty() {
            return inspection
                .parts
                .iter()
                .filter_map(|part| self.evaluate(subject, part))
                .reduce(Evaluation::or_stricter);
        }
        let strictest = |view: View<'a>| {
            let each = inspection.readings.iter().map(|reading| self.for_all_targets(subject, reading, view));
            each.reduce(Evaluation::or_stricter)
        };
        let mut evaluation = strictest(inspection.as_sent())?;
        if let Some((name, declared)) = &inspection.declared_only
            && let view = (View { arguments: declared.as_ref(), is_declared_only: true, ..evaluation.view })
            && let Some(other) = strictest(view)
        {
            evaluation = match other.is_stricter_than(&evaluation) {
                true => other.beside(&evaluation).without_argument(name),
                false => evaluation.beside(&other),
            };
        }
        if evaluation.verdict.decision != Decision::Block
            && !inspection.targets.is_empty()
            && self.protects(subject)
            && let Some((verdict, target)) = self.own_files.check(subject.name, &inspection.targets)
        {
            let (decided_by, deciding) = (DecidedBy::SelfProtection, vec![target]);
            // It must not let more people approve than the rule would.
            let Verdict { approvers, quorum, .. } = &*evaluation.verdict;
            let verdict = match verdict.decision {
                Decision::Block => verdict,
                _ => Arc::new(Verdict { approvers: approvers.clone(), quorum: *quorum, ..(*verdict).clone() }),
            };
            evaluation = Evaluation { verdict, decided_by, deciding, unclear: None, ..evaluation };
        }
        Some(evaluation.naming_its_target())
    }

    /// A hold matches on any one target. The call's other targets must not escape a later rule's approvers that way.
    fn for_all_targets<'a>(&self, subject: &Subject, reading: &'a Reading, view: View<'a>) -> Evaluation<'a> {
        let mut evaluation = self.first_match(subject, reading, view);
        let DecidedBy::Rule(first, None) = evaluation.decided_by else { return evaluation };
        if first.verdict.decision != Decision::ApprovalRequired
            || view.targets.len() < 2
            || first.matchers.kinds().count() != 1
        {
            return evaluation;
        }
        let others = view.targets().filter(|one| first.matchers.test(subject, std::iter::once(*one)).is_err());
        let later = reading.rules.iter().skip_while(|rule| !Arc::ptr_eq(rule, first)).skip(1);
        for rule in later.filter(|rule| rule.verdict.restricts_approval() && rule.matchers.reads_targets()) {
            if let Ok(deciding) = rule.matchers.test(subject, others.clone())
                && rule.condition_holds(&mut Scope::new(subject, view.arguments)) != Ok(false)
            {
                let (verdict, decided_by) = (rule.verdict.clone(), DecidedBy::Rule(rule, None));
                evaluation =
                    evaluation.or_stricter(Evaluation { verdict, reading, view, decided_by, deciding, unclear: None });
            }
        }
        evaluation
    }

    fn first_match<'a>(&self, subject: &Subject, reading: &'a Reading, view: View<'a>) -> Evaluation<'a> {
        let subject = Subject { name: reading.name.as_deref().unwrap_or(subject.name), ..*subject };
        let (mut scope, mut unclear) = (Scope::new(&subject, view.arguments), None);
        for rule in &reading.rules {
            let deciding = match rule.matchers.test(&subject, view.targets()) {
                Ok(deciding) => deciding,
                Err(Miss::Target(position)) if view.targets[position].problem.is_some() => {
                    unclear = Some(position);
                    continue;
                }
                Err(_) => continue,
            };
            let (verdict, problem) = match rule.condition_holds(&mut scope) {
                Ok(false) => continue,
                Ok(true) => (rule.verdict.clone(), None),
                Err(mut problem) => {
                    if view.arguments.is_none() && rule.reads("args") {
                        problem = format!("the arguments that conditions read hold more than {MAX_VALUES} values");
                    }
                    (Arc::new(rule.cannot_evaluate(&problem)), Some(problem))
                }
            };
            return Evaluation {
                verdict,
                reading,
                view,
                decided_by: DecidedBy::Rule(rule, problem),
                deciding,
                unclear,
            };
        }
        let verdict = Arc::new(self.fallback(&subject, !reading.rules.is_empty()));
        Evaluation { verdict, reading, view, decided_by: DecidedBy::Default, deciding: Vec::new(), unclear }
    }

    fn fallback(&self, Subject { kind, name, .. }: &Subject, is_covered: bool) -> Verdict {
        let name = Secrets::default().excerpt(name, 200);
        let reason = match self.default {
            Decision::Block if is_covered => format!(
                "Unknown {kind} use: no rule for {name} has a condition that this call meets. `sentinel policy explain` shows each"
            ),
            Decision::Block => format!(
                "Unknown {kind}: no rule covers {name}. To permit it, add one under [[policy.rules]] in sentinel.toml"
            ),
            _ => "No rule matches, so the policy's default applies".into(),
        };
        Verdict {
            rule_key: Some(DEFAULT_KEY.into()),
            grantable: self.grantable_default(),
            ..Rule::new(self.default).reason(reason).verdict
        }
    }
}

impl Evaluation<'_> {
    /// Says in a verdict that stops a call which target it is about, and why if that cannot be understood.
    fn naming_its_target(self) -> Self {
        let targets = self.deciding.iter().chain(&self.unclear).map(|position| &self.view.targets[*position]);
        let Some(first) = targets.clone().next().filter(|_| self.verdict.decision != Decision::Allow) else {
            return self;
        };
        let (secrets, mut verdict) = (Secrets::default(), (*self.verdict).clone());
        let place = |target: &Target| format!("{} in {}", target.kind().noun(), secrets.scrub(&target.argument));
        if verdict.reason == DEFAULT_BLOCK_REASON {
            let rule = verdict.rule.as_ref().map(|id| format!(" (rule {id})")).unwrap_or_default();
            verdict.reason = format!("{DEFAULT_BLOCK_REASON}{rule}, because of the {}", place(first));
        }
        if let Some((target, problem)) = targets.clone().find_map(|target| Some((target, target.problem?))) {
            let reason = verdict.reason.trim_end_matches('.');
            verdict.reason = format!("{reason}. The {} cannot be understood: {problem}", place(target));
        }
        verdict.target = Some(format!("{}: {}", place(first), secrets.excerpt(&first.text, MAX_SHOWN_TARGET_BYTES)));
        Self { verdict: Arc::new(verdict), ..self }
    }

    fn or_stricter(self, other: Self) -> Self {
        if other.is_stricter_than(&self) { other.beside(&self) } else { self.beside(&other) }
    }

    fn without_argument(self, name: &str) -> Self {
        let reason = format!(
            "The tool does not declare the argument {} and may ignore it, so the call is judged without it. {}",
            Secrets::default().excerpt(name, 64),
            self.verdict.reason
        );
        Self { verdict: Arc::new(Verdict { reason, ..(*self.verdict).clone() }), ..self }
    }

    /// If another rule holds another meaning of the call, no grant for this rule covers it. If the two ask for different
    /// approvers, it is not known whose approval counts.
    fn beside(self, other: &Self) -> Self {
        let (own, other) = (&*self.verdict, &*other.verdict);
        if [own.decision, other.decision] != [Decision::ApprovalRequired; 2] || own.rule_key == other.rule_key {
            return self;
        }
        let verdict = match other.approvers.is_empty() || other.approvers == own.approvers {
            true => Verdict { grantable: None, ..own.clone() },
            false => Verdict { rule_key: own.rule_key.clone(), ..Verdict::block(AMBIGUOUS_APPROVERS) },
        };
        Self { verdict: Arc::new(verdict), ..self }
    }

    fn is_stricter_than(&self, other: &Self) -> bool {
        let rank = |Self { verdict, .. }: &Self| match verdict.decision {
            Decision::Allow => (0, None, false),
            Decision::ApprovalRequired => (1, verdict.quorum, !verdict.approvers.is_empty()),
            Decision::Block => (2, None, false),
        };
        rank(self) > rank(other)
    }
}

/// All that any of these rules reads of the arguments.
fn reads_of(readings: &[Reading]) -> Cow<'_, Reads> {
    let conditions = readings.iter().flat_map(|reading| &reading.rules).filter_map(|rule| rule.condition.as_ref());
    let mut reads = conditions.filter(|condition| condition.reads("args")).map(|condition| &condition.arguments);
    let mut all = reads.next().map_or_else(Cow::default, Cow::Borrowed);
    reads.for_each(|other| all.to_mut().merge(other));
    all
}
