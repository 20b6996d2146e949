//! Call history: pages of calls, decision counts over time, and audit verification.

use std::time::Duration;

use juniper::GraphQLObject;
use sentinel_actors::internal::Verification;
use sentinel_actors::{CallId, CallRecord, Decision, Error, Timestamp};

use crate::calls::ToolCallType;
use crate::context::{Context, Result};
use crate::scalar::{DateTime, Scalar};

const MAX_MINUTES: i32 = 31 * 24 * 60;
const MAX_BUCKETS: i32 = 1000;

#[derive(GraphQLObject)]
#[graphql(context = Context, scalar = Scalar)]
pub(crate) struct ToolCallPage {
    calls: Vec<ToolCallType>,
    /// The `after` of the next page; null on the last.
    next: Option<String>,
}

impl From<(Vec<CallRecord>, Option<CallId>)> for ToolCallPage {
    fn from((calls, next): (Vec<CallRecord>, Option<CallId>)) -> Self {
        Self { calls: calls.into_iter().map(ToolCallType).collect(), next: next.map(|id| id.to_string()) }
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
