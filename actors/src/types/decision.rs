use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What policy says about a call.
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
#[strum(parse_err_ty = crate::types::error::Error, parse_err_fn = crate::types::error::unknown_word)]
pub enum Decision {
    /// Run it now.
    Allow,
    /// Hold it for a person.
    ApprovalRequired,
    /// Refuse it.
    #[default]
    Block,
}

/// A decision with its grounds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// What is to happen.
    pub decision: Decision,
    /// From 0 (harmless) to 1.
    pub risk: f64,
    /// Why, for the caller and the approver.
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
    /// What the deciding rule's hits are counted under; `None` where no rule was asked.
    #[serde(skip)]
    pub(crate) rule_key: Option<Arc<str>>,
}

impl Verdict {
    pub(crate) fn block(reason: impl Into<String>) -> Self {
        Self { decision: Decision::Block, risk: 1.0, reason: reason.into(), ..Self::default() }
    }
}
