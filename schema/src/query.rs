use juniper::graphql_object;
use sentinel_actors::doors::{CallFilter, JobFilter};
use sentinel_actors::{CallRecord, Error, Kind, Role};

use crate::calls::{DecisionType, ToolCallType, ToolDecision};
use crate::context::{Context, Result, call_id, int, optional, page_size};
use crate::polls::PollType;
use crate::runs::{RunType, run_id};
use crate::scalar::Scalar;
use crate::servers::{ServerType, ToolType};

pub(crate) struct Query;

async fn newest_calls(context: &Context, limit: i32) -> Result<Vec<CallRecord>> {
    Ok(context
        .runtime
        .calls(context.principal(), CallFilter { limit: page_size(limit)?, ..CallFilter::default() })
        .await?)
}

fn patience(seconds: i32) -> std::time::Duration {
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
        let calls =
            context.runtime.calls(viewer, CallFilter { is_outside_runs: true, limit, ..CallFilter::default() }).await?;
        let agents = context.runtime.runs(viewer, None, limit).await?.into_iter().map(RunType::Agent);
        let mut runs: Vec<_> = calls.into_iter().map(|call| RunType::Call(call.into())).chain(agents).collect();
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
        Ok(context.runtime.runs_where(context.principal(), filter).await?.into_iter().map(RunType::Agent).collect())
    }

    /// Waits up to `seconds` (at most 60) for a run to end or to have more than `steps` steps.
    async fn await_run(
        context: &Context,
        id: String,
        steps: i32,
        #[graphql(default = 25)] seconds: i32,
    ) -> Result<RunType> {
        let (runtime, viewer, id) = (&context.runtime, context.principal(), run_id(&id)?);
        let moved = runtime.watch_run(viewer, id, |run| int(run.step_count()) > steps);
        Ok(RunType::Agent(match tokio::time::timeout(patience(seconds), moved).await {
            Ok(run) => run?,
            Err(_) => runtime.run(viewer, id).await?,
        }))
    }

    async fn run(context: &Context, id: String) -> Result<Option<RunType>> {
        match optional(async { context.runtime.run(context.principal(), run_id(&id)?).await }.await)? {
            Some(run) => Ok(Some(RunType::Agent(run))),
            None => optional(record(context, &id).await.map(|call| RunType::Call(call.into()))),
        }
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

        Ok(ToolDecision::Of(
            match tokio::time::timeout(patience(seconds), context.runtime.wait(context.principal(), id)).await {
                Ok(outcome) => outcome?,
                Err(_) => context.runtime.outcome(&record(context, &tool_call_id).await?).await?,
            },
        ))
    }

    /// With `live`, only the tasks that have or have not ended.
    async fn polls(
        context: &Context,
        live: Option<bool>,
        after: Option<String>,
        #[graphql(default = 20)] limit: i32,
    ) -> Result<Vec<PollType>> {
        let filter = JobFilter { is_live: live, after, limit: page_size(limit)?, ..JobFilter::default() };
        Ok(context.runtime.polls_where(context.principal(), filter).await?.into_iter().map(PollType).collect())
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
