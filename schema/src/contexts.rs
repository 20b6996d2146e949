//! What principals have read, as flow rules know it.

use std::sync::Arc;

use juniper::GraphQLObject;
use sentinel_actors::internal::{ContextInfo, ContextValues, LabelSource};

use crate::context::int;
use crate::scalar::{DateTime, Scalar};

/// What one principal has read.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct ContextType {
    principal: String,
    labels: Vec<String>,
    /// The latest calls that gave each label, newest first.
    sources: Vec<LabelSourceType>,
    prompt_count: i32,
    vouched_count: i32,
    /// When it is forgotten if the principal stays silent.
    expires_at: Option<DateTime>,
    /// Why it cannot be read. The principal's calls are blocked until it is cleared.
    error: Option<String>,
}

/// The values of `context` that a decision saw.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct ContextValuesType {
    labels: Vec<String>,
    vouched: bool,
    prompted: bool,
    /// Where the labels came from, if the context had a part in holding or blocking the call.
    sources: Vec<LabelSourceType>,
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
struct LabelSourceType {
    label: String,
    tool_name: String,
    tool_call_id: String,
    at: DateTime,
}

fn texts(labels: &[Arc<str>]) -> Vec<String> {
    labels.iter().map(ToString::to_string).collect()
}

impl From<&LabelSource> for LabelSourceType {
    fn from(LabelSource { label, name, call, at }: &LabelSource) -> Self {
        Self {
            label: label.to_string(),
            tool_name: name.to_string(),
            tool_call_id: call.to_string(),
            at: DateTime(*at),
        }
    }
}

impl From<&ContextValues> for ContextValuesType {
    fn from(ContextValues { labels, vouched, prompted, sources }: &ContextValues) -> Self {
        Self {
            labels: texts(labels),
            vouched: *vouched,
            prompted: *prompted,
            sources: sources.iter().map(Into::into).collect(),
        }
    }
}

impl From<ContextInfo> for ContextType {
    fn from(
        ContextInfo { principal, labels, sources, prompts, vouched_values, expires_at, error }: ContextInfo,
    ) -> Self {
        Self {
            principal,
            labels: texts(&labels),
            sources: sources.iter().map(Into::into).collect(),
            prompt_count: int(prompts),
            vouched_count: int(vouched_values),
            expires_at: expires_at.map(DateTime),
            error,
        }
    }
}

impl crate::budget::Weight for ContextType {
    fn bytes(&self) -> usize {
        self.principal.len()
            + self.sources.iter().map(|source| source.label.len() + source.tool_name.len()).sum::<usize>()
    }
}
