//! What a grant is, and which calls it covers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::context::CallContext;
use crate::catalog::{Mount, Target};
use crate::ledger::{Frontend, GrantUse};
use crate::policy::{CompiledScope, GrantScope, KeyVersion, Snapshot};
use crate::types::decision::{Decision, Grantable, Verdict};
use crate::types::ids::{CallId, GrantId};
use crate::types::principal::{Claims, Principal};
use crate::types::time::Timestamp;
use crate::types::tool::Kind;

/// Asks that an approval also cover later calls: those of the same principal to the same tool, held by the same rule,
/// whose targets all lie in a scope. By default the scope is the approved call's own targets.
///
/// ```
/// use std::time::Duration;
/// use sentinel_actors::{GrantRequest, Principal, Role, Ruling};
///
/// let hour = GrantRequest::lasting(Duration::from_hours(1)).paths(["/srv/app/src/**"]);
/// let ruling = Ruling::by(Principal::new("ops", Role::Approver)).grant(hour);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct GrantRequest {
    pub(super) duration: Duration,
    pub(super) scope: GrantScope,
}

impl GrantRequest {
    /// A grant for this long.
    pub fn lasting(duration: Duration) -> Self {
        Self { duration, scope: GrantScope::default() }
    }

    /// Covers these paths, in place of the call's own.
    pub fn paths(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.scope.paths.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Covers these hosts, in place of the call's own.
    pub fn hosts(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.scope.hosts.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Covers these commands, in place of the call's own.
    pub fn commands(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.scope.commands.extend(patterns.into_iter().map(Into::into));
        self
    }
}

/// An approval that covers later calls too.
#[derive(Clone)]
pub struct Grant(pub(super) StoredGrant);

impl Grant {
    /// The grant's id.
    pub fn id(&self) -> GrantId {
        self.0.id
    }

    /// The call that was approved with it.
    pub fn call(&self) -> CallId {
        self.0.call
    }

    /// Whose calls it covers.
    pub fn principal(&self) -> &str {
        &self.0.principal
    }

    /// The tool, prompt or resource that it covers.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The id of the rule whose approval it gives, if that has one.
    pub fn rule(&self) -> Option<&str> {
        self.0.rule.as_deref()
    }

    /// The targets that it covers, redacted.
    pub fn scope(&self) -> &GrantScope {
        &self.0.redacted_scope
    }

    /// Who gave it.
    pub fn granted_by(&self) -> Vec<String> {
        self.0.usage().by
    }

    /// When it was given.
    pub fn created_at(&self) -> Timestamp {
        self.0.created_at
    }

    /// When it ends at the latest.
    pub fn expires_at(&self) -> Timestamp {
        self.0.expires_at
    }
}

/// This is stored, encrypted, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredGrant {
    pub id: GrantId,
    pub call: CallId,
    pub principal: String,
    /// It is false for the principal of a program that embeds Sentinel.
    pub has_key: bool,
    pub kind: Kind,
    pub name: String,
    pub fingerprint: String,
    pub definition: Option<String>,
    pub rule: Option<String>,
    pub rule_digest: String,
    pub exact_scope: CompiledScope,
    pub redacted_scope: GrantScope,
    pub by: Vec<(String, KeyVersion)>,
    #[serde(default)]
    pub claims: BTreeMap<String, Arc<Claims>>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
}

impl StoredGrant {
    pub fn usage(&self) -> GrantUse {
        GrantUse {
            id: self.id,
            by: self.by.iter().map(|(name, _)| name.clone()).collect(),
            claims: self.claims.clone(),
        }
    }

    /// Why it no longer holds, although its time is not up. `target` is `None` while its server lists nothing.
    pub fn why_ended(&self, snapshot: &Snapshot, mount: &Mount, target: Option<&Target>) -> Option<String> {
        let Some(rule) = snapshot.policy.grantable(&self.rule_digest, mount.default_rules.as_ref()) else {
            return Some("its rule has changed".into());
        };
        if self.expires_at.since(self.created_at) > longest(&rule, snapshot) {
            return Some("approvals.max_grant is now shorter".into());
        }
        if target.is_some_and(|target| !target.is_defined_as(self.definition.as_deref())) {
            return Some(format!("the {}'s definition has changed", self.kind));
        }
        let access = &snapshot.access;
        if let Some(revoked) = access.may_call(&Principal::agent(&self.principal)).err().filter(|_| self.has_key) {
            return Some(revoked.to_string());
        }
        let has_changed = |(name, key): &&(String, KeyVersion)| {
            !access.is_approver(&Principal::approver(name, self.claims.get(name).cloned()))
                || !key.agrees_with(&access.version_of(name))
        };
        self.by.iter().find(has_changed).map(|(name, _)| format!("the key {name} has changed"))
    }

    pub fn covers(&self, call: &CallContext, verdict: &Verdict) -> bool {
        let (Ok((rule, target)), request) = (grantable(call, verdict), &call.request) else { return false };
        (request.principal.name(), target.kind, &*target.name) == (&self.principal, self.kind, &self.name)
            && (&*rule.rule_digest, &target.mount.fingerprint) == (&self.rule_digest, &self.fingerprint)
            && Timestamp::now() < self.expires_at
            && self.why_ended(&call.snapshot, &target.mount, Some(target)).is_none()
            && call.all_targets().is_some_and(|targets| self.exact_scope.covers(targets))
    }
}

pub(super) fn longest(rule: &Grantable, snapshot: &Snapshot) -> Duration {
    rule.longest.unwrap_or(snapshot.approvals.max_grant)
}

/// The rule and the tool that a grant for this call would be about, or why there can be none.
pub(super) fn grantable<'a>(
    call: &'a CallContext,
    verdict: &'a Verdict,
) -> Result<(&'a Grantable, &'a Target), &'static str> {
    match (verdict.decision, &verdict.grantable, call.target()) {
        _ if call.request.origin.frontend == Frontend::Sandbox => Err("each script needs an approval of its own"),
        (Decision::ApprovalRequired, Some(rule), Some(target)) if !longest(rule, &call.snapshot).is_zero() => {
            Ok((rule, target))
        }
        (Decision::ApprovalRequired, Some(_), _) if verdict.quorum.is_some() => {
            Err("its rule has a quorum, and no `max_grant` above 0s")
        }
        (Decision::ApprovalRequired, Some(_), _) => {
            Err("`max_grant` is 0s for its rule, as it is by default for a rule that reads `context`")
        }
        (Decision::ApprovalRequired, None, _) => Err("it touches Sentinel's own files, or two rules hold it"),
        _ => Err("the policy or its server has changed, and this Sentinel would no longer hold it"),
    }
}
