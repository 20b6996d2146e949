use std::time::Duration;

use juniper::graphql_object;
use sentinel_actors::internal::{CallSource, Frontend, HttpRegistration, Origin, Payload};
use sentinel_actors::{Arguments, CallId, Error, PollRequest, Proposal, Role, Ruling, RunRequest};

use crate::approvals::grant_request;
use crate::at_once::AtOnce;
use crate::calls::ToolDecision;
use crate::context::{Context, Result, call_id, int};
use crate::hooks::{ReleaseType, agent_call};
use crate::logins::{LoginResult, LogoutResult};
use crate::polls::PollType;
use crate::runs::{RunType, run_id};
use crate::scalar::{Json, Scalar};
use crate::servers::{ServerType, SyncResult};

const MAX_LABEL_CHARS: usize = 64;
const MAX_CALLS_AT_ONCE: usize = 1000;
const MAX_RELEASE_WAIT_MS: i32 = 5000;

pub(crate) struct Mutation;

#[graphql_object(context = Context, scalar = Scalar)]
impl Mutation {
    /// Puts a call to policy, and runs it if it is allowed. Keys of `args` that start with `__` are not sent to
    /// the tool. A repeat with the same `idempotencyKey` gives the first call.
    async fn propose_tool_call(
        context: &Context,
        tool: String,
        #[graphql(default = Json::empty_object())] args: Json,
        idempotency_key: Option<String>,
    ) -> Result<AtOnce<ToolDecision>> {
        let (arguments, source) = read_arguments(&args.into_text());
        let mut proposal =
            Proposal::through(source, context.principal().clone(), tool, Payload { arguments, ..Payload::default() });
        if let Some(key) = idempotency_key {
            proposal = proposal.idempotency_key(key);
        }
        Ok(ToolDecision::Of(context.runtime.propose(proposal).await?).at_once())
    }

    /// Approves a held call, and waits for it to run. Until its rule's quorum is met, it stays PENDING. `approvedBy` is only a label. With `grantSeconds`, the approval also covers later calls whose targets lie in `grantScope`, `{paths, hosts, commands}`, which by default is this call's own.
    async fn approve_tool_call(
        context: &Context,
        tool_call_id: String,
        note: Option<String>,
        approved_by: Option<String>,
        grant_seconds: Option<i32>,
        grant_scope: Option<Json>,
    ) -> Result<AtOnce<ToolDecision>> {
        let ruling = ruling(context, "approve a call", note, approved_by)?;
        let ruling = grant_request(grant_seconds, grant_scope)?.into_iter().fold(ruling, Ruling::grant);
        ToolDecision::of_ruling(
            &tool_call_id,
            async { context.runtime.approve(call_id(&tool_call_id)?, ruling).await }.await,
        )
    }

    async fn deny_tool_call(
        context: &Context,
        tool_call_id: String,
        note: Option<String>,
        approved_by: Option<String>,
    ) -> Result<AtOnce<ToolDecision>> {
        let ruling = ruling(context, "deny a call", note, approved_by)?;
        ToolDecision::of_ruling(
            &tool_call_id,
            async { context.runtime.deny(call_id(&tool_call_id)?, ruling).await }.await,
        )
    }

    /// Approves up to 1000 held calls, which then run oldest first. It does not wait for them. One that is refused has no `finalStatus`.
    async fn approve_tool_calls(
        context: &Context,
        tool_call_ids: Vec<String>,
        note: Option<String>,
    ) -> Result<Vec<AtOnce<ToolDecision>>> {
        let (ruling, ids) = (ruling(context, "approve a call", note, None)?, call_ids(&tool_call_ids)?);
        let results = context.runtime.approve_all(&ids, ruling).await;
        Ok(tool_call_ids.iter().zip(results).map(|(id, result)| ToolDecision::among_several(id, result)).collect())
    }

    async fn deny_tool_calls(
        context: &Context,
        tool_call_ids: Vec<String>,
        note: Option<String>,
    ) -> Result<Vec<AtOnce<ToolDecision>>> {
        let (ruling, mut decisions) = (ruling(context, "deny a call", note, None)?, Vec::new());
        for (text, id) in tool_call_ids.iter().zip(call_ids(&tool_call_ids)?) {
            decisions.push(ToolDecision::among_several(text, context.runtime.deny(id, ruling.clone()).await));
        }
        Ok(decisions)
    }

    /// False if there is no such grant, or it has ended already.
    async fn revoke_grant(context: &Context, id: String) -> Result<bool> {
        context.principal().require(Role::Approver, "revoke a grant")?;
        let Ok(id) = id.parse() else { return Ok(false) };
        Ok(context.runtime.revoke_grant(context.principal(), id).await?)
    }

    /// Withdraws one's own held call.
    async fn cancel_tool_call(context: &Context, tool_call_id: String) -> Result<AtOnce<ToolDecision>> {
        ToolDecision::of_ruling(
            &tool_call_id,
            async { context.runtime.cancel(context.principal(), call_id(&tool_call_id)?).await }.await,
        )
    }

    /// Puts a coding agent's own tool to policy. If it is released, it is recorded as RUNNING, and the agent runs it. A repeat joins a held call, and waits up to `waitMs`, at most 5000, for a person.
    async fn release_agent_call(
        context: &Context,
        call: Json,
        #[graphql(default = 0)] wait_ms: i32,
    ) -> Result<ReleaseType> {
        let wait = Duration::from_millis(wait_ms.clamp(0, MAX_RELEASE_WAIT_MS).unsigned_abs().into());
        Ok(context.runtime.calls().release(&agent_call(call, context.principal())?, wait).await?.into())
    }

    /// Records what the agent says came of a released call, and gives that call's id. It is null if none waits for this report.
    async fn report_agent_call(
        context: &Context,
        call: Json,
        result: String,
        is_error: bool,
    ) -> Result<Option<String>> {
        Ok(context
            .runtime
            .calls()
            .report(&agent_call(call, context.principal())?, &result, is_error)
            .await?
            .map(|id| id.to_string()))
    }

    /// Adds what the user asked for to the caller's own context. False if it was not kept, because the policy has no flow rules.
    async fn record_prompt(context: &Context, text: String) -> Result<bool> {
        Ok(context.runtime.contexts().record_prompt(context.principal(), &text).await?)
    }

    /// Forgets all that a principal has read. False if it had no context.
    async fn clear_context(context: &Context, principal: String) -> Result<bool> {
        Ok(context.runtime.contexts().clear(context.principal(), principal).await?)
    }

    /// Calls a tool every `interval` milliseconds (by default 5000) until its result meets a condition.
    async fn start_poll(
        context: &Context,
        server: String,
        tool: String,
        #[graphql(default = Json::empty_object())] args: Json,
        until: Json,
        interval: Option<f64>,
        timeout: Option<f64>,
    ) -> Result<PollType> {
        let arguments = args.into_text().parse().map_err(|error| Error::Invalid(format!("args: {error}")))?;
        let request =
            PollRequest::new(context.principal().clone(), server, tool, &until.into_text()).arguments(arguments);
        Ok(PollType(context.runtime.start_poll(request.with_timing_ms(interval, timeout)?).await?))
    }

    async fn cancel_poll(context: &Context, id: String) -> Result<PollType> {
        Ok(PollType(context.runtime.cancel_poll(context.principal(), &id).await?))
    }

    /// Gives an agent a task, and returns at once.
    async fn start_run(context: &Context, task: String, orchestrator: Option<String>) -> Result<RunType> {
        let request = RunRequest::new(context.principal().clone(), task).orchestrator(orchestrator.unwrap_or_default());
        Ok(RunType::Agent(context.runtime.start_run(request).await?))
    }

    /// Stops a run, and withdraws its held calls.
    async fn cancel_run(context: &Context, id: String) -> Result<RunType> {
        Ok(RunType::Agent(context.runtime.cancel_run(context.principal(), run_id(&id)?).await?))
    }

    /// Adds an HTTP server, or updates the one with that name or prefix.
    async fn register_mcp_server(
        context: &Context,
        name: String,
        base_url: String,
        tool_prefix: String,
        auth_header: Option<String>,
        auth_token: Option<String>,
    ) -> Result<ServerType> {
        let registration =
            HttpRegistration { name: name.clone(), url: base_url, prefix: tool_prefix, auth_header, auth_token };
        context.runtime.catalog().register(context.principal(), registration).await?;
        let server = context.runtime.catalog().servers().into_iter().find(|server| server.name == name);
        Ok(server.ok_or_else(|| Error::Conflict(format!("the server {name} was replaced meanwhile")))?.into())
    }

    /// Pins a tool's new definition. With the `pin` of the change that was reviewed, no later change can be accepted by mistake.
    async fn accept_tool_change(
        context: &Context,
        server_name: String,
        tool_name: String,
        pin: Option<String>,
    ) -> Result<bool> {
        context.runtime.accept_tool(context.principal(), &server_name, &tool_name, pin.as_deref()).await?;
        Ok(true)
    }

    /// Begins to sign in to a server, and gives the address to open in a browser. `redirectUri` must be on loopback; without it, the browser comes back to the console.
    async fn start_login(context: &Context, server_name: String, redirect_uri: Option<String>) -> Result<String> {
        Ok(context.runtime.logins().begin(context.principal(), &server_name, redirect_uri).await?)
    }

    /// Takes the address that the browser came back to. Only the principal who began a login can finish it.
    async fn finish_login(context: &Context, redirect: String) -> Result<LoginResult> {
        Ok(context.runtime.logins().finish(context.principal(), &redirect).await?.into())
    }

    /// Deletes a login's tokens, and asks their issuer to revoke them.
    async fn logout(context: &Context, server_name: String) -> Result<LogoutResult> {
        let revoked = context.runtime.logins().log_out(context.principal(), &server_name).await?;
        Ok(LogoutResult { was_signed_in: revoked.is_some(), revoked: revoked == Some(true) })
    }

    /// Lists a server's tools afresh. Behind a stdio gateway, a new name makes a new logical server.
    async fn sync_mcp_tools(context: &Context, server_name: String) -> Result<SyncResult> {
        context.caller.require_unless_local(Role::Admin, "sync a server")?;
        let tool_count = int(context.runtime.catalog().sync_as(context.principal(), &server_name).await?);
        Ok(SyncResult { server_name, tool_count })
    }
}

fn call_ids(texts: &[String]) -> Result<Vec<CallId>, Error> {
    if texts.len() > MAX_CALLS_AT_ONCE {
        return Err(Error::Invalid(format!("the limit is {MAX_CALLS_AT_ONCE} calls at once")));
    }
    texts
        .iter()
        .map(|text| text.parse().map_err(|_| Error::Invalid(format!("{text:.80} is not a call's id"))))
        .collect()
}

fn ruling(context: &Context, action: &str, note: Option<String>, claimed_by: Option<String>) -> Result<Ruling> {
    context.principal().require(Role::Approver, action)?;
    Ok(Ruling::by(context.principal().clone())
        .note(note.unwrap_or_default())
        .on_behalf_of(claimed_by.unwrap_or_default()))
}

/// Separates the tool's arguments from the keys that label the run.
fn read_arguments(text: &str) -> (Arguments, CallSource) {
    let mut source = CallSource { origin: Frontend::Graphql.into(), ..CallSource::default() };
    let read = text.parse().and_then(|arguments: Arguments| {
        let mut members = arguments.members();
        if !members.iter().any(|(key, _)| key.starts_with("__")) {
            return Ok(arguments);
        }
        let label = |key| members.string(key).map(|label| label.chars().take(MAX_LABEL_CHARS).collect());
        source.origin = Origin {
            orchestrator: label("__orchestrator"),
            agent_role: label("__agent_role"),
            client: label("__client"),
            session: label("__session"),
            ..Frontend::Graphql.into()
        };
        members.retain(|key| !key.starts_with("__"));
        members.to_raw().try_into()
    });
    source.flaw = read.is_err().then(|| "Invalid JSON in args".into());
    (read.unwrap_or_default(), source)
}
