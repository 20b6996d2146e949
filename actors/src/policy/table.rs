//! The `[policy]` table. A config file holds it as TOML, and `replayPolicy` takes the same table as JSON.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::cases::TestTable;
use super::targets::{TargetKind, ToolTable};
use super::{Policy, Rule, RuleInfo};
use crate::protocol::json::{self, Object, Raw};
use crate::types::decision::Decision;
use crate::types::error::{Error, Result};
use crate::types::time::HumanDuration;
use crate::types::tool::Kind;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyTable {
    pub default: AnyCase,
    pub rules: Vec<RuleTable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protect_self: Option<bool>,
    #[serde(skip_serializing)]
    pub tests: Vec<TestTable>,
}

/// As JSON, the table may also carry the file's `[[tools]]`.
const TOOLS_KEY: &str = "tools";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleTable {
    id: Option<String>,
    #[serde(default)]
    tool: OneOrMany,
    #[serde(default)]
    resource: OneOrMany,
    #[serde(default)]
    prompt: OneOrMany,
    when: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<OneOrMany>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hosts: Option<OneOrMany>,
    #[serde(skip_serializing_if = "Option::is_none")]
    commands: Option<OneOrMany>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sql: Option<OneOrMany>,
    #[serde(skip_serializing_if = "Option::is_none")]
    principals: Option<OneOrMany>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approvers: Option<OneOrMany>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quorum: Option<u32>,
    /// It has no part in a verdict, so a replay does not need it.
    #[serde(skip_serializing)]
    max_grant: Option<HumanDuration>,
    decision: AnyCase,
    risk: Option<f64>,
    reason: Option<String>,
    #[serde(default)]
    controls: OneOrMany,
    #[serde(default)]
    incidents: OneOrMany,
}

impl RuleTable {
    pub fn to_rule(&self) -> Rule {
        let rule = Rule::new(self.decision.0);
        let rule = self.tool.0.iter().fold(rule, Rule::tool);
        let rule = self.resource.0.iter().fold(rule, Rule::resource);
        let rule = self.prompt.0.iter().fold(rule, Rule::prompt);
        let rule = self.when.iter().fold(rule, Rule::when);
        let matchers = TargetKind::ALL.into_iter().zip([&self.paths, &self.hosts, &self.commands, &self.sql]);
        let matchers = matchers.filter_map(|(kind, patterns)| Some((kind, &patterns.as_ref()?.0)));
        let rule = matchers.fold(rule, |rule, (kind, patterns)| rule.matching(kind, patterns));
        let rule = self.principals.iter().fold(rule, |rule, names| rule.principals(&names.0));
        let rule = self.approvers.iter().fold(rule, |rule, names| rule.approvers(&names.0));
        let rule = self.quorum.into_iter().fold(rule, Rule::quorum);
        let rule = self.max_grant.iter().fold(rule, |rule, longest| rule.max_grant(longest.0));
        let rule = self.risk.into_iter().fold(rule, Rule::risk);
        let rule = self.id.iter().fold(rule, Rule::id);
        let rule = self.reason.iter().fold(rule, Rule::reason);
        let rule = self.controls.0.iter().fold(rule, Rule::control);
        self.incidents.0.iter().fold(rule, Rule::incident)
    }

    fn of(RuleInfo { globs, when, matchers, verdict, .. }: RuleInfo) -> Self {
        let [paths, hosts, commands, sql] = matchers.targets.map(|patterns| patterns.map(OneOrMany));
        let globs_of = |kind| OneOrMany(globs.iter().filter(|(of, _)| *of == kind).map(|(_, it)| it.clone()).collect());
        Self {
            id: verdict.rule,
            tool: globs_of(Kind::Tool),
            resource: globs_of(Kind::Resource),
            prompt: globs_of(Kind::Prompt),
            when,
            paths,
            hosts,
            commands,
            sql,
            principals: matchers.principals.map(OneOrMany),
            approvers: Some(OneOrMany(verdict.approvers)).filter(|names| !names.0.is_empty()),
            quorum: verdict.quorum,
            max_grant: None,
            decision: AnyCase(verdict.decision),
            risk: Some(verdict.risk),
            reason: Some(verdict.reason),
            controls: OneOrMany(verdict.controls),
            incidents: OneOrMany(verdict.incidents),
        }
    }
}

/// A decision in any letter case.
#[derive(Clone, Copy, Default, Serialize)]
pub struct AnyCase(pub Decision);

impl<'de> Deserialize<'de> for AnyCase {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let unknown = |_| D::Error::unknown_variant(&text, &["ALLOW", "APPROVAL_REQUIRED", "BLOCK"]);
        text.trim().parse().map(Self).map_err(unknown)
    }
}

/// A list of strings, of which a single one needs no brackets.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Either")]
pub struct OneOrMany(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Either {
    One(String),
    Many(Vec<String>),
}

impl From<Either> for OneOrMany {
    fn from(either: Either) -> Self {
        Self(match either {
            Either::One(one) => vec![one],
            Either::Many(many) => many,
        })
    }
}

impl Policy {
    #[doc(hidden)]
    pub fn to_json(&self) -> Raw {
        let rules = self.rules.describe(None).map(RuleTable::of).collect();
        let protect_self = (!self.protects_self).then_some(false);
        let table = json::raw(&PolicyTable { default: AnyCase(self.default), rules, protect_self, tests: Vec::new() });
        let tools: Vec<_> = self.overrides.iter().map(|entry| &entry.table).collect();
        if tools.is_empty() { table } else { Object::open_or_empty(Some(&table)).with(TOOLS_KEY, &tools).to_raw() }
    }

    /// Reads a candidate to take the place of this policy.
    pub(crate) fn candidate(&self, text: &str) -> Result<Self> {
        let invalid = |error| Error::Invalid(format!("the policy is not a [policy] table as JSON: {error}"));
        let mut members: serde_json::Map<_, _> = serde_json::from_str(text).map_err(invalid)?;
        let tools: Option<Vec<ToolTable>> =
            members.remove(TOOLS_KEY).map(serde_json::from_value).transpose().map_err(invalid)?;
        let table: PolicyTable = serde_json::from_value(members.into()).map_err(invalid)?;
        let mut policy = Self::new(table.default.0).protect_self(table.protect_self != Some(false));
        policy.own_files = self.own_files.clone();
        tools.iter().flatten().try_for_each(|tool| policy.push_override(tool))?;
        table.rules.iter().map(RuleTable::to_rule).try_fold(policy, Self::with)
    }
}
