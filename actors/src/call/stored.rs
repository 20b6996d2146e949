//! A call that waits for a person or for an answer: its exact request, and the checks before it goes on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Pipeline;
use super::context::{Approval, CallContext, CallRequest, RunningCall};
use super::limit::CallPermit;
use crate::catalog::{Resolution, Target};
use crate::ledger::{CallMoved, CallRecord, Origin, Slot};
use crate::protocol::json;
use crate::telemetry::{Span, TraceContext};
use crate::types::decision::{Decision, Verdict};
use crate::types::error::Result;
use crate::types::ids::CallId;
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::tool::{Kind, Payload, Round};

/// This is stored, encrypted, so its fields keep their names.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredRequest {
    pub kind: Kind,
    pub spelling: String,
    /// These three say what the spelling led to when the call was first decided.
    name: String,
    fingerprint: String,
    definition: Option<String>,
    principal: Principal,
    agent_role: String,
    pub payload: Payload,
    is_detached: bool,
    #[serde(default, skip_serializing_if = "TraceContext::is_empty")]
    pub trace: TraceContext,
}

impl StoredRequest {
    pub fn of(request: &CallRequest, target: &Target, is_detached: bool) -> Self {
        Self {
            kind: target.kind,
            spelling: request.spelling.clone(),
            name: target.name.to_string(),
            fingerprint: target.mount.fingerprint.clone(),
            definition: target.definition_digest().map(str::to_owned),
            principal: request.principal.clone(),
            agent_role: request.origin.trusted_role().to_owned(),
            payload: request.payload.clone(),
            is_detached,
            trace: Span::current().context(),
        }
    }
}

pub(super) struct WaitingCall {
    pub record: CallRecord,
    pub stored: StoredRequest,
}

impl WaitingCall {
    /// Loads a call if its signed history proves that it has this status. Anybody who can write to the database can
    /// edit the index, but only a holder of the secret key can sign an event.
    pub async fn verify(pipeline: &Pipeline, id: CallId, status: CallStatus) -> Result<Option<Self>> {
        let Some(record) = pipeline.ledger.verified_call(id).await?.filter(|record| record.status() == status) else {
            return Ok(None);
        };
        Ok(pipeline.ledger.unseal(id, Slot::Request).await?.map(|stored| Self { record, stored }))
    }

    /// The request to put through the pipeline again.
    pub fn request(&self) -> CallRequest {
        let StoredRequest { kind, spelling, principal, agent_role, payload, .. } = &self.stored;
        CallRequest {
            kind: *kind,
            spelling: spelling.clone(),
            principal: principal.clone(),
            origin: Origin { agent_role: Some(agent_role.clone()), ..self.record.origin().clone() },
            payload: payload.clone(),
            approval: match self.record.review() {
                Some(_) => Approval::Granted,
                None => Approval::Impossible("a call that has already begun"),
            },
            flaw: None,
            is_hypothetical: false,
            is_explained: false,
            context: Default::default(),
        }
    }

    /// Checks that the call is still allowed, and still leads to the same tool. The error is the event that ends it.
    pub fn check(&self, call: &CallContext, verdict: &Verdict) -> Result<Target, Box<CallMoved>> {
        let StoredRequest { kind, name, fingerprint, definition, .. } = &self.stored;
        let end = |status, why: String| Err(Box::new(CallMoved::new(self.record.id(), status).because(why)));
        let changed = |what: &str| end(CallStatus::Blocked, format!("Not run, because {what} while the call waited"));
        match &call.resolution {
            Resolution::Unavailable(_, why) => end(CallStatus::Failed, why.clone()),
            Resolution::Unknown(_) => changed(&format!("the {kind} was withdrawn")),
            Resolution::Found(target) if target.mount.fingerprint != *fingerprint || *target.name != **name => {
                changed("its server was reconfigured")
            }
            Resolution::Found(target) if !target.is_defined_as(definition.as_deref()) => {
                changed(&format!("the {kind}'s definition changed"))
            }
            Resolution::Found(_)
                if verdict.restricts_approval()
                    && verdict.missing_approvals(self.record.approvers(), &call.snapshot.access) > 0 =>
            {
                changed("its approvers' keys, or the rule on who must approve it, changed")
            }
            Resolution::Found(target) if verdict.decision == Decision::Allow => Ok(target.clone()),
            Resolution::Found(_) => {
                end(CallStatus::Blocked, format!("Not run, because the policy now blocks it: {}", verdict.reason))
            }
        }
    }

    pub fn running(&self) -> CallMoved {
        CallMoved::new(self.record.id(), CallStatus::Running)
    }

    pub fn into_running(
        self,
        call: Box<CallContext>,
        target: Target,
        permit: Option<CallPermit>,
        answers: Option<Round>,
    ) -> Box<RunningCall> {
        let is_detached = self.stored.is_detached || answers.is_none();
        let mut running = RunningCall::resumed(call, target, &self.record, answers);
        (running.is_detached, running.permit) = (is_detached, permit);
        running
    }
}

/// A call that waits for a person, as the present policy judges it.
pub(super) struct HeldCall {
    pub waiting: WaitingCall,
    pub call: Box<CallContext>,
    pub verdict: Arc<Verdict>,
}

impl HeldCall {
    /// Returns `None` unless signed history proves that the call is held.
    pub async fn judge(pipeline: &Pipeline, id: CallId) -> Result<Option<Self>> {
        let Some(waiting) = WaitingCall::verify(pipeline, id, CallStatus::Pending).await? else { return Ok(None) };
        let request = CallRequest { approval: Approval::Possible, is_explained: true, ..waiting.request() };
        let (call, mut verdict) = Box::pin(pipeline.judge(request.into())).await;
        let StoredRequest { fingerprint, definition, .. } = &waiting.stored;
        let is_same =
            |target: &Target| target.mount.fingerprint == *fingerprint && target.is_defined_as(definition.as_deref());
        if !matches!(&call.resolution, Resolution::Found(target) if is_same(target)) {
            verdict = Arc::new(Verdict::block("This Sentinel does not have the call's tool as it was"));
        }
        Ok(Some(Self { waiting, call, verdict }))
    }

    /// The verdict that says who may approve. If this node cannot judge the call, that is the recorded one. The node that
    /// runs the call asks its own policy again.
    pub fn terms(&self) -> &Verdict {
        if self.verdict.decision == Decision::Block { self.waiting.record.verdict() } else { &self.verdict }
    }
}

/// Two requests have the same digest exactly when the same principal asks the same thing, in whatever key order.
pub(super) fn request_digest(
    pipeline: &Pipeline,
    principal: &Principal,
    kind: Kind,
    name: &str,
    payload: &Payload,
) -> String {
    let arguments = json::canonical(payload.arguments.raw());
    pipeline.ledger.keys().digest("request", &[principal.name(), kind.into(), name, &arguments])
}
