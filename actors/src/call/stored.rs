//! The exact request of a call that waits, and finding its way to the tool again afterwards.

use serde::{Deserialize, Serialize};

use super::Pipeline;
use crate::catalog::{Resolution, Target};
use crate::ledger::{CallMoved, Slot};
use crate::policy::Subject;
use crate::protocol::json;
use crate::types::decision::Decision;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::tool::{Kind, Payload};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredRequest {
    pub kind: Kind,
    /// As the caller spelled it.
    pub spelling: String,
    /// What the spelling led to when the call was judged.
    pub name: String,
    pub fingerprint: String,
    pub definition: Option<String>,
    pub principal: Principal,
    pub agent_role: String,
    pub payload: Payload,
    /// Its outcome will be collected later.
    pub is_detached: bool,
}

impl StoredRequest {
    pub async fn load(pipeline: &Pipeline, call: CallId) -> Result<Self> {
        pipeline
            .ledger
            .unseal(call, Slot::Request)
            .await?
            .ok_or_else(|| Error::Conflict(format!("the call {call} has ended")))
    }

    /// Judges the request again, as things stand now. The error is the move that ends the call.
    pub async fn rejudge(&self, pipeline: &Pipeline, call: CallId) -> Result<Target, Box<CallMoved>> {
        let ending = |status, why: String| Box::new(CallMoved::new(call, status).because(why));
        let blocked = |why: &str| ending(CallStatus::Blocked, format!("Not run, because {why} while the call waited"));
        let target = match pipeline.catalog.resolve(self.kind, &self.spelling).await {
            Resolution::Found(target) => target,
            Resolution::Unavailable(_, why) => return Err(ending(CallStatus::Failed, why)),
            Resolution::Unknown(_) => return Err(blocked(&format!("the {} was withdrawn", self.kind))),
        };
        if target.mount.fingerprint != self.fingerprint || *target.name != self.name {
            return Err(blocked("its server was reconfigured"));
        }
        if target.definition_digest() != self.definition.as_deref() || target.withheld().is_some() {
            return Err(blocked(&format!("the {}'s definition changed", self.kind)));
        }
        let subject = Subject {
            agent_role: &self.agent_role,
            ..target.subject(self.principal.name(), Some(&self.payload.arguments))
        };
        let verdict = pipeline.policy.policy().decide(&subject);
        if verdict.decision == Decision::Block {
            return Err(ending(
                CallStatus::Blocked,
                format!("Not run, because the policy now blocks it: {}", verdict.reason),
            ));
        }
        Ok(target)
    }
}

/// Equal for two requests exactly when the same principal asks the same thing, in whatever key order.
pub(super) fn request_digest(
    pipeline: &Pipeline,
    principal: &Principal,
    kind: Kind,
    name: &str,
    payload: &Payload,
) -> String {
    pipeline
        .ledger
        .keys()
        .digest("request", &[principal.name(), kind.into(), name, &json::canonical(payload.arguments.raw())])
}
