//! Running recorded calls through a candidate policy. Nothing is called, and nothing recorded.

use std::sync::Arc;

use crate::call::at_door;
use crate::catalog::Index;
use crate::ledger::{CallPage, CallRecord};
use crate::policy::{Policy, Subject};
use crate::types::arguments::Arguments;
use crate::types::decision::Verdict;
use crate::types::ids::CallId;

/// What came of one page of calls.
pub struct Replay {
    pub examined: usize,
    pub findings: Vec<Replayed>,
    pub next: Option<CallId>,
}

/// A call that would be decided otherwise, or that cannot be judged.
pub struct Replayed {
    pub call: CallRecord,
    /// The error says why it cannot be judged.
    pub verdict: Result<Arc<Verdict>, String>,
}

pub(crate) fn replay(policy: &Policy, index: &Index, CallPage { calls, next }: CallPage) -> Replay {
    let examined = calls.len();
    let judged = calls
        .into_iter()
        .filter(|call| !call.proposed.unruled)
        .map(|call| Replayed { verdict: judge(policy, index, &call), call });
    let is_same = |Replayed { call, verdict }: &Replayed| {
        verdict.as_ref().is_ok_and(|verdict| verdict.decision == call.verdict().decision)
    };
    Replay { examined, findings: judged.filter(|replayed| !is_same(replayed)).collect(), next }
}

fn judge(policy: &Policy, index: &Index, call: &CallRecord) -> Result<Arc<Verdict>, String> {
    // Redaction can make two keys one.
    let arguments = Arguments::try_from(call.raw_arguments().to_owned())
        .map_err(|_| "its arguments are too redacted to be read".to_owned())?;
    let target = index.resolve(call.kind(), call.name()).into_target();
    let subject = Subject {
        kind: call.kind(),
        name: call.name(),
        server: call.server().unwrap_or_default(),
        principal: call.principal(),
        agent_role: call.origin().trusted_role(),
        arguments: Some(&arguments),
        ..target.as_ref().map(|target| target.subject("", None)).unwrap_or_default()
    };
    match policy.missing_input(&subject, target.as_ref().is_some_and(|target| target.descriptor.is_some())) {
        Some(why) => Err(why),
        None => Ok(at_door(call.origin().frontend, policy.decide(&subject))),
    }
}
