//! The decide stage. This is the only place where a call gets its verdict.

use std::sync::Arc;

use super::context::{Approval, CallContext, CallRequest};
use crate::ledger::Frontend;
use crate::types::decision::{Decision, Verdict};

pub(super) fn decide(call: &CallContext) -> Arc<Verdict> {
    let CallRequest { principal, origin, is_hypothetical, .. } = &*call.request;
    // A program that embeds Sentinel names its own principals, so another node's keys say nothing about them.
    let needs_key = !is_hypothetical && origin.frontend != Frontend::Library;
    if needs_key && let Err(revoked) = call.snapshot.access.may_call(principal) {
        return Arc::new(Verdict::block(format!("Access has ended: {revoked}")));
    }
    if let Some(objection) = &call.objection {
        return Arc::new(Verdict::block(objection));
    }
    let verdict = with_approval(&call.request, call.snapshot.policy.decide(&call.subject(), &call.inspection));
    match &call.recalled {
        Some(recalled) if call.is_stopped_by_context(&verdict) => Arc::new(recalled.explaining(&verdict)),
        _ => verdict,
    }
}

/// Adjusts the rules' verdict for requests that always need approval, already have it, or cannot wait for it.
fn with_approval(request: &CallRequest, verdict: Arc<Verdict>) -> Arc<Verdict> {
    let (decision, reason) = match (verdict.decision, request.approval) {
        (Decision::Allow, Approval::Possible) if request.origin.frontend == Frontend::Sandbox => {
            (Decision::ApprovalRequired, "A script's changes always wait for a person".into())
        }
        (Decision::ApprovalRequired, Approval::Granted) => (Decision::Allow, "Approved".into()),
        (Decision::ApprovalRequired, Approval::Impossible(what)) => {
            (Decision::Block, format!("It needs a person's approval ({}), which {what} cannot get", verdict.reason))
        }
        _ => return verdict,
    };
    Arc::new(Verdict { decision, reason, ..(*verdict).clone() })
}
