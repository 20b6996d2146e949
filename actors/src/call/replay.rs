//! Deciding recorded calls again under a candidate policy. Nothing runs, and nothing is recorded.

use std::sync::Arc;

use super::context::{Approval, CallContext, CallRequest};
use super::decide::decide;
use super::inspect::inspect;
use super::recall::suppose;
use super::resolve;
use crate::catalog::Index;
use crate::ledger::{CallPage, CallRecord};
use crate::policy::Snapshot;
use crate::types::arguments::Arguments;
use crate::types::decision::Verdict;
use crate::types::flow::GivenContext;
use crate::types::ids::CallId;
use crate::types::principal::Principal;

/// The result for one page of calls.
pub struct Replay {
    pub examined: usize,
    pub findings: Vec<Replayed>,
    pub next: Option<CallId>,
}

/// A call that would be decided otherwise, or that cannot be judged.
pub struct Replayed {
    pub call: CallRecord,
    /// The error says why the call cannot be judged.
    pub verdict: Result<Arc<Verdict>, String>,
}

pub(crate) fn replay(candidate: Snapshot, index: &Index, CallPage { calls, next }: CallPage) -> Replay {
    let (snapshot, examined) = (Arc::new(candidate), calls.len());
    let ruled = calls.into_iter().filter(|call| !call.proposed.unruled);
    let replayed = ruled.map(|call| Replayed { verdict: decide_again(&snapshot, index, &call), call });
    let is_same = |Replayed { call, verdict }: &Replayed| {
        verdict.as_ref().is_ok_and(|verdict| verdict.decision == call.verdict().decision)
    };
    Replay { examined, findings: replayed.filter(|replayed| !is_same(replayed)).collect(), next }
}

fn decide_again(snapshot: &Arc<Snapshot>, index: &Index, record: &CallRecord) -> Result<Arc<Verdict>, String> {
    // Redaction can turn two keys into the same one.
    let arguments = Arguments::try_from(record.raw_arguments().to_owned())
        .map_err(|_| "its arguments are too redacted to be read".to_owned())?;
    let (kind, name, origin) = (record.kind(), record.name(), record.origin());
    let request = CallRequest {
        approval: Approval::for_new_call(origin.frontend),
        is_hypothetical: true,
        ..CallRequest::new(kind, name, Principal::agent(record.principal()), origin.clone(), arguments.clone())
    };
    // The record says what the call's name and server were, even if they are gone now.
    let mut call = CallContext {
        name: record.proposed.name.clone(),
        server: record.proposed.server.clone(),
        ..resolve::context(request.into(), snapshot.clone(), index.resolve(kind, name))
    };
    inspect(&mut call);
    if let Some(seen) = record.context() {
        suppose(
            &mut call,
            &GivenContext { labels: seen.labels.clone(), vouched: Some(seen.vouched), prompted: Some(seen.prompted) },
        );
    }
    call.inspection.missing_input(&call.subject(), &arguments, call.is_listed()).map_or_else(|| Ok(decide(&call)), Err)
}
