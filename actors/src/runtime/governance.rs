//! The operator's side of the runtime: history, pins, and the policy under inspection.

use std::sync::Arc;

use tokio::sync::broadcast;

use super::Runtime;
use crate::audit::{self, AuditRecord, Replay, Verification};
use crate::catalog::Resolution;
use crate::ledger::pin::ToolChange;
use crate::ledger::{CallFilter, CallPage, CallRecord, Frontend, Ledger, Origin};
use crate::policy::{Policy, RuleInfo, RuleTrace, Subject};
use crate::types::arguments::Arguments;
use crate::types::decision::{Decision, Verdict};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::{Principal, Role};
use crate::types::time::Timestamp;
use crate::types::tool::Kind;

pub struct RuleStats {
    pub rule: RuleInfo,
    pub hits: i64,
    /// Why it can never decide.
    pub warning: Option<String>,
}

pub struct Explanation {
    /// The name that policy judges.
    pub name: String,
    pub verdict: Arc<Verdict>,
    /// Empty for a call that is blocked before any rule is asked.
    pub trials: Vec<RuleTrace>,
}

impl Runtime {
    /// Pins the definition that a server now offers for one of its tools, which ends that tool's being withheld.
    /// `pin` is the hash of the definition that the approver has seen; without it, whatever is on offer is accepted.
    pub async fn accept_tool(&self, by: &Principal, server: &str, tool: &str, pin: Option<&str>) -> Result<()> {
        by.require(Role::Approver, "accept a tool's new definition")?;
        let catalog = &self.0.calls.pipeline.catalog;
        let own_name = catalog
            .index()
            .listed(Kind::Tool, tool)
            .filter(|item| item.server() == server)
            .map(|item| item.descriptor.own_name.clone());
        let change = self.ledger().tool_changes().await?.into_iter().find(|change| {
            change.server == server && (change.tool == tool || Some(&*change.tool) == own_name.as_deref())
        });
        let change = change.ok_or_else(|| Error::NotFound(format!("no change of {tool:.200} on the server {server:.200} waits to be accepted; `sentinel pins` lists those that do")))?;
        if pin.is_some_and(|pin| pin != change.pin()) || !self.ledger().accept_tool(change, by.name().into()).await? {
            return Err(Error::Conflict(
                "the definition has changed again, so it was not accepted; review it once more".into(),
            ));
        }
        // Other nodes notice within a second. If the server is down or is not this node's, the pin stands all the same.
        let _ = tokio::time::timeout(std::time::Duration::from_secs(5), catalog.sync(server)).await;
        Ok(())
    }

    fn ledger(&self) -> &Ledger {
        &self.0.calls.pipeline.ledger
    }
}

#[doc(hidden)]
impl Runtime {
    pub async fn tool_changes(&self, viewer: &Principal) -> Result<Vec<ToolChange>> {
        viewer.require(Role::Approver, "see changed tools")?;
        self.ledger().tool_changes().await
    }

    pub async fn call_page(&self, viewer: &Principal, filter: CallFilter) -> Result<CallPage> {
        match filter.visible_to(viewer) {
            Some(filter) => self.ledger().call_page(filter).await,
            None => Ok(CallPage { calls: Vec::new(), next: None }),
        }
    }

    /// Every call as it moves, whoever made it.
    pub async fn moving_calls(&self) -> Result<broadcast::Receiver<Arc<CallRecord>>> {
        self.0.live.subscribe().await
    }

    pub fn held_events(&self) -> broadcast::Receiver<CallId> {
        self.0.calls.pipeline.held_events.subscribe()
    }

    pub async fn decisions_since(
        &self,
        viewer: &Principal,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, Decision, i64)>> {
        viewer.require(Role::Approver, "see the statistics")?;
        self.ledger().decisions_since(since).await
    }

    /// In the order they are tried.
    pub async fn rules(&self, viewer: &Principal) -> Result<Vec<RuleStats>> {
        viewer.require(Role::Approver, "see the rules")?;
        let (pipeline, hits) = (&self.0.calls.pipeline, self.ledger().rule_hits().await?);
        let (policy, index) = (pipeline.policy.policy(), pipeline.catalog.index());
        let (mut rules, dead) = (policy.describe(), policy.unreachable_rules(None));
        let default = rules.pop();
        rules.extend(
            index
                .listings
                .iter()
                .flat_map(|server_listing| {
                    server_listing
                        .mount
                        .default_rules
                        .iter()
                        .flat_map(|own| own.describe(Some(&server_listing.mount.name)))
                })
                .chain(default),
        );
        let standing = |rule: RuleInfo| RuleStats {
            hits: hits.get(rule.key()).copied().unwrap_or(0),
            warning: dead
                .iter()
                .find(|(number, _)| *number == rule.number && rule.server.is_none())
                .map(|(_, why)| why.clone()),
            rule,
        };
        Ok(rules.into_iter().map(standing).collect())
    }

    /// What would be decided if `caller` made this call, in `agent_role`. Nothing runs, and nothing is recorded.
    pub async fn explain(
        &self,
        viewer: &Principal,
        caller: &str,
        agent_role: Option<String>,
        kind: Kind,
        name: &str,
        arguments: &Arguments,
    ) -> Result<Explanation> {
        viewer.require(Role::Approver, "try a call against the rules")?;
        let pipeline = &self.0.calls.pipeline;
        let target = match pipeline.catalog.resolve(kind, name).await {
            Resolution::Found(target) | Resolution::Unavailable(target, _) => target,
            Resolution::Unknown(why) => {
                return Ok(Explanation {
                    name: name.into(),
                    verdict: Arc::new(Verdict::block(format!("Unknown {kind}: {why}"))),
                    trials: Vec::new(),
                });
            }
        };
        let origin = Origin { agent_role, ..Frontend::Run.into() };
        let verdict = pipeline.verdict(&target, &Principal::agent(caller), &origin, arguments);
        let subject = Subject { agent_role: origin.trusted_role(), ..target.subject(caller, Some(arguments)) };
        let trials = if verdict.rule_key.is_some() { pipeline.policy.policy().explain(&subject) } else { Vec::new() };
        Ok(Explanation { name: target.name.to_string(), verdict, trials })
    }

    pub async fn replay(&self, viewer: &Principal, draft: String, filter: CallFilter) -> Result<Replay> {
        viewer.require(Role::Approver, "replay history")?;
        let (index, page) =
            (self.0.calls.pipeline.catalog.index_after_startup().await, self.ledger().call_page(filter).await?);
        let replayed =
            tokio::task::spawn_blocking(move || Ok(audit::replay(&Policy::from_draft(&draft)?, &index, page)));
        replayed.await.map_err(|error| Error::Unavailable(error.to_string()))?
    }

    /// Chain after chain. The page is empty only at the end.
    pub async fn audit_records(
        &self,
        viewer: &Principal,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<AuditRecord>> {
        viewer.require(Role::Approver, "read history")?;
        let after =
            after.map(str::parse).transpose().map_err(|_| Error::Invalid("a record's id is NODE:NUMBER".into()))?;
        Ok(self.ledger().events(after, None, limit).await?.iter().map(AuditRecord::of).collect())
    }

    pub async fn audit_record_count(&self, viewer: &Principal) -> Result<u64> {
        viewer.require(Role::Approver, "read history")?;
        self.ledger().event_count().await
    }

    pub async fn audit_heads(&self, viewer: &Principal) -> Result<Vec<String>> {
        viewer.require(Role::Approver, "read history")?;
        audit::heads(self.ledger()).await
    }

    pub async fn verify(&self, viewer: &Principal, from: Option<&str>, kept_heads: &str) -> Result<Verification> {
        viewer.require(Role::Approver, "verify history")?;
        audit::verify(self.ledger(), from, kept_heads).await
    }
}
