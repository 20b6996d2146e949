//! Compiled rules, and the decision as a plain function of them.

use std::sync::{Arc, OnceLock};

use globset::{Glob, GlobSet};

use super::condition::Condition;
use super::{Rule, Subject};
use crate::protocol::json;
use crate::types::decision::{Decision, Verdict};
use crate::types::error::{Error, Result};
use crate::types::tool::Kind;

/// Rules in the order they are tried, and what to decide when none matches.
#[derive(Default)]
pub struct Policy {
    pub(super) rules: RuleSet,
    pub(super) default: Decision,
}

/// What the hits of the default are counted under.
pub(super) const DEFAULT_KEY: &str = "default";

impl Policy {
    /// A policy with no rules, which decides `default` for every call.
    pub fn new(default: Decision) -> Self {
        Self { rules: RuleSet::default(), default }
    }

    /// Adds a rule after the others. It fails if a glob, the condition or the risk is not valid.
    pub fn with(mut self, rule: Rule) -> Result<Self> {
        self.rules.push(rule)?;
        Ok(self)
    }

    pub(super) fn candidates<'a>(&'a self, subject: &Subject<'a>) -> impl Iterator<Item = &'a Compiled> {
        let subject = *subject;
        std::iter::once(&self.rules)
            .chain(subject.defaults)
            .flat_map(move |set| set.covering(subject.kind, subject.name))
    }

    pub(crate) fn decide(&self, subject: &Subject) -> Arc<Verdict> {
        for rule in self.candidates(subject) {
            match rule.applies(subject) {
                Ok(true) => return rule.verdict.clone(),
                Ok(false) => {}
                Err(problem) => return Arc::new(rule.cannot_judge(&problem)),
            }
        }
        Arc::new(self.fallback(subject))
    }

    fn fallback(&self, subject @ Subject { kind, name, .. }: &Subject) -> Verdict {
        let reason = match self.default {
            Decision::Block if self.candidates(subject).next().is_some() => format!(
                "Unknown {kind} use: no rule for {name:.200} has a condition that this call meets. `sentinel policy explain` shows each"
            ),
            Decision::Block => {
                format!(
                    "Unknown {kind}: no rule covers {name:.200}. To permit it, add one under [[policy.rules]] in sentinel.toml"
                )
            }
            _ => "No rule matches, so the policy's default applies".into(),
        };
        Verdict { rule_key: Some(DEFAULT_KEY.into()), ..Rule::new(self.default).reason(reason).verdict }
    }

    /// Whether some arguments could get the subject past the rules. It errs toward yes.
    pub(crate) fn could_permit(&self, subject: &Subject) -> bool {
        let subject = Subject { arguments: None, ..*subject };
        for rule in self.candidates(&subject) {
            let permits = rule.verdict.decision != Decision::Block;
            match rule.applies(&subject) {
                Ok(true) => return permits,
                Err(_) if permits => return true,
                Ok(false) | Err(_) => {}
            }
        }
        self.default != Decision::Block
    }
}

#[derive(Default)]
pub(crate) struct RuleSet {
    pub(super) rules: Vec<Compiled>,
    /// One for each kind, built on first use.
    indexes: [OnceLock<Index>; 3],
}

pub(super) struct Compiled {
    /// Counted from 1, for messages about a rule with no id.
    pub number: usize,
    pub globs: Vec<(Kind, Glob)>,
    pub condition: Option<Condition>,
    pub verdict: Arc<Verdict>,
}

/// Finds the rules that cover a name without trying each in turn.
struct Index {
    /// `None` if the globs are too many to compile together; then each rule is tried.
    globs: Option<GlobSet>,
    rule_of_glob: Vec<usize>,
}

impl RuleSet {
    pub fn of(rules: impl IntoIterator<Item = Rule>) -> Result<Self> {
        let mut set = Self::default();
        rules.into_iter().try_for_each(|rule| set.push(rule))?;
        Ok(set)
    }

    fn push(&mut self, Rule { globs, when, mut verdict }: Rule) -> Result<()> {
        if globs.is_empty() {
            return Err(Error::Invalid("the rule covers nothing; give it a tool, a resource or a prompt".into()));
        }
        if !(0.0..=1.0).contains(&verdict.risk) {
            return Err(Error::Invalid(format!("the risk is {}; it must be from 0 to 1", verdict.risk)));
        }
        let said = || {
            format!("says {}", &blake3::hash(json::text(&(&globs, &when, verdict.decision)).as_bytes()).to_hex()[..16])
        };
        verdict.rule_key = Some(verdict.rule.as_ref().map_or_else(said, |id| format!("id {id}")).into());
        let globs = globs.into_iter().map(|(kind, text)| Ok((kind, Glob::new(&text)?)));
        let globs = globs.collect::<Result<_, globset::Error>>().map_err(|error| Error::Invalid(error.to_string()))?;
        let condition = when.as_deref().map(Condition::compile).transpose();
        let condition =
            condition.map_err(|problem| Error::Invalid(format!("the condition is not valid: {problem}")))?;
        self.rules.push(Compiled { number: self.rules.len() + 1, globs, condition, verdict: Arc::new(verdict) });
        self.indexes = Default::default();
        Ok(())
    }

    pub(super) fn covering(&self, kind: Kind, name: &str) -> impl Iterator<Item = &Compiled> + use<'_> {
        let index = self.indexes[kind as usize].get_or_init(|| self.index(kind));
        let mut places: Vec<usize> = match &index.globs {
            Some(globs) => globs.matches(name).into_iter().map(|glob| index.rule_of_glob[glob]).collect(),
            None => (0..self.rules.len()).filter(|place| self.rules[*place].covers(kind, name)).collect(),
        };
        places.dedup();
        places.into_iter().map(|place| &self.rules[place])
    }

    fn index(&self, kind: Kind) -> Index {
        let of_kind =
            self.rules.iter().enumerate().flat_map(|(place, rule)| rule.globs_of(kind).map(move |glob| (glob, place)));
        let (globs, rule_of_glob): (Vec<&Glob>, _) = of_kind.unzip();
        Index { globs: GlobSet::new(globs).ok(), rule_of_glob }
    }
}

impl Compiled {
    fn globs_of(&self, kind: Kind) -> impl Iterator<Item = &Glob> {
        self.globs.iter().filter(move |(covered, _)| *covered == kind).map(|(_, glob)| glob)
    }

    fn covers(&self, kind: Kind, name: &str) -> bool {
        self.globs_of(kind).any(|glob| glob.compile_matcher().is_match(name))
    }

    pub fn applies(&self, subject: &Subject) -> Result<bool, String> {
        self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(subject))
    }

    fn cannot_judge(&self, problem: &str) -> Verdict {
        let label = self.verdict.rule.clone().unwrap_or_else(|| self.number.to_string());
        let blocked = Verdict::block(format!("Rule {label} could not be evaluated, so the call is blocked: {problem}"));
        Verdict { rule: self.verdict.rule.clone(), rule_key: self.verdict.rule_key.clone(), ..blocked }
    }
}
