//! A coding agent's own tools. Its hook asks before each call, the agent runs the tool, and the hook reports the outcome.

use std::time::Duration;

use super::context::{CallRequest, RunningCall};
use super::filter::filter;
use super::limit::CallPermit;
use super::proposal::RetryKeys;
use super::record::{self, Recorded};
use super::resolve::resolve;
use super::send::Response;
use super::stored::WaitingCall;
use super::{Calls, Outcome, Pipeline};
use crate::ledger::{CallRecord, Frontend, Origin, ReleaseKeys, Runner};
use crate::protocol::json::{self, Object};
use crate::telemetry::Span;
use crate::types::arguments::Arguments;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::{Principal, Role};
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::{Kind, Reply};

/// A hook must answer within the 600 seconds that it is installed with.
const MAX_HOLD: Duration = Duration::from_secs(540);
/// How often a request may lose an approved call to an identical request before it gives up.
const MAX_ATTEMPTS: usize = 8;
const MACHINE_KEY: &str = "machine";

/// One use of a coding agent's tool, as its hook describes it.
pub struct AgentCall {
    pub principal: Principal,
    pub tool: String,
    pub arguments: Arguments,
    pub agent: String,
    pub session: String,
    /// The agent's own id for this use, if it has one.
    pub use_id: Option<String>,
    /// The same for any two events about the same tool and arguments. Without an id, this matches an outcome to its call.
    pub signature: String,
    /// The name of the machine that the agent runs on.
    pub machine: String,
}

pub struct Release {
    pub outcome: Outcome,
    /// Whether the agent may run the tool.
    pub is_released: bool,
    /// How long a hook is to wait for a person.
    pub hold: Duration,
}

impl AgentCall {
    fn request(&self, tool: &str) -> CallRequest {
        let origin =
            Origin { client: Some(self.agent.clone()), session: Some(self.session.clone()), ..Frontend::Hook.into() };
        let mut request = CallRequest::new(Kind::Tool, tool, self.principal.clone(), origin, self.arguments.clone());
        request.payload.extra = Some(Object::new().with(MACHINE_KEY, &self.machine).to_raw());
        request
    }

    fn report_key(&self, pipeline: &Pipeline) -> String {
        let own = self.use_id.as_ref().unwrap_or(&self.signature);
        pipeline.ledger.keys().digest("report", &[self.principal.name(), &self.session, own])
    }

    fn idempotency_key(&self) -> Option<String> {
        let arguments = json::canonical(self.arguments.raw());
        Some(json::text(&("hook", &self.session, self.use_id.as_ref()?, &self.tool, arguments)))
    }
}

/// Whether the paths of a coding agent's call are those of this machine.
pub(super) fn is_on_this_machine(request: &CallRequest) -> bool {
    let extra = Object::open_or_empty(request.payload.extra.as_deref());
    extra.string(MACHINE_KEY).is_some_and(|machine| machine == rustix::system::uname().nodename().to_string_lossy())
}

impl Calls {
    /// Decides a call, and records it as running if the agent may run it. A held call is waited for up to `wait`.
    pub async fn release(&self, call: &AgentCall, wait: Duration) -> Result<Release> {
        let pipeline = &self.pipeline;
        pipeline.check_hooks(&call.principal)?;
        let idempotency_key = call.idempotency_key();
        let repeat = idempotency_key.as_ref().map(|key| record::repeat_key(pipeline, &call.principal, key));
        let keys = ReleaseKeys { repeat, report: call.report_key(pipeline) };
        let retry = RetryKeys { idempotency_key, joins_held: true, release: Some(keys.clone()) };
        for _ in 0..MAX_ATTEMPTS {
            let span = Span::execute_tool(&Span::current());
            let answer = match Box::pin(span.scope(pipeline.admit(call.request(&call.tool).into(), &retry))).await? {
                Recorded::Running(running) => Some((pipeline.leave_to_caller(*running), true)),
                Recorded::NotRunning(outcome) => Some((outcome, false)),
                Recorded::Repeats(repeat) => Box::pin(pipeline.join(repeat.first, &keys, wait)).await?,
            };
            if let Some((outcome, is_released)) = answer {
                outcome.describe_in(&span);
                return Ok(Release {
                    outcome,
                    is_released,
                    hold: pipeline.policy.snapshot().approvals.hold.min(MAX_HOLD),
                });
            }
        }
        Err(Error::Conflict("identical calls keep taking this call's approval; try again".into()))
    }

    /// Records what the agent says came of a call. Returns `None` if no released call waits for this report.
    pub async fn report(&self, report: &AgentCall, result: &str, is_error: bool) -> Result<Option<CallId>> {
        let pipeline = &self.pipeline;
        pipeline.check_hooks(&report.principal)?;
        let Some(id) = pipeline.ledger.take_report_key(report.report_key(pipeline)).await? else { return Ok(None) };
        let record = pipeline.record(id).await?;
        let call = resolve(pipeline, report.request(record.name()).into()).await;
        let target = call.target().cloned().ok_or_else(hooks_are_off)?;
        let mut running = RunningCall::resumed(call, target, &record, None);
        running.duration = Timestamp::now().since(record.updated_at());
        let reply = if is_error { Reply::tool_error(result) } else { Reply::text(result) };
        let (event, reply) = filter(&pipeline.catalog, &mut running, Response::Replied(reply));
        record::outcome(pipeline, running, event, reply).await;
        pipeline.throttle.end_released(id);
        Ok(Some(id))
    }
}

fn hooks_are_off() -> Error {
    Error::Unavailable("hooks are off; set `hooks = true` under [builtins] in Sentinel's config".into())
}

fn has_run(record: &CallRecord) -> bool {
    record.timeline().any(|entry| entry.status == CallStatus::Running)
}

impl Pipeline {
    fn check_hooks(&self, principal: &Principal) -> Result<()> {
        principal.require(Role::Agent, "call a tool")?;
        self.catalog
            .index()
            .listings
            .iter()
            .any(|listing| listing.mount.is_run_by_caller)
            .then_some(())
            .ok_or_else(hooks_are_off)
    }

    fn leave_to_caller(&self, RunningCall { outcome, permit, .. }: RunningCall) -> Outcome {
        permit.into_iter().for_each(|permit| self.throttle.keep_for_released(outcome.id, permit.into_limits()));
        outcome
    }

    /// Follows the earlier call that a request repeats. Returns `None` if that was released to another request.
    async fn join(&self, first: CallId, keys: &ReleaseKeys, wait: Duration) -> Result<Option<(Outcome, bool)>> {
        let decided = tokio::time::timeout(wait, self.wait_until(first, None, |status| status != CallStatus::Pending));
        let record = if let Ok(decided) = decided.await { decided? } else { self.record(first).await? };
        let outcome = Outcome::from_record(&record, None);
        match record.status() {
            CallStatus::Pending => Ok(Some((outcome, false))),
            CallStatus::Approved => self.claim(first, keys).await,
            _ if has_run(&record) => Ok(self.ledger.is_released_to(first, keys).await?.then_some((outcome, true))),
            _ => self.ledger.stop_joining(first).await.map(|()| Some((outcome, false))),
        }
    }

    /// Judges an approved call again, and releases it. Returns `None` if it has moved on meanwhile.
    async fn claim(&self, id: CallId, keys: &ReleaseKeys) -> Result<Option<(Outcome, bool)>> {
        let Some(waiting) = WaitingCall::verify(self, id, CallStatus::Approved).await? else {
            return record::unverified_approval(self, id).await.map(|()| None);
        };
        let (call, verdict) = self.judge(waiting.request().into()).await;
        let target = match waiting.check(&call, &verdict) {
            Ok(target) => target,
            Err(refusal) => {
                return record::leave_wait(self, &waiting, &call, *refusal, Runner::Node).await.map(|_| None);
            }
        };
        let permit = match CallPermit::after_waiting(self, &call, &target) {
            Ok(permit) => permit,
            Err(full) => {
                return Ok(Some((
                    Outcome { detail: Some(full.reason), ..Outcome::from_record(&waiting.record, None) },
                    false,
                )));
            }
        };
        let is_claimed =
            record::leave_wait(self, &waiting, &call, waiting.running(), Runner::ReleasedTo(keys.clone())).await?;
        Ok(is_claimed.then(|| (self.leave_to_caller(*waiting.into_running(call, target, Some(permit), None)), true)))
    }
}
