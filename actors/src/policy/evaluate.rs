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
use super::set::{Compiled, DEFAULT_KEY};
use super::{Policy, Rule, Subject, uri};
use crate::redact::Secrets;
use crate::types::arguments::Arguments;
use crate::types::decision::{Decision, Verdict};

/// A call made ready for the rules: which of them cover it, and the arguments that they read.
#[derive(Default)]
pub(crate) struct Inspection {
    /// The first is for the call's own name.
    pub(super) readings: Vec<Reading>,
    /// `None` if the rules read more than [`MAX_VALUES`] values.
    pub(super) arguments: Option<Value>,
    /// An undeclared argument that a rule reads, and the arguments as they are without any such.
    declared_only: Option<(String, Option<Value>)>,
    /// A key that differs only in letter case from one that the tool declares or a rule reads, and that other key.
    pub lookalike: Option<(String, String)>,
}

/// One name that the call may have, with the rules that cover it in the order they are tried.
pub(super) struct Reading {
    /// `None` for the call's own name.
    pub name: Option<String>,
    pub rules: Vec<Arc<Compiled>>,
}

/// A verdict, and how it was reached.
pub(super) struct Evaluation<'a> {
    pub verdict: Arc<Verdict>,
    pub reading: &'a Reading,
    /// The rule that decided, with the reason if it could not be evaluated. `None` means the policy's default.
    pub decided_by: Option<(&'a Arc<Compiled>, Option<String>)>,
}

impl Policy {
    /// `schema` is the JSON Schema of the arguments, or null if there is none.
    pub(crate) fn inspect(&self, subject: &Subject, arguments: &Arguments, schema: &serde_json::Value) -> Inspection {
        let readings = self.readings(subject);
        let reads = reads_of(&readings);
        let parse = |undeclared| arguments::parse(arguments.raw(), schema, &reads, undeclared);
        let parsed = parse(Undeclared::Keep);
        let declared_only = parsed.undeclared.map(|name| (name, parse(Undeclared::Drop).value));
        drop(reads);
        Inspection { readings, arguments: parsed.value, declared_only, lookalike: parsed.lookalike }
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
        let strictest = |arguments: Option<&Value>| {
            let each = inspection.readings.iter().map(|reading| self.first_match(subject, reading, arguments));
            each.reduce(|one, other| if other.is_stricter_than(&one) { other } else { one })
        };
        let as_sent = strictest(inspection.arguments.as_ref())?;
        let Some((name, declared)) = &inspection.declared_only else { return Some(as_sent) };
        let Some(stricter) = strictest(declared.as_ref()).filter(|other| other.is_stricter_than(&as_sent)) else {
            return Some(as_sent);
        };
        let reason = format!(
            "The tool does not declare the argument {} and may ignore it, so the call is judged without it. {}",
            Secrets::default().excerpt(name, 64),
            stricter.verdict.reason
        );
        Some(Evaluation { verdict: Arc::new(Verdict { reason, ..(*stricter.verdict).clone() }), ..stricter })
    }

    fn first_match<'a>(&self, subject: &Subject, reading: &'a Reading, arguments: Option<&Value>) -> Evaluation<'a> {
        let subject = Subject { name: reading.name.as_deref().unwrap_or(subject.name), ..*subject };
        let mut scope = Scope::new(&subject, arguments);
        for rule in &reading.rules {
            let (verdict, problem) = match rule.applies(&mut scope) {
                Ok(false) => continue,
                Ok(true) => (rule.verdict.clone(), None),
                Err(mut problem) => {
                    if arguments.is_none() && rule.reads("args") {
                        problem = format!("the arguments that conditions read hold more than {MAX_VALUES} values");
                    }
                    (Arc::new(rule.cannot_evaluate(&problem)), Some(problem))
                }
            };
            return Evaluation { verdict, reading, decided_by: Some((rule, problem)) };
        }
        Evaluation { verdict: Arc::new(self.fallback(&subject, !reading.rules.is_empty())), reading, decided_by: None }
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
        Verdict { rule_key: Some(DEFAULT_KEY.into()), ..Rule::new(self.default).reason(reason).verdict }
    }
}

impl Evaluation<'_> {
    fn is_stricter_than(&self, other: &Self) -> bool {
        let rank = |evaluation: &Self| match evaluation.verdict.decision {
            Decision::Allow => 0,
            Decision::ApprovalRequired => 1,
            Decision::Block => 2,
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
