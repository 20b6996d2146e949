use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The policy's decision on a call.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", ascii_case_insensitive)]
#[strum(parse_err_ty = crate::types::error::Error, parse_err_fn = crate::types::error::unknown_variant)]
pub enum Decision {
    /// Run the call now.
    Allow,
    /// Hold the call until a person approves it.
    ApprovalRequired,
    /// Refuse the call.
    #[default]
    Block,
}

/// A decision and the reasons for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The decision on the call.
    pub decision: Decision,
    /// The risk score, from 0 (harmless) to 1.
    pub risk: f64,
    /// The explanation that the caller and the approver see.
    pub reason: String,
    /// The id of the rule that decided, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The controls that the rule cites.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub controls: Vec<String>,
    /// The incidents that the rule cites.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incidents: Vec<String>,
    /// The path, URL, command or statement that made a rule block or hold the call, redacted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Who may approve the call: names, and groups as `group:NAME`. If it is empty, any approver may.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<String>,
    /// How many different approvers the call needs, if that is more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quorum: Option<u32>,
    /// `None` if no grant may stand in for the approval.
    #[serde(skip)]
    pub(crate) grantable: Option<Grantable>,
    /// The key under which the deciding rule's hits are counted. `None` if no rule was evaluated.
    #[serde(skip)]
    pub(crate) rule_key: Option<Arc<str>>,
}

/// What a grant must know of the rule that held a call.
#[derive(Clone, Debug)]
pub(crate) struct Grantable {
    /// Changes with anything that the rule says about which calls it holds, and for whom.
    pub rule_digest: Arc<str>,
    /// The rule's own `max_grant`.
    pub longest: Option<Duration>,
}

impl Verdict {
    pub(crate) fn block(reason: impl Into<String>) -> Self {
        Self { decision: Decision::Block, risk: 1.0, reason: reason.into(), ..Self::default() }
    }
}
