use juniper::graphql_object;
use sentinel_actors::doors::CallFilter;
use sentinel_actors::{CallRecord, Error, Kind, Role};

use crate::calls::{DecisionType, RunType, ToolCallType, ToolDecision};
use crate::context::{Context, Result, call_id, optional, page_size};
use crate::polls::PollType;
use crate::scalar::Scalar;
use crate::servers::{ServerType, ToolType};

pub(crate) struct Query;

async fn newest_calls(context: &Context, limit: i32) -> Result<Vec<CallRecord>> {
    Ok(context
        .runtime
        .calls(context.principal(), CallFilter { limit: page_size(limit)?, ..CallFilter::default() })
        .await?)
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
        Ok(newest_calls(context, limit).await?.into_iter().map(RunType).collect())
    }

    async fn run(context: &Context, id: String) -> Result<Option<RunType>> {
        optional(record(context, &id).await.map(RunType))
    }

    async fn decisions(context: &Context, #[graphql(default = 20)] limit: i32) -> Result<Vec<DecisionType>> {
        Ok(newest_calls(context, limit).await?.iter().map(DecisionType::of).collect())
    }

    async fn pending_approvals(context: &Context, #[graphql(default = 20)] limit: i32) -> Result<Vec<ToolCallType>> {
        Ok(context
            .runtime
            .pending(context.principal(), page_size(limit)?)
            .await?
            .into_iter()
            .map(ToolCallType)
            .collect())
    }

    async fn tool_call(context: &Context, id: String) -> Result<Option<ToolCallType>> {
        optional(record(context, &id).await.map(ToolCallType))
    }

    /// Waits up to `seconds` (at most 60) for a held call to end, and gives its outcome so far.
    async fn await_tool_call(
        context: &Context,
        tool_call_id: String,
        #[graphql(default = 25)] seconds: i32,
    ) -> Result<ToolDecision> {
        let id = call_id(&tool_call_id)?;
        let patience = std::time::Duration::from_secs(seconds.clamp(0, 60).unsigned_abs().into());
        Ok(ToolDecision::Of(
            match tokio::time::timeout(patience, context.runtime.wait(context.principal(), id)).await {
                Ok(outcome) => outcome?,
                Err(_) => context.runtime.outcome(&record(context, &tool_call_id).await?).await?,
            },
        ))
    }

    /// With `live`, only the tasks that have or have not ended.
    async fn polls(
        context: &Context,
        live: Option<bool>,
        #[graphql(default = 20)] limit: i32,
    ) -> Result<Vec<PollType>> {
        Ok(context
            .runtime
            .polls(context.principal(), live, page_size(limit)?)
            .await?
            .into_iter()
            .map(PollType)
            .collect())
    }

    async fn poll(context: &Context, id: String) -> Result<Option<PollType>> {
        optional(context.runtime.poll(context.principal(), &id).await.map(PollType))
    }

    /// With `settle`, the servers that are starting get a few seconds first.
    async fn mcp_servers(context: &Context, #[graphql(default = false)] settle: bool) -> Result<Vec<ServerType>> {
        context.caller.require_unless_local(Role::Approver, "list the servers")?;
        if settle {
            context.runtime.settle().await;
        }
        Ok(context.runtime.servers().into_iter().map(ServerType::from).collect())
    }

    /// Every tool of one server, by name.
    async fn mcp_tools(context: &Context, server_name: String) -> Result<Vec<ToolType>> {
        context.caller.require_unless_local(Role::Approver, "list a server's tools")?;
        Ok(context.runtime.tools_of(&server_name).await.into_iter().map(ToolType).collect())
    }

    /// The tools that policy could let the caller use. With `all`, whoever may list the servers gets the rest too.
    async fn tools(context: &Context, #[graphql(default = false)] all: bool) -> Vec<ToolType> {
        let tools = match all && context.caller.require_unless_local(Role::Approver, "list every tool").is_ok() {
            true => context.runtime.all_tools().await,
            false => context.runtime.offered(context.principal(), Kind::Tool).await,
        };
        tools.into_iter().map(ToolType).collect()
    }
}
