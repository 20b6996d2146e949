//! Compiled rules, and finding the ones that cover a name.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use globset::{Glob, GlobSet};

use super::cases::{PolicyTest, TestTable};
use super::condition::{Condition, Scope};
use super::flow::Flow;
use super::masks::Mask;
use super::matchers::{Matchers, Written};
use super::protect::OwnFiles;
use super::targets::{Override, ToolTable};
use super::{Rule, RuleError, Subject, approvers, uri};
use crate::protocol::json;
use crate::types::decision::{Decision, Grantable, Verdict};
use crate::types::error::Result;
use crate::types::tool::Kind;

/// Rules in the order they are tried, and what to decide when none matches.
pub struct Policy {
    pub(super) rules: RuleSet,
    pub(super) default: Decision,
    pub(super) overrides: Vec<Override>,
    pub(super) masks: Vec<Mask>,
    pub(super) flow: Flow,
    pub(super) protects_self: bool,
    /// The runtime sets these when it puts the policy in force.
    pub(crate) own_files: OwnFiles,
    pub(crate) tests: Vec<PolicyTest>,
}

impl Default for Policy {
    fn default() -> Self {
        Self::new(Decision::default())
    }
}

/// The key under which the default's hits are counted.
pub(super) const DEFAULT_KEY: &str = "default";

impl Policy {
    /// A policy with no rules, which decides `default` for every call.
    pub fn new(default: Decision) -> Self {
        Self {
            rules: RuleSet::default(),
            default,
            overrides: Vec::new(),
            masks: Vec::new(),
            flow: Flow::default(),
            protects_self: true,
            own_files: OwnFiles::default(),
            tests: Vec::new(),
        }
    }

    /// Sets whether a call with a path in the runtime's data folder is blocked, whatever the rules say. The default is
    /// `true`.
    #[must_use]
    pub fn protect_self(self, protects_self: bool) -> Self {
        Self { protects_self, ..self }
    }

    /// Adds a rule after the others. It fails if a pattern, the condition or the risk is not valid.
    pub fn with(mut self, rule: Rule) -> Result<Self> {
        self.push(rule)?;
        Ok(self)
    }

    /// Like [`Policy::with`], with an error that says which part of the rule is wrong.
    #[doc(hidden)]
    pub fn push(&mut self, rule: Rule) -> Result<(), RuleError> {
        self.rules.push(rule)?;
        self.flow.is_on |= self.rules.rules.last().is_some_and(|rule| rule.reads("context"));
        Ok(())
    }

    #[doc(hidden)]
    pub fn push_override(&mut self, table: &ToolTable) -> Result<(), RuleError> {
        let entry = Override::compile(table)?;
        self.flow.is_on |= entry.flow.is_used();
        self.overrides.push(entry);
        Ok(())
    }

    /// `place` says where the test is written.
    #[doc(hidden)]
    pub fn push_test(&mut self, table: &TestTable, place: String) -> Result<(), String> {
        self.tests.push(PolicyTest::compile(table, place)?);
        Ok(())
    }

    #[doc(hidden)]
    pub fn forget_tests(&mut self) {
        self.tests.clear();
    }

    /// What a grant must know of the default, if that holds calls.
    pub(super) fn grantable_default(&self) -> Option<Grantable> {
        (self.default == Decision::ApprovalRequired)
            .then(|| Grantable { rule_digest: DEFAULT_KEY.into(), longest: None })
    }

    /// The rule with this digest, among the operator's and a server's own.
    pub(crate) fn grantable(&self, rule_digest: &str, defaults: Option<&RuleSet>) -> Option<Grantable> {
        let rules = std::iter::once(&self.rules).chain(defaults).flat_map(|set| &set.rules);
        let mut all = rules.filter_map(|rule| rule.verdict.grantable.clone()).chain(self.grantable_default());
        all.find(|rule| *rule.rule_digest == *rule_digest)
    }

    pub(crate) fn restricts_approval(&self) -> bool {
        self.rules.rules.iter().any(|rule| rule.verdict.restricts_approval())
    }

    /// The rules at the positions that `find` gives, in the order they are tried: the operator's, then the server's.
    /// It stops after an unconditional rule, since no call gets past that one.
    pub(super) fn covering(&self, subject: &Subject, find: impl Fn(&RuleSet) -> Vec<usize>) -> Vec<Arc<Compiled>> {
        let mut rules = Vec::new();
        for set in std::iter::once(&self.rules).chain(subject.defaults) {
            let mut positions = find(set);
            positions.sort_unstable();
            positions.dedup();
            for rule in positions.into_iter().map(|position| &set.rules[position]) {
                rules.push(rule.clone());
                if rule.is_unconditional() {
                    return rules;
                }
            }
        }
        rules
    }
}

#[derive(Default)]
pub(crate) struct RuleSet {
    pub(super) rules: Vec<Arc<Compiled>>,
    /// How many rules have each key.
    keys: HashMap<String, usize>,
    /// One for each kind, built on first use.
    indexes: [OnceLock<Index>; 3],
}

pub(super) struct Compiled {
    /// Counted from 1, for messages about a rule with no id.
    pub number: usize,
    pub globs: Vec<(Kind, Glob)>,
    pub condition: Option<Condition>,
    pub matchers: Matchers,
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

    fn push(&mut self, Rule { globs, when, matchers, max_grant, mut verdict }: Rule) -> Result<(), RuleError> {
        if globs.is_empty() {
            return Err(RuleError::CoversNothing);
        }
        if !(0.0..=1.0).contains(&verdict.risk) {
            return Err(RuleError::Risk(verdict.risk));
        }
        let content_key = || {
            // Stored counts of hits are found by this key, so it stays the same for a rule without matchers.
            let more = if matchers == Written::default() { String::new() } else { json::text(&matchers) };
            let said = json::text(&(&globs, &when, verdict.decision)) + &more;
            format!("says {}", &blake3::hash(said.as_bytes()).to_hex()[..16])
        };
        let key = verdict.rule.as_ref().map_or_else(content_key, |id| format!("id {id}"));
        // Two rules that say the same, or have the same id, must not share their hits.
        let seen = *self.keys.entry(key.clone()).and_modify(|seen| *seen += 1).or_insert(1);
        verdict.rule_key = Some(if seen == 1 { key } else { format!("{key} #{seen}") }.into());
        let condition = when.as_deref().map(Condition::compile).transpose().map_err(RuleError::Condition)?;
        let set = [
            ("approvers", !verdict.approvers.is_empty()),
            ("quorum", verdict.quorum.is_some()),
            ("max_grant", max_grant.is_some()),
        ];
        if verdict.decision == Decision::ApprovalRequired {
            approvers::check(&mut verdict)?;
            let said =
                json::text(&(&verdict.rule, &globs, &when, &matchers, &verdict.approvers, verdict.quorum, max_grant));
            let rule_digest = blake3::hash(said.as_bytes()).to_hex().as_str().into();
            // A grant would also cover calls that are made after the agent has read something else.
            let needs_own_approval =
                verdict.quorum.is_some() || condition.as_ref().is_some_and(|it| it.reads("context"));
            let longest = max_grant.or(needs_own_approval.then_some(Duration::ZERO));
            verdict.grantable = Some(Grantable { rule_digest, longest });
        } else if let Some((key, _)) = set.into_iter().find(|(_, is_set)| *is_set) {
            let problem = format!("`{key}` is only for a rule whose decision is APPROVAL_REQUIRED");
            return Err(RuleError::Matcher { key, index: 0, problem });
        }
        let globs = globs.into_iter().map(|(kind, text)| Ok((kind, Glob::new(&text)?)));
        let globs = globs.collect::<Result<_, globset::Error>>().map_err(|error| RuleError::Glob(error.to_string()))?;

        let matchers = Matchers::compile(matchers, verdict.decision == Decision::Allow)?;
        let number = self.rules.len() + 1;
        self.rules.push(Arc::new(Compiled { number, globs, condition, matchers, verdict: Arc::new(verdict) }));
        self.indexes = Default::default();
        Ok(())
    }

    /// The positions of the rules that cover a name. A rule is there once for each of its globs that matches.
    pub(super) fn positions(&self, kind: Kind, name: &str) -> Vec<usize> {
        let index = self.indexes[kind as usize].get_or_init(|| self.index(kind));
        match &index.globs {
            Some(globs) => globs.matches(name).into_iter().map(|glob| index.rule_of_glob[glob]).collect(),
            None => (0..self.rules.len()).filter(|position| self.rules[*position].covers(kind, name)).collect(),
        }
    }

    pub(super) fn positions_where(&self, kind: Kind, name: &str, keep: impl Fn(&Compiled) -> bool) -> Vec<usize> {
        self.positions(kind, name).into_iter().filter(|position| keep(&self.rules[*position])).collect()
    }

    fn index(&self, kind: Kind) -> Index {
        let of_kind = self
            .rules
            .iter()
            .enumerate()
            .flat_map(|(position, rule)| rule.globs_of(kind).map(move |glob| (glob, position)));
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

    /// Whether one of its globs has a query or a fragment, and matches `bare` without that.
    pub fn spells_query_of(&self, bare: &str) -> bool {
        let stems = self.globs_of(Kind::Resource).map(|glob| uri::split_query(glob.glob()));
        stems.filter(|(_, query)| !query.is_empty()).any(|(stem, _)| {
            Glob::new(stem.trim_end_matches(['\\', '['])).is_ok_and(|stem| stem.compile_matcher().is_match(bare))
        })
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.condition.as_ref().is_some_and(|condition| condition.reads(variable))
    }

    pub fn is_unconditional(&self) -> bool {
        self.condition.is_none() && self.matchers.is_empty()
    }

    pub fn condition_holds(&self, scope: &mut Scope) -> Result<bool, String> {
        self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(scope))
    }

    pub fn cannot_evaluate(&self, problem: &str) -> Verdict {
        let label = self.verdict.rule.clone().unwrap_or_else(|| self.number.to_string());
        let blocked = Verdict::block(format!("Rule {label} could not be evaluated, so the call is blocked: {problem}"));
        Verdict { rule: self.verdict.rule.clone(), rule_key: self.verdict.rule_key.clone(), ..blocked }
    }
}
