//! Call history: pages of calls, changes, decision counts over time, and audit verification.

use std::time::Duration;

use juniper::{GraphQLObject, graphql_object};
use sentinel_actors::internal::{CallFilter, Change, Verification};
use sentinel_actors::{CallId, Decision, Error, Timestamp};

use crate::budget::Weight;
use crate::calls::ToolCallType;
use crate::context::{Context, Result, int};
use crate::scalar::{DateTime, Scalar};

const MAX_MINUTES: i32 = 31 * 24 * 60;
const MAX_BUCKETS: i32 = 1000;

pub(crate) struct ToolCallPage {
    pub calls: Vec<ToolCallType>,
    pub next: Option<CallId>,
    pub filter: CallFilter,
}

#[graphql_object(context = Context, scalar = Scalar)]
impl ToolCallPage {
    fn calls(&self) -> &[ToolCallType] {
        &self.calls
    }

    /// The `after` of the next page; null on the last.
    fn next(&self) -> Option<String> {
        self.next.map(|id| id.to_string())
    }

    /// How many calls match the filter, on all its pages.
    async fn total(&self, context: &Context) -> Result<TotalType> {
        let count = context
            .runtime
            .history()
            .count_calls(context.principal(), CallFilter { after: None, ..self.filter.clone() });
        let (count, complete) = context.search(count).await?;
        Ok(TotalType { count: int(count), complete })
    }
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
struct TotalType {
    count: i32,
    /// False if only the newest 100,000 calls were searched.
    complete: bool,
}

/// A change to what is allowed: of the config, a grant, a tool's definition or the registered servers.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct ChangeType {
    /// The id of its record in history.
    id: String,
    created_at: DateTime,
    /// config_changed, config_refused, grant_given, grant_ended, tool_accepted or server_registered.
    kind: String,
    by: Option<String>,
    summary: String,
    details: Vec<String>,
}

impl From<Change> for ChangeType {
    fn from(Change { id, at, kind, by, summary, details }: Change) -> Self {
        Self { id, created_at: at.into(), kind: kind.into(), by, summary, details }
    }
}

impl Weight for ChangeType {
    fn bytes(&self) -> usize {
        self.summary.len() + self.details.bytes()
    }
}

/// How policy decided the calls of one stretch of time.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct DecisionCountType {
    /// When the stretch begins.
    at: DateTime,
    allowed: f64,
    held: f64,
    blocked: f64,
}

pub(crate) async fn decision_counts(context: &Context, minutes: i32, buckets: i32) -> Result<Vec<DecisionCountType>> {
    if !(1..=MAX_MINUTES).contains(&minutes) || !(1..=MAX_BUCKETS).contains(&buckets) {
        return Err(Error::Invalid(format!(
            "minutes must be from 1 to {MAX_MINUTES}, and buckets from 1 to {MAX_BUCKETS}"
        ))
        .into());
    }
    let (minutes, now) = (minutes.unsigned_abs(), Timestamp::now());
    let minutes_each = minutes.div_ceil(buckets.unsigned_abs());
    let (width, buckets) = (Duration::from_mins(minutes_each.into()), minutes.div_ceil(minutes_each));
    // Buckets start at multiples of their width, so that a chart's bars do not shift between queries.
    let start =
        now - Duration::from_millis(now.millis().unsigned_abs() % width.as_millis() as u64) - width * (buckets - 1);
    let empty = |index| DecisionCountType { at: (start + width * index).into(), allowed: 0.0, held: 0.0, blocked: 0.0 };
    let mut counts: Vec<_> = (0..buckets).map(empty).collect();
    for (at, decision, calls) in context.runtime.history().decisions_since(context.principal(), start).await? {
        let Some(count) = counts.get_mut((at.since(start).as_secs() / width.as_secs()) as usize) else { continue };
        *match decision {
            Decision::Allow => &mut count.allowed,
            Decision::ApprovalRequired => &mut count.held,
            Decision::Block => &mut count.blocked,
        } += calls as f64;
    }
    Ok(counts)
}

/// One step of a verification.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct VerificationType {
    /// How many records this step checked in their chains.
    chained: f64,
    /// How many it checked against the index of calls, which comes second.
    indexed: f64,
    /// The first thing that is wrong.
    fault: Option<String>,
    /// The heads given that have since been pruned, and so could not be compared.
    pruned_heads: Vec<String>,
    /// The `after` of the next step; null at the end, and after a fault.
    next: Option<String>,
}

impl From<Verification> for VerificationType {
    fn from(Verification { chained, indexed, fault, pruned_heads, next }: Verification) -> Self {
        Self { chained: chained as f64, indexed: indexed as f64, fault, pruned_heads, next }
    }
}
