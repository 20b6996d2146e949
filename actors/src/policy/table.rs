//! The `[policy]` table. A config file holds it as TOML, and `replayPolicy` takes the same table as JSON.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Policy, Rule, RuleInfo};
use crate::protocol::json::{self, Raw};
use crate::types::decision::Decision;
use crate::types::error::{Error, Result};
use crate::types::tool::Kind;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyTable {
    pub default: AnyCase,
    pub rules: Vec<RuleTable>,
}

#[derive(Serialize, Deserialize)]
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
        let rule = self.risk.into_iter().fold(rule, Rule::risk);
        let rule = self.id.iter().fold(rule, Rule::id);
        let rule = self.reason.iter().fold(rule, Rule::reason);
        let rule = self.controls.0.iter().fold(rule, Rule::control);
        self.incidents.0.iter().fold(rule, Rule::incident)
    }

    fn of(RuleInfo { globs, when, verdict, .. }: RuleInfo) -> Self {
        let globs_of = |kind| OneOrMany(globs.iter().filter(|(of, _)| *of == kind).map(|(_, it)| it.clone()).collect());
        Self {
            id: verdict.rule,
            tool: globs_of(Kind::Tool),
            resource: globs_of(Kind::Resource),
            prompt: globs_of(Kind::Prompt),
            when,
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
        json::raw(&PolicyTable { default: AnyCase(self.default), rules })
    }

    pub(crate) fn from_json(text: &str) -> Result<Self> {
        let table: PolicyTable = serde_json::from_str(text)
            .map_err(|error| Error::Invalid(format!("the policy is not a [policy] table as JSON: {error}")))?;
        table.rules.iter().map(RuleTable::to_rule).try_fold(Self::new(table.default.0), Self::with)
    }
}
