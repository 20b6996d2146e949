//! Inspecting the rules, and trying calls against them.

use super::PolicyApi;
use crate::call::{self, CallRequest, Explanation, Replay};
use crate::ledger::{CallFilter, Frontend, Origin};
use crate::policy::{Policy, RuleInfo};
use crate::types::arguments::Arguments;
use crate::types::error::{Error, Result};
use crate::types::principal::{Principal, Role};
use crate::types::tool::Kind;

pub struct RuleStats {
    pub rule: RuleInfo,
    pub hits: i64,
    /// Why the rule can never decide.
    pub warning: Option<String>,
}

impl PolicyApi<'_> {
    /// The rules in the order they are tried.
    pub async fn rules(self, viewer: &Principal) -> Result<Vec<RuleStats>> {
        viewer.require(Role::Approver, "see the rules")?;
        let (pipeline, hits) = (&self.0.calls.pipeline, self.0.ledger().rule_hits().await?);
        let (snapshot, index) = (pipeline.policy.snapshot(), pipeline.catalog.index());
        let (mut rules, unreachable) = (snapshot.policy.describe(), snapshot.policy.unreachable_rules(None));
        let default = rules.pop();
        let mounts = index.listings.iter().map(|listing| &listing.mount);
        rules.extend(
            mounts.flat_map(|mount| mount.default_rules.iter().flat_map(|own| own.describe(Some(&mount.name)))),
        );
        let stats = |rule: RuleInfo| RuleStats {
            hits: hits.get(rule.key()).copied().unwrap_or(0),
            warning: unreachable
                .iter()
                .find(|(number, _)| *number == rule.number && rule.server.is_none())
                .map(|(_, why)| why.clone()),
            rule,
        };
        Ok(rules.into_iter().chain(default).map(stats).collect())
    }

    /// What would be decided if `caller` made this call, in `agent_role`.
    pub async fn explain(
        self,
        viewer: &Principal,
        caller: &str,
        agent_role: Option<String>,
        kind: Kind,
        name: &str,
        arguments: &Arguments,
    ) -> Result<Explanation> {
        viewer.require(Role::Approver, "try a call against the rules")?;
        let origin = Origin { agent_role, ..Frontend::Run.into() };
        let request = CallRequest::new(kind, name, Principal::agent(caller), origin, arguments.clone());
        Ok(self.0.calls.pipeline.explain(request).await)
    }

    /// Decides one page of recorded calls under `candidate`, which is a `[policy]` table as JSON.
    pub async fn replay(self, viewer: &Principal, candidate: String, filter: CallFilter) -> Result<Replay> {
        viewer.require(Role::Approver, "replay history")?;
        let index = self.0.calls.pipeline.catalog.index_after_startup().await;
        let page = self.0.ledger().call_page(filter).await?;
        let replayed =
            tokio::task::spawn_blocking(move || Ok(call::replay(Policy::from_json(&candidate)?, &index, page)));
        replayed.await.map_err(|error| Error::Unavailable(error.to_string()))?
    }
}
