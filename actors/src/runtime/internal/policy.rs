//! Inspecting the rules, and trying calls against them.

use std::time::Duration;

use super::PolicyApi;
use crate::builtin::UNLISTED_BUILTIN_TOOLS;
use crate::call::{self, CallRequest, Explanation, Replay, TestResult};
use crate::catalog::Item;
use crate::ledger::{CallFilter, Frontend, NO_RULE_KEY, Origin};
use crate::policy::{Finding, Listed, RuleInfo, Snapshot, Subject, TargetArgument};
use crate::protocol::json::Raw;
use crate::redact::MaskCounts;
use crate::types::arguments::Arguments;
use crate::types::error::{Error, Result};
use crate::types::flow::GivenContext;
use crate::types::principal::{Principal, Role};
use crate::types::tool::Kind;

/// A call that is only asked about.
pub struct ExplainRequest {
    pub caller: Principal,
    pub agent_role: Option<String>,
    pub kind: Kind,
    pub name: String,
    pub arguments: Arguments,
    /// It stands in for the caller's own context.
    pub context: Option<GivenContext>,
}

pub struct RuleStats {
    pub rule: RuleInfo,
    pub hits: i64,
    /// Why the rule can never decide.
    pub warning: Option<String>,
}

impl PolicyApi<'_> {
    /// The rules in the order they are tried.
    pub async fn rules(self, viewer: &Principal) -> Result<Vec<RuleStats>> {
        viewer.require(Role::Viewer, "see the rules")?;
        let (pipeline, hits) = (&self.0.calls.pipeline, self.0.ledger().rule_hits().await?);
        let (snapshot, index) = (pipeline.policy.snapshot(), pipeline.catalog.index());
        let (mut rules, unreachable) = (snapshot.policy.describe(), snapshot.policy.unreachable_rules(None));
        let targets = Vec::from_iter(index.items(Kind::Tool).iter().map(|tool| tool.target()));
        let unlisted = UNLISTED_BUILTIN_TOOLS.map(|name| Subject { name, ..Subject::default() });
        let reached = snapshot.policy.reached(targets.iter().map(|tool| tool.subject("")).chain(unlisted));
        let knows_all_tools = index.listings.iter().all(|listing| {
            listing.error().is_none() && listing.descriptors().is_some_and(|listed| !listed.of(Kind::Tool).is_empty())
        });
        let why_idle = |rule: &RuleInfo| {
            let is_for_tools = rule.number > 0 && rule.globs.iter().all(|(kind, _)| *kind == Kind::Tool);
            let is_unlisted =
                rule.globs.iter().any(|(_, glob)| UNLISTED_BUILTIN_TOOLS.iter().any(|name| glob.ends_with(name)));
            (knows_all_tools && is_for_tools && !is_unlisted && !reached.contains(&(rule.server.clone(), rule.number)))
                .then(|| {
                    "no server lists a tool that it covers, other than those that earlier rules always decide".into()
                })
        };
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
                .map(|(_, why)| why.clone())
                .or_else(|| why_idle(&rule)),
            rule,
        };
        Ok(rules.into_iter().chain(default).map(stats).collect())
    }

    /// How many calls were blocked before any rule was asked, as those of unknown tools are.
    pub async fn unruled_calls(self, viewer: &Principal) -> Result<i64> {
        viewer.require(Role::Viewer, "see the rules")?;
        Ok(self.0.ledger().rule_hits().await?.get(NO_RULE_KEY).copied().unwrap_or(0))
    }

    pub async fn explain(self, viewer: &Principal, call: ExplainRequest) -> Result<Explanation> {
        viewer.require(Role::Viewer, "try a call against the rules")?;
        let ExplainRequest { caller, agent_role, kind, name, arguments, context } = call;
        // The real context would tell a viewer which words are in somebody's prompt.
        let context = context.or_else(|| (!viewer.may_see_exact(caller.name())).then(GivenContext::default));
        let request = CallRequest::new(kind, &name, caller, Origin { agent_role, ..Frontend::Run.into() }, arguments);
        Ok(self.0.calls.pipeline.explain(context.into_iter().fold(request, CallRequest::supposing)).await)
    }

    /// Runs the tests of the policy in force. `timeout` is how long a server may take to list its tools.
    pub async fn test(self, timeout: Duration) -> Vec<TestResult> {
        let pipeline = &self.0.calls.pipeline;
        let mounts = pipeline.catalog.index().listings.iter().map(|listing| listing.mount.clone()).collect();
        pipeline.test(&pipeline.policy.snapshot(), mounts, timeout).await
    }

    /// The likely mistakes in the policy, going by the servers that have been listed. `is_complete` says that there can
    /// be no other tools.
    pub fn lint(self, is_complete: bool) -> Vec<Finding> {
        let pipeline = &self.0.calls.pipeline;
        let (snapshot, index) = (pipeline.policy.snapshot(), pipeline.catalog.index());
        let targets: Vec<_> =
            [Kind::Tool, Kind::Prompt].iter().flat_map(|kind| index.items(*kind)).map(|it| it.target()).collect();
        let listed: Vec<_> = targets
            .iter()
            .filter_map(|it| Some(Listed { subject: it.subject(""), schema: it.input_schema()? }))
            .collect();
        let tools = index.items(Kind::Tool).iter().map(|tool| &*tool.name).chain(UNLISTED_BUILTIN_TOOLS);
        let (rules, tools) = (snapshot.policy.describe(), is_complete.then(|| Vec::from_iter(tools)));
        let unreachable = snapshot.policy.unreachable_rules(tools.as_deref()).into_iter().map(|(number, why)| {
            let message = format!("{} can never match: {why}", rules[number - 1].label());
            Finding::at(&["policy", "rules", &(number - 1).to_string()], message)
        });
        let selections = index.listings.iter().flat_map(|listing| {
            let (server, mistakes) =
                (&listing.mount.name, listing.descriptors().into_iter().flat_map(|it| &it.selection_mistakes));
            mistakes.map(move |(key, problem)| {
                Finding::at(&["servers", server, key], format!("server {server}: {problem}"))
            })
        });
        unreachable.chain(snapshot.policy.lint(&listed, is_complete, &snapshot.access)).chain(selections).collect()
    }

    /// The arguments in which a tool's targets are looked for.
    pub fn target_arguments(self, tool: &Item) -> Vec<TargetArgument> {
        let (snapshot, target) = (self.0.calls.pipeline.policy.snapshot(), tool.target());
        target
            .input_schema()
            .map(|schema| snapshot.policy.target_arguments(&target.subject(""), schema))
            .unwrap_or_default()
    }

    /// Masks a server's message that belongs to no one call, with every mask.
    pub fn mask(self, params: Raw) -> Raw {
        match self.0.calls.pipeline.policy.snapshot().policy.masker_for_any_call() {
            Some(masker) => masker.message(params, &mut MaskCounts::new()),
            None => params,
        }
    }

    /// Decides one page of recorded calls under `candidate`, which is a `[policy]` table as JSON.
    pub async fn replay(self, viewer: &Principal, candidate: String, filter: CallFilter) -> Result<Replay> {
        viewer.require(Role::Viewer, "replay history")?;
        let index = self.0.calls.pipeline.catalog.index_after_startup().await;
        let page = self.0.ledger().call_page(filter).await?;
        let now = self.0.calls.pipeline.policy.snapshot();
        let replayed = tokio::task::spawn_blocking(move || {
            Ok(call::replay(Snapshot::hypothetical(now.policy.candidate(&candidate)?, &now.access), &index, page))
        });
        replayed.await.map_err(|error| Error::Unavailable(error.to_string()))?
    }
}
