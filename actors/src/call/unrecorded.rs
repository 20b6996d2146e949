//! Completions and resource subscriptions. They are not recorded and cannot wait for a person, but they carry a
//! caller's text to a server, so they are sent only if the call that they lead to would be allowed outright.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use serde_json::json;

use super::context::Approval;
use super::filter::mask_error;
use super::{CallRequest, Pipeline};
use crate::catalog::{Mount, Resolution, Target, names};
use crate::ledger::Frontend;
use crate::protocol::json::{Object, RawValue, fold_case};
use crate::protocol::mcp::{Answer, RpcError, code};
use crate::redact::MaskCounts;
use crate::types::arguments::Arguments;
use crate::types::decision::Decision;
use crate::types::principal::{Principal, Role};
use crate::types::tool::{Kind, Requester};

/// Keeps a resource watched until it is dropped.
pub struct Subscription {
    mount: Weak<Mount>,
    server: Arc<str>,
    own_uri: Arc<str>,
    principal: Arc<str>,
}

impl Subscription {
    pub fn covers(&self, server: &str, uri: &str, only_for: Option<&str>) -> bool {
        *self.server == *server && *self.own_uri == *uri && only_for.is_none_or(|name| *name == *self.principal)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.mount.upgrade().inspect(|mount| mount.server.unwatch(&self.own_uri, &self.principal));
    }
}

enum Refusal {
    /// The caller's lists do not have the name, or its server is down.
    Unreachable(RpcError),
    NotAllowed(String),
}

impl Pipeline {
    async fn allowed(&self, by: &Principal, kind: Kind, name: &str, arguments: Arguments) -> Result<Target, Refusal> {
        let request = CallRequest::new(kind, name, by.clone(), Frontend::Mcp.into(), arguments);
        let approval = Approval::Impossible("a completion or a subscription");
        let (call, verdict) = self.judge(Box::new(CallRequest { approval, ..request })).await;
        match call.resolution {
            Resolution::Found(target) if verdict.decision == Decision::Allow => Ok(target),
            Resolution::Found(target) if by.has(Role::Agent) && self.could_permit(by, &target) => {
                Err(Refusal::NotAllowed(verdict.reason.clone()))
            }
            Resolution::Unavailable(_, why) => Err(Refusal::Unreachable(RpcError::new(code::NOT_CARRIED_OUT, why))),
            _ => {
                let why = format!("Unknown {kind}, or one that policy blocks: {name:.200}");
                Err(Refusal::Unreachable(RpcError::invalid_params(why)))
            }
        }
    }

    /// Answers `completion/complete`. `None` means that there is nothing to suggest.
    pub async fn complete(&self, requester: Requester, params: &RawValue) -> Option<Answer> {
        let params = Object::open_or_empty(Some(params));
        let (reference, argument) = (params.child("ref"), params.child("argument"));
        let (kind, kind_name) = match reference.string("type").as_deref() {
            Some("ref/resource") => (Kind::Resource, "ref/resource"),
            _ => (Kind::Prompt, "ref/prompt"),
        };
        let name = reference.string(kind.name_member()).unwrap_or_default();
        let [typed_name, typed_value] = ["name", "value"].map(|key| argument.read::<String>(key).unwrap_or_default());
        let mut earlier: BTreeMap<String, String> = params.child("context").read("arguments").unwrap_or_default();
        earlier.remove(&typed_name);
        let mut values = earlier.clone();
        values.insert(typed_name.clone(), typed_value.clone());

        let by = &requester.principal;
        let target = match self.allowed(by, kind, &name, Arguments::new(&values).ok()?).await {
            Ok(target) => target,
            Err(Refusal::Unreachable(error)) => return Some(Err(error)),
            Err(Refusal::NotAllowed(_)) => return None,
        };
        if kind == Kind::Resource {
            self.allowed(by, kind, &names::fill_template(&name, &values), Arguments::default()).await.ok()?;
        }
        // These three are rebuilt from what was decided, so that no spelling of a key can carry a second value.
        let mut sent = params.clone();
        sent.retain(|key| !["ref", "argument", "context"].iter().any(|name| fold_case(key).eq(name.chars())));
        sent.set("ref", &json!({"type": kind_name, kind.name_member(): target.own_name}));
        sent.set("argument", &json!({"name": typed_name, "value": typed_value}));
        if params.has("context") {
            sent.set("context", &json!({"arguments": earlier}));
        }
        let masker = self.policy.snapshot().policy.masker(&target.subject(by.name()), &target.mount.secrets);
        let answer = target.mount.server.complete(sent, requester).await?;
        let Some(masker) = masker else { return Some(answer) };
        let counts = &mut MaskCounts::new();
        Some(match answer {
            Ok(result) => Ok(masker.message(result, counts)),
            Err(error) => Err(mask_error(&masker, error, counts)),
        })
    }

    pub async fn subscribe(&self, requester: Requester, uri: &str) -> Result<Subscription, RpcError> {
        let allowed = self.allowed(&requester.principal, Kind::Resource, uri, Arguments::default()).await;
        let target = allowed.map_err(|refusal| match refusal {
            Refusal::Unreachable(error) => error,
            Refusal::NotAllowed(why) => RpcError::new(code::NOT_CARRIED_OUT, format!("Blocked by Sentinel: {why}")),
        })?;
        let principal = requester.principal.shared_name();
        target.mount.server.watch(target.own_name.to_string(), requester).await?;
        let (mount, server) = (Arc::downgrade(&target.mount), target.mount.name.clone());
        Ok(Subscription { mount, server, own_uri: target.own_name, principal })
    }
}
