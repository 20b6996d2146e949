//! Following calls, and the MCP requests that go with them.

use std::time::Duration;

use tokio::sync::broadcast;

use super::CallsApi;
use crate::call::{AgentCall, Answers, Outcome, Preview, Release, Subscription};
use crate::ledger::CallRecord;
use crate::protocol::json::RawValue;
use crate::protocol::mcp::{Answer, RpcError};
use crate::types::arguments::Arguments;
use crate::types::error::Result;
use crate::types::ids::CallId;
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::tool::{Kind, Observer, Requester};

impl CallsApi<'_> {
    pub async fn outcome(self, viewer: &Principal, record: &CallRecord) -> Result<Outcome> {
        self.0.calls.outcome(viewer, record).await
    }

    pub async fn preview(self, viewer: &Principal, call: CallId) -> Result<Option<Preview>> {
        self.0.calls.preview(viewer, call).await
    }

    pub async fn wait_observing(self, viewer: &Principal, call: CallId, observer: Option<Observer>) -> Result<Outcome> {
        self.0.calls.wait(viewer, call, observer).await
    }

    /// Waits until a call no longer has this status.
    pub async fn wait_for_move(self, viewer: &Principal, call: CallId, from: CallStatus) -> Result<CallRecord> {
        self.0.calls.watch(viewer, call, None, |status| status != from).await
    }

    /// Waits until a call has ended or has a question, without loading its result.
    pub async fn wait_for_end(self, viewer: &Principal, call: CallId) -> Result<CallRecord> {
        self.0.calls.watch(viewer, call, None, |status| !status.is_in_progress()).await
    }

    /// Notes that the caller has the outcome of its held call, so that a repeat of the request is a new call.
    pub async fn collected(self, call: CallId) -> Result<()> {
        self.0.ledger().stop_joining(call).await
    }

    pub async fn release(self, call: &AgentCall, wait: Duration) -> Result<Release> {
        self.0.calls.release(call, wait).await
    }

    pub async fn report(self, call: &AgentCall, result: &str, is_error: bool) -> Result<Option<CallId>> {
        self.0.calls.report(call, result, is_error).await
    }

    /// Whether an MCP client of this node could call a tool of this name. No server is started to find out.
    pub fn offers_tool(self, name: &str) -> bool {
        self.0
            .calls
            .pipeline
            .catalog
            .index()
            .resolve(Kind::Tool, name)
            .target()
            .is_some_and(|target| !target.mount.is_run_by_caller)
    }

    pub async fn answer(self, answers: Answers) -> Result<Outcome> {
        self.0.calls.answer(answers).await
    }

    pub async fn exact_arguments(self, viewer: &Principal, call: CallId) -> Result<Option<Arguments>> {
        self.0.calls.exact_arguments(viewer, call).await
    }

    /// The ids of the calls that are held from now on, on any node.
    pub fn held_events(self) -> broadcast::Receiver<CallId> {
        self.0.calls.pipeline.held_events.subscribe()
    }

    pub async fn complete(self, requester: Requester, params: &RawValue) -> Option<Answer> {
        self.0.calls.pipeline.complete(requester, params).await
    }

    pub async fn subscribe(self, requester: Requester, uri: &str) -> Result<Subscription, RpcError> {
        self.0.calls.pipeline.subscribe(requester, uri).await
    }
}
