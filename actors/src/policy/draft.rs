//! A policy on its way to another process: the `[policy]` table of a config file, as JSON.

use serde::{Deserialize, Deserializer, Serialize};

use super::{Policy, Rule, RuleInfo};
use crate::protocol::json::{self, Raw};
use crate::types::decision::Decision;
use crate::types::error::{Error, Result};
use crate::types::tool::Kind;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Draft {
    #[serde(deserialize_with = "in_any_case")]
    default: Decision,
    rules: Vec<DraftRule>,
}

/// The keys of a rule in a config file, whose own type also knows where in the file each is.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct DraftRule {
    id: Option<String>,
    #[serde(default)]
    tool: OneOrMany,
    #[serde(default)]
    prompt: OneOrMany,
    #[serde(default)]
    resource: OneOrMany,
    when: Option<String>,
    #[serde(deserialize_with = "in_any_case")]
    decision: Decision,
    risk: Option<f64>,
    reason: Option<String>,
    /// These two decide nothing.
    #[serde(default)]
    controls: OneOrMany,
    #[serde(default)]
    incidents: OneOrMany,
}

fn in_any_case<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Decision, D::Error> {
    String::deserialize(deserializer)?.trim().parse().map_err(serde::de::Error::custom)
}

/// A list of strings, of which a single one needs no brackets.
#[derive(Default, Serialize, Deserialize)]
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
    pub fn to_draft(&self) -> Raw {
        let rule = |RuleInfo { globs, when, verdict, .. }| {
            let [tool, prompt, resource] = Kind::ALL.map(|kind| {
                OneOrMany(globs.iter().filter(|(of, _)| *of == kind).map(|(_, glob)| glob.clone()).collect())
            });
            DraftRule {
                id: verdict.rule,
                tool,
                prompt,
                resource,
                when,
                decision: verdict.decision,
                risk: Some(verdict.risk),
                reason: Some(verdict.reason),
                ..DraftRule::default()
            }
        };
        json::raw(&Draft { default: self.default, rules: self.rules.describe(None).map(rule).collect() })
    }

    pub(crate) fn from_draft(text: &str) -> Result<Self> {
        let draft: Draft = serde_json::from_str(text)
            .map_err(|error| Error::Invalid(format!("the policy is not a [policy] table as JSON: {error}")))?;
        draft.rules.into_iter().try_fold(
            Self::new(draft.default),
            |policy, DraftRule { id, tool, prompt, resource, when, decision, risk, reason, .. }| {
                let of_kind =
                    |(kind, OneOrMany(globs)): (Kind, OneOrMany)| globs.into_iter().map(move |glob| (kind, glob));
                let globs = Kind::ALL.into_iter().zip([tool, prompt, resource]).flat_map(of_kind).collect();
                let rule = id.into_iter().fold(Rule { globs, when, ..Rule::new(decision) }, Rule::id);
                policy.with(reason.into_iter().fold(risk.into_iter().fold(rule, Rule::risk), Rule::reason))
            },
        )
    }
}
