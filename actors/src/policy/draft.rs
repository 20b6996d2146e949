//! A policy on its way to another process: the `[policy]` table of a config file, as JSON.

use serde::{Deserialize, Serialize};

use super::{Policy, Rule, RuleInfo};
use crate::decision::Decision;
use crate::error::{Error, Result};
use crate::json::{self, Raw};
use crate::tool::Kind;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Draft {
    default: Decision,
    rules: Vec<DraftRule>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DraftRule {
    id: Option<String>,
    tool: Globs,
    prompt: Globs,
    resource: Globs,
    when: Option<String>,
    decision: Decision,
    risk: Option<f64>,
    reason: Option<String>,
    /// These two decide nothing.
    controls: Globs,
    incidents: Globs,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Globs {
    One(String),
    Many(Vec<String>),
}

impl Default for Globs {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Globs {
    fn of(self, kind: Kind) -> impl Iterator<Item = (Kind, String)> {
        match self {
            Self::One(one) => vec![one],
            Self::Many(many) => many,
        }
        .into_iter()
        .map(move |glob| (kind, glob))
    }
}

impl Policy {
    #[doc(hidden)]
    pub fn to_draft(&self) -> Raw {
        let rule = |RuleInfo { globs, when, verdict, .. }| {
            let [tool, prompt, resource] = Kind::ALL.map(|kind| {
                Globs::Many(globs.iter().filter(|(of, _)| *of == kind).map(|(_, glob)| glob.clone()).collect())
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
                let globs =
                    tool.of(Kind::Tool).chain(prompt.of(Kind::Prompt)).chain(resource.of(Kind::Resource)).collect();
                let rule = id.into_iter().fold(Rule { globs, when, ..Rule::new(decision) }, Rule::id);
                policy.with(reason.into_iter().fold(risk.into_iter().fold(rule, Rule::risk), Rule::reason))
            },
        )
    }
}
