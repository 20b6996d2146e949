//! Asking what would be decided. Nothing runs, and nothing is recorded.

use std::sync::Arc;
use std::time::Instant;

use super::{CallRequest, Pipeline};
use crate::catalog::{Item, Target};
use crate::policy::{Offers, RuleTrace, Subject, TargetInfo};
use crate::types::decision::Verdict;
use crate::types::flow::ContextValues;
use crate::types::principal::Principal;
use crate::util::bulk;

pub struct Explanation {
    /// The name that the rules see.
    pub name: String,
    pub verdict: Arc<Verdict>,
    /// Empty for a call that is blocked before any rule is tried.
    pub traces: Vec<RuleTrace>,
    pub targets: Vec<TargetInfo>,
    pub context: Option<ContextValues>,
}

impl Pipeline {
    pub async fn verdict(&self, request: CallRequest) -> Arc<Verdict> {
        self.judge(request.into()).await.1
    }

    pub async fn explain(&self, request: CallRequest) -> Explanation {
        let (call, verdict) =
            self.judge(Box::new(CallRequest { is_hypothetical: true, is_explained: true, ..request })).await;
        let explained =
            verdict.rule_key.as_ref().map(|_| call.snapshot.policy.explain(&call.subject(), &call.inspection));
        let (traces, targets) = explained.unwrap_or_default();
        Explanation {
            name: call.name.to_string(),
            verdict,
            traces,
            targets,
            context: call.recalled.map(|recalled| recalled.values),
        }
    }

    /// Whether some arguments could get this principal's call past the rules. It only chooses what is listed.
    pub fn could_permit(&self, principal: &Principal, target: &Target) -> bool {
        let snapshot = self.policy.snapshot();
        let subject = Subject { groups: snapshot.access.groups_of(principal), ..target.subject(principal.name()) };
        snapshot.policy.could_permit(&subject, &mut Offers::default())
    }

    /// The items for which [`Pipeline::could_permit`] holds.
    pub async fn offered(&self, principal: &Principal, agent_role: &str, items: &[Arc<Item>]) -> Vec<Arc<Item>> {
        let (snapshot, mut offers, mut offered) = (self.policy.snapshot(), Offers::default(), Vec::new());
        let (groups, mut busy_since) = (snapshot.access.groups_of(principal), Instant::now());
        for item in items.iter().filter(|item| !item.mount.is_run_by_caller) {
            let target = item.target();
            if snapshot
                .policy
                .could_permit(&Subject { agent_role, groups, ..target.subject(principal.name()) }, &mut offers)
            {
                offered.push(item.clone());
            }
            bulk::move_if_slow(&mut busy_since).await;
        }
        offered
    }
}
