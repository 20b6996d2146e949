//! Asking what would be decided. Nothing runs, and nothing is recorded.

use std::sync::Arc;

use super::{CallRequest, Pipeline};
use crate::catalog::Target;
use crate::policy::{RuleTrace, Subject};
use crate::types::decision::Verdict;
use crate::types::principal::Principal;

pub struct Explanation {
    /// The name that the rules see.
    pub name: String,
    pub verdict: Arc<Verdict>,
    /// Empty for a call that is blocked before any rule is tried.
    pub traces: Vec<RuleTrace>,
}

impl Pipeline {
    pub async fn verdict(&self, request: CallRequest) -> Arc<Verdict> {
        self.judge(request).await.1
    }

    pub async fn explain(&self, request: CallRequest) -> Explanation {
        let (call, verdict) = self.judge(CallRequest { is_hypothetical: true, ..request }).await;
        let traces = verdict.rule_key.as_ref().map(|_| call.snapshot.policy.explain(&call.subject(), &call.inspection));
        Explanation { name: call.name.to_string(), verdict, traces: traces.unwrap_or_default() }
    }

    /// Whether some arguments could get this principal's call past the rules. It only chooses what is listed.
    pub fn could_permit(&self, principal: &Principal, agent_role: &str, target: &Target) -> bool {
        self.policy.snapshot().policy.could_permit(&Subject { agent_role, ..target.subject(principal.name()) })
    }
}
