//! Adds to a principal's context, and shows and clears it.

use std::sync::Arc;

use super::Pipeline;
use super::context::CallContext;
use crate::ledger::{Additions, CallRecord, ContextUpdate};
use crate::policy::{ResultFlow, Subject, stored_prompt};
use crate::types::error::Result;
use crate::types::flow::LabelSource;
use crate::types::ids::CallId;
use crate::types::principal::{Principal, Role};
use crate::types::time::Timestamp;
use crate::types::tool::Reply;

/// One principal's context, as people see it. Prompts and vouched values are only counted.
pub struct ContextInfo {
    pub principal: String,
    pub labels: Vec<Arc<str>>,
    pub sources: Vec<LabelSource>,
    pub prompts: usize,
    pub vouched_values: i64,
    /// When it is forgotten if the principal stays silent.
    pub expires_at: Option<Timestamp>,
    /// Why it cannot be read.
    pub error: Option<String>,
}

/// What one call's result adds to the context of its principal.
pub(super) struct Reading {
    flow: ResultFlow,
    principal: Arc<str>,
    /// The call's name, as its record has it.
    name: Arc<str>,
    call: CallId,
}

impl Reading {
    pub fn of(call: &CallContext, id: CallId, name: &Arc<str>) -> Option<Box<Self>> {
        let policy = Some(&call.snapshot.policy).filter(|policy| policy.forget_after().is_some())?;
        let flow = policy.result_flow(&call.subject())?;
        Some(Box::new(Self { flow, principal: call.request.principal.shared_name(), name: name.clone(), call: id }))
    }

    /// Labels are added when a call starts, since progress reports reach the caller early and the last write may fail.
    /// They are added again with the reply, in case the context was cleared meanwhile.
    pub fn update(&self, pipeline: &Pipeline, reply: Option<&Reply>) -> Box<ContextUpdate> {
        let source = |label: &Arc<str>| LabelSource {
            label: label.clone(),
            name: self.name.clone(),
            call: self.call,
            at: Timestamp::now(),
        };
        let vouched = if let Some(Reply::Result(result)) = reply { self.flow.vouched_in(result) } else { Vec::new() };
        let additions = Additions { sources: self.flow.labels.iter().map(source).collect(), prompt: None, vouched };
        pipeline.ledger.context_update(self.principal.clone(), self.flow.forget_after, additions)
    }
}

/// The update that goes with a new call's first record. `reading` is set if the call is to run.
pub(super) fn on_proposal(
    pipeline: &Pipeline,
    call: &CallContext,
    reading: Option<&Reading>,
) -> Option<Box<ContextUpdate>> {
    let (recalled, forget_after) = (call.recalled.as_ref()?, call.snapshot.policy.forget_after()?);
    let only_activity =
        || pipeline.ledger.context_update(call.request.principal.shared_name(), forget_after, Additions::default());
    let mut update = reading.map_or_else(only_activity, |reading| reading.update(pipeline, None));
    update.decided_by = Some(recalled.context.clone());
    Some(update)
}

impl Pipeline {
    /// A stored reply may be collected long after its call, when the context has been cleared or forgotten.
    pub(super) async fn remember_collected(&self, record: &CallRecord) -> Result<()> {
        let (kind, name) = (record.kind(), &record.proposed.name);
        let subject = Subject { kind, name, server: record.server().unwrap_or_default(), ..Subject::default() };
        let Some(flow) = self.policy.snapshot().policy.result_flow(&subject) else { return Ok(()) };
        let reading =
            Reading { flow, principal: record.proposed.principal.clone(), name: name.clone(), call: record.id() };
        self.ledger.update_context(reading.update(self, None)).await
    }

    /// Returns false if the prompt was not kept, because it is empty or the policy has no use for it.
    pub async fn record_prompt(&self, principal: &Principal, text: &str) -> Result<bool> {
        principal.require(Role::Agent, "record a prompt")?;
        let (prompt, forget_after) = (stored_prompt(text), self.policy.snapshot().policy.forget_after());
        let Some(forget_after) = forget_after.filter(|_| !prompt.is_empty()) else { return Ok(false) };
        let additions = Additions { prompt: Some(prompt.into()), ..Additions::default() };
        self.ledger
            .update_context(self.ledger.context_update(principal.shared_name(), forget_after, additions))
            .await
            .map(|()| true)
    }

    pub async fn context_info(&self, principal: String) -> Result<ContextInfo> {
        let vouched_values = self.ledger.count_vouched(principal.clone()).await?;
        let read = self.ledger.context(&principal.as_str().into()).await;
        let (error, context) = (read.as_ref().err().map(ToString::to_string), read.unwrap_or_default());
        Ok(ContextInfo {
            principal,
            labels: context.labels(),
            sources: context.sources.clone(),
            prompts: context.prompts.len(),
            vouched_values: if context.has_vouched { vouched_values } else { 0 },
            expires_at: (!context.is_empty()).then_some(context.expires_at),
            error,
        })
    }
}
