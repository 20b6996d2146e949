use std::str::FromStr;

use juniper::GraphQLObject;
use juniper::graphql_object;
use sentinel_actors::internal::ConfigStatus;
use sentinel_actors::internal::{CallFilter, Claims, JobFilter};
use sentinel_actors::json;
use sentinel_actors::{CallRecord, CallStatus, Error, Kind, Principal, Role};

use crate::approvals::{GrantType, HeldGroupType};
use crate::at_once::AtOnce;
use crate::calls::{DecisionType, ToolCallType, ToolDecision};
use crate::context::{Context, Result, call_id, int, optional, page_size};
use crate::contexts::ContextType;
use crate::history::{self, ChangeType, DecisionCountType, ToolCallPage, VerificationType};
use crate::logins::LoginType;
use crate::policy::{ExplanationType, ReplayPage, RuleType};
use crate::polls::PollType;
use crate::runs::{RunType, run_id};
use crate::scalar::{DateTime, Json, Scalar};
use crate::servers::{ServerType, ToolChangeType, ToolType};
use sentinel_actors::internal::ExplainRequest;

pub(crate) struct Query;

/// The page size for audit records and policy replays, which are read by programs.
const BULK_PAGE_SIZE: usize = 2000;

fn parsed<T: FromStr>(name: &str, text: Option<String>) -> Result<Option<T>, Error> {
    text.map(|text| text.trim().parse().map_err(|_| Error::Invalid(format!("{text:.80} is not a valid {name}"))))
        .transpose()
}

/// Whom a key belongs to.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
struct ViewerType {
    name: String,
    /// agent, viewer, approver or admin.
    role: String,
}

/// The config of the node that answers.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
struct ConfigStatusType {
    /// How many configs this process has applied.
    version: i32,
    applied_at: DateTime,
    /// Why the newest config is not in force. It is tried again until it is.
    error: Option<String>,
}

fn timeout(seconds: i32) -> std::time::Duration {
    std::time::Duration::from_secs(seconds.clamp(0, 60).unsigned_abs().into())
}

async fn record(context: &Context, id: &str) -> Result<CallRecord, Error> {
    context.runtime.call(context.principal(), call_id(id)?).await
}

/// An agent sees only its own work. Lists are newest first, and hold at most 1000.
#[graphql_object(context = Context, scalar = Scalar)]
impl Query {
    fn ping() -> &'static str {
        "pong"
    }

    async fn runs(context: &Context, #[graphql(default = 20)] limit: i32) -> Result<Vec<RunType>> {
        let (viewer, limit) = (context.principal(), page_size(limit)?);
        let calls = context.calls("runs", CallFilter { is_outside_runs: true, limit, ..CallFilter::default() }).await?;
        let agents =
            async { Ok(context.runtime.runs(viewer, None, limit).await?.into_iter().map(RunType::Agent).collect()) };
        let mut runs: Vec<_> = context.load("runs", agents).await?;
        runs.extend(calls.into_iter().map(|call| RunType::Call(call.into())));
        runs.sort_by_key(|run| std::cmp::Reverse(run.created_at().0));
        runs.truncate(limit);
        Ok(runs)
    }

    /// Only the runs that have a task. `after` is the id of the last one on the page before.
    async fn agent_runs(
        context: &Context,
        live: Option<bool>,
        after: Option<String>,
        #[graphql(default = 20)] limit: i32,
    ) -> Result<Vec<RunType>> {
        let filter = JobFilter { is_live: live, after, limit: page_size(limit)?, ..JobFilter::default() };
        let runs = context.runtime.jobs().runs_where(context.principal(), filter);
        context.load("agentRuns", async { Ok(runs.await?.into_iter().map(RunType::Agent).collect()) }).await
    }

    /// Waits up to `seconds` (at most 60) for a run to end or to have more than `steps` steps.
    async fn await_run(
        context: &Context,
        id: String,
        steps: i32,
        #[graphql(default = 25)] seconds: i32,
    ) -> Result<RunType> {
        let (runtime, viewer, id) = (&context.runtime, context.principal(), run_id(&id)?);
        let moved = runtime.jobs().watch_run(viewer, id, |run| int(run.step_count()) > steps);
        let run = match tokio::time::timeout(timeout(seconds), moved).await {
            Ok(run) => run?,
            Err(_) => runtime.run(viewer, id).await?,
        };
        context.charged("awaitRun", RunType::Agent(run)).await
    }

    async fn run(context: &Context, id: String) -> Result<Option<RunType>> {
        let read = async {
            match optional(async { context.runtime.run(context.principal(), run_id(&id)?).await }.await)? {
                Some(run) => Ok(Some(RunType::Agent(run))),
                None => optional(record(context, &id).await.map(|call| RunType::Call(call.into()))),
            }
        };
        context.load("run", read).await
    }

    async fn decisions(context: &Context, #[graphql(default = 20)] limit: i32) -> Result<Vec<DecisionType>> {
        let filter = CallFilter { limit: page_size(limit)?, ..CallFilter::default() };
        Ok(context.calls("decisions", filter).await?.iter().map(DecisionType::of).collect())
    }

    async fn pending_approvals(context: &Context, #[graphql(default = 20)] limit: i32) -> Result<Vec<ToolCallType>> {
        let filter =
            CallFilter { status: Some(CallStatus::Pending), limit: page_size(limit)?, ..CallFilter::default() };
        Ok(context.calls("pendingApprovals", filter).await?.into_iter().map(ToolCallType).collect())
    }

    fn viewer(context: &Context) -> ViewerType {
        ViewerType { name: context.principal().name().into(), role: context.principal().role().to_string() }
    }

    /// Whether the newest config is in force. Not for agents.
    fn config_status(context: &Context) -> Result<ConfigStatusType> {
        context.principal().require(Role::Viewer, "see the config's status")?;
        let ConfigStatus { version, applied_at, error } = context.runtime.config().status();
        Ok(ConfigStatusType { version: int(version), applied_at: applied_at.into(), error })
    }

    /// `toolName` may hold `*`, an empty `session` stands for none, and `idPart` is any part of an id. A page searches at most 100,000 calls and holds about 8 MiB, so it can be short or empty and still have a `next`.
    #[expect(clippy::too_many_arguments, reason = "they are the field's")]
    async fn tool_calls(
        context: &Context,
        status: Option<String>,
        decision: Option<String>,
        principal: Option<String>,
        tool_name: Option<String>,
        client: Option<String>,
        session: Option<String>,
        id_part: Option<String>,
        since: Option<DateTime>,
        until: Option<DateTime>,
        after: Option<String>,
        #[graphql(default = 20)] limit: i32,
    ) -> Result<ToolCallPage> {
        let filter = CallFilter {
            status: parsed("status", status)?,
            decision: parsed("decision", decision)?,
            principal,
            name: tool_name,
            client,
            session,
            id_part,
            since: since.map(|time| time.0),
            until: until.map(|time| time.0),
            after: parsed("cursor", after)?,
            limit: page_size(limit)?,
            ..CallFilter::default()
        };
        let (calls, next) = context.call_page("toolCalls", filter.clone()).await?;
        Ok(ToolCallPage { calls: calls.into_iter().map(ToolCallType).collect(), next, filter })
    }

    /// Who has calls waiting, and how many. The largest groups come first.
    async fn held_groups(context: &Context, #[graphql(default = 100)] limit: i32) -> Result<Vec<HeldGroupType>> {
        let groups =
            context.search(context.runtime.history().held_groups(context.principal(), page_size(limit)?)).await?;
        context.charged("heldGroups", groups.into_iter().map(Into::into).collect()).await
    }

    /// The calls that last stopped waiting for a person; at most 100.
    async fn recently_decided(context: &Context, #[graphql(default = 20)] limit: i32) -> Result<Vec<ToolCallType>> {
        let calls = context.runtime.history().recently_decided(context.principal(), page_size(limit)?.min(100));
        Ok(context
            .charged("recentlyDecided", context.search(calls).await?)
            .await?
            .into_iter()
            .map(ToolCallType)
            .collect())
    }

    /// The grants that hold.
    async fn grants(context: &Context) -> Result<Vec<GrantType>> {
        let grants = context.search(context.runtime.grants(context.principal())).await?;
        context.charged("grants", grants.into_iter().map(Into::into).collect()).await
    }

    /// `after` is the id of the last one on the page before.
    async fn changes(
        context: &Context,
        after: Option<String>,
        #[graphql(default = 20)] limit: i32,
    ) -> Result<Vec<ChangeType>> {
        let changes = context.runtime.history().changes(context.principal(), after.as_deref(), page_size(limit)?);
        context.load("changes", async { Ok(changes.await?.into_iter().map(Into::into).collect()) }).await
    }

    /// The last `minutes`, in about this many stretches of whole minutes, oldest first.
    async fn decision_counts(
        context: &Context,
        #[graphql(default = 60)] minutes: i32,
        #[graphql(default = 60)] buckets: i32,
    ) -> Result<Vec<DecisionCountType>> {
        history::decision_counts(context, minutes, buckets).await
    }

    /// In the order they are tried. The last is the default.
    async fn policy_rules(context: &Context) -> Result<Vec<RuleType>> {
        Ok(context.runtime.policy().rules(context.principal()).await?.into_iter().map(Into::into).collect())
    }

    /// How many calls were blocked before any rule was asked. With the rules' hits, that makes all calls.
    async fn blocked_before_rules(context: &Context) -> Result<f64> {
        Ok(context.runtime.policy().unruled_calls(context.principal()).await? as f64)
    }

    /// What a principal has read. By default it is the caller.
    async fn context(context: &Context, principal: Option<String>) -> Result<ContextType> {
        let (viewer, contexts) = (context.principal(), context.runtime.contexts());
        context
            .load("context", async {
                Ok(contexts.of(viewer, principal.unwrap_or_else(|| viewer.name().into())).await?.into())
            })
            .await
    }

    /// The contexts of the 200 principals that were active last.
    async fn contexts(context: &Context) -> Result<Vec<ContextType>> {
        let all = context.runtime.contexts().all(context.principal());
        context.load("contexts", async { Ok(all.await?.into_iter().map(Into::into).collect()) }).await
    }

    /// Whether a call of this name over MCP would reach one of Sentinel's servers.
    fn offers_tool(context: &Context, name: String) -> bool {
        context.runtime.calls().offers_tool(&name)
    }

    /// What would be decided if `principal` made this call. Nothing runs, and nothing is recorded. `kind` is tool, prompt or resource. `groups` stand in for those of a token. `context`, as `{labels, vouched, prompted}`, stands in for what the principal has read.
    #[expect(clippy::too_many_arguments, reason = "they are the arguments of the GraphQL field")]
    async fn explain_tool_call(
        context: &Context,
        tool: String,
        #[graphql(default = Json::empty_object())] args: Json,
        principal: Option<String>,
        agent_role: Option<String>,
        kind: Option<String>,
        groups: Option<Vec<String>>,
        #[graphql(name = "context")] given: Option<Json>,
    ) -> Result<ExplanationType> {
        let arguments = args.into_text().parse().map_err(|error| Error::Invalid(format!("args: {error}")))?;
        let (caller, kind) = (
            principal.filter(|name| !name.is_empty()).unwrap_or_else(|| "local".into()),
            parsed("kind", kind)?.unwrap_or_default(),
        );
        let caller =
            Principal::agent(&caller).with_claims(groups.map(|groups| Claims { groups, ..Claims::default() }.into()));
        let given = given
            .map(|given| serde_json::from_str(&given.into_text()))
            .transpose()
            .map_err(|error| Error::Invalid(format!("context: {error}")))?;
        let call = ExplainRequest { caller, agent_role, kind, name: tool.trim().into(), arguments, context: given };
        Ok(context.runtime.policy().explain(context.principal(), call).await?.into())
    }

    /// Judges a page of recorded calls, newest first, by a candidate `policy`: the `[policy]` table of a config file, as JSON.
    async fn replay_policy(
        context: &Context,
        policy: Json,
        since: Option<DateTime>,
        after: Option<String>,
    ) -> Result<ReplayPage> {
        let filter = CallFilter {
            since: since.map(|time| time.0),
            after: parsed("cursor", after)?,
            limit: BULK_PAGE_SIZE,
            ..CallFilter::default()
        };
        Ok(context.runtime.policy().replay(context.principal(), policy.into_text(), filter).await?.into())
    }

    /// A JSON array of the records that follow the one with the id `after`, chain by chain. It is empty only at the end.
    async fn audit_records(context: &Context, after: Option<String>) -> Result<Json> {
        let records = context.runtime.history().audit_records(context.principal(), after.as_deref(), BULK_PAGE_SIZE);
        context.load("auditRecords", async { Ok(Json::new(&json::raw(&records.await?))) }).await
    }

    async fn audit_record_count(context: &Context) -> Result<f64> {
        Ok(context.runtime.history().audit_record_count(context.principal()).await? as f64)
    }

    /// The newest record of each chain, as `NODE:NUMBER:HASH`.
    async fn audit_heads(context: &Context) -> Result<Vec<String>> {
        Ok(context.runtime.history().audit_heads(context.principal()).await?)
    }

    /// One step of checking history. `heads` are earlier `auditHeads`, one a line, which the first step compares.
    async fn verify_audit(context: &Context, after: Option<String>, heads: Option<String>) -> Result<VerificationType> {
        Ok(context
            .runtime
            .history()
            .verify(context.principal(), after.as_deref(), &heads.unwrap_or_default())
            .await?
            .into())
    }

    /// The tools that are withheld until their new definitions are accepted.
    async fn tool_changes(context: &Context) -> Result<Vec<ToolChangeType>> {
        Ok(context.runtime.catalog().tool_changes(context.principal()).await?.into_iter().map(Into::into).collect())
    }

    async fn tool_call(context: &Context, id: String) -> Result<Option<ToolCallType>> {
        Ok(context.load("toolCall", async { optional(record(context, &id).await) }).await?.map(ToolCallType))
    }

    /// Waits up to `seconds` (at most 60) for a held call to end, and gives its outcome so far.
    async fn await_tool_call(
        context: &Context,
        tool_call_id: String,
        #[graphql(default = 25)] seconds: i32,
    ) -> Result<AtOnce<ToolDecision>> {
        let id = call_id(&tool_call_id)?;

        let ended = context.runtime.calls().wait_for_end(context.principal(), id);
        let _ = tokio::time::timeout(timeout(seconds), ended).await;
        let outcome = async {
            Ok(ToolDecision::Of(
                context.runtime.calls().outcome(context.principal(), &record(context, &tool_call_id).await?).await?,
            ))
        };
        context.load("awaitToolCall", outcome).await.map(ToolDecision::at_once)
    }

    /// With `live`, only the tasks that have or have not ended.
    async fn polls(
        context: &Context,
        live: Option<bool>,
        after: Option<String>,
        #[graphql(default = 20)] limit: i32,
    ) -> Result<Vec<PollType>> {
        let filter = JobFilter { is_live: live, after, limit: page_size(limit)?, ..JobFilter::default() };
        let polls = context.runtime.jobs().polls_where(context.principal(), filter);
        context.load("polls", async { Ok(polls.await?.into_iter().map(PollType).collect()) }).await
    }

    async fn poll(context: &Context, id: String) -> Result<Option<PollType>> {
        context
            .load("poll", async { optional(context.runtime.poll(context.principal(), &id).await.map(PollType)) })
            .await
    }

    /// With `settle`, the servers that are starting get a few seconds first.
    async fn mcp_servers(context: &Context, #[graphql(default = false)] settle: bool) -> Result<Vec<ServerType>> {
        context.caller.require_unless_local(Role::Viewer, "list the servers")?;
        if settle {
            context.runtime.catalog().settle().await;
        }
        context.runtime.catalog().check_servers().await;
        context
            .charged("mcpServers", context.runtime.catalog().servers().into_iter().map(ServerType::from).collect())
            .await
    }

    async fn login(context: &Context, server_name: String) -> Result<LoginType> {
        Ok(context.runtime.logins().status(context.principal(), &server_name).await?.into())
    }

    /// Every tool of one server, by name.
    async fn mcp_tools(context: &Context, server_name: String) -> Result<Vec<ToolType>> {
        context.caller.require_unless_local(Role::Viewer, "list a server's tools")?;
        let tools = context.runtime.catalog().tools_of(&server_name).await;
        context.charged("mcpTools", tools.into_iter().map(ToolType).collect()).await
    }

    /// The tools that policy could let the caller use. With `all`, whoever may list the servers gets the rest too.
    async fn tools(context: &Context, #[graphql(default = false)] all: bool) -> Result<Vec<ToolType>> {
        let read = async {
            let tools = match all && context.caller.require_unless_local(Role::Viewer, "list every tool").is_ok() {
                true => context.runtime.catalog().all_tools().await,
                false => context.runtime.catalog().offered(context.principal(), Kind::Tool).await,
            };
            Ok(tools.into_iter().map(ToolType).collect())
        };
        context.load("tools", read).await
    }
}
