//! What a decision knows of all that its principal has read. These are stored, so their fields keep their names.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ids::CallId;
use super::time::Timestamp;

/// The variable `context` of a condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContextValues {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Arc<str>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub vouched: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prompted: bool,
    /// Where the labels came from, newest first. A record has them only if the context stopped its call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<LabelSource>,
}

/// A call that gave its principal a label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelSource {
    pub label: Arc<str>,
    /// The name of its tool, prompt or resource.
    pub name: Arc<str>,
    pub call: CallId,
    pub at: Timestamp,
}

/// A context that a test or a question supposes. What it leaves out follows from `flow.trusted` alone.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GivenContext {
    pub labels: Vec<Arc<str>>,
    pub vouched: Option<bool>,
    pub prompted: Option<bool>,
}
