//! Giving, using, listing and ending grants.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::context::CallContext;
use super::grant::{Grant, GrantRequest, StoredGrant, grantable, longest};
use super::limit::{Action, limit};
use super::stored::HeldCall;
use super::{Calls, Pipeline};
use crate::ledger::{CallFilter, EventData, Frontend, GrantWish, NewGrant};
use crate::protocol::json;
use crate::types::decision::Verdict;
use crate::types::error::{Error, Result};
use crate::types::ids::{CallId, GrantId};
use crate::types::principal::{Principal, Role};
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::util::lock::Lock;

const MAX_LAST_GRANTS: usize = 256;

/// A principal and a tool.
type Holder = (Arc<str>, Arc<str>);

/// The grant that each holder has used last. It may have ended since, which the write that records a call finds out.
#[derive(Default)]
pub(super) struct LastGrants(Lock<HashMap<Holder, Arc<StoredGrant>>>);

impl LastGrants {
    fn get(&self, holder: &Holder) -> Option<Arc<StoredGrant>> {
        self.0.lock().get(holder).cloned()
    }

    fn set(&self, holder: Holder, grant: Option<Arc<StoredGrant>>) {
        let mut grants = self.0.lock();
        if grants.len() >= MAX_LAST_GRANTS {
            grants.clear();
        }
        grants.remove(&holder);
        grants.extend(grant.map(|grant| (holder, grant)));
    }
}

impl HeldCall {
    /// The grant that this request comes to. It has no givers yet.
    pub fn draft_grant(&self, request: &GrantRequest) -> Result<StoredGrant, String> {
        let Self { waiting, call, verdict } = self;
        let (rule, target) = grantable(call, verdict)?;
        let longest = longest(rule, &call.snapshot);
        if request.duration > longest || request.duration < Duration::from_secs(1) {
            return Err(format!("it may last from 1s to {} (max_grant)", humantime::format_duration(longest)));
        }
        let scope = request.scope.completed(call.all_targets().ok_or("the call has too many targets")?)?;
        let (mut secrets, created_at) = (target.mount.secrets.clone(), Timestamp::now());
        // Redacting teaches `secrets` the values that the call itself marks as secret.
        secrets.redact(call.request.payload.arguments.raw());
        Ok(StoredGrant {
            id: GrantId::generate(),
            call: waiting.record.id(),
            principal: call.request.principal.name().into(),
            has_key: call.request.origin.frontend != Frontend::Library,
            kind: target.kind,
            name: target.name.to_string(),
            fingerprint: target.mount.fingerprint.clone(),
            definition: target.definition_digest().map(Into::into),
            rule: verdict.rule.clone(),
            rule_digest: rule.rule_digest.to_string(),
            redacted_scope: scope.scope().redacted(&secrets),
            exact_scope: scope,
            by: Vec::new(),
            claims: Default::default(),
            created_at,
            expires_at: created_at + request.duration,
        })
    }
}

impl Pipeline {
    /// The limit stage for a call that needs approval. A grant that covers the call stands in for that.
    pub(super) async fn limit_with_grant(
        &self,
        call: &mut CallContext,
        verdict: &Verdict,
        may_use_last: bool,
    ) -> Action {
        let Ok((_, target)) = grantable(call, verdict) else { return limit(self, call, verdict) };
        let holder = (call.request.principal.shared_name(), target.name.clone());
        if let Some(last) = self.last_grants.get(&holder).filter(|last| may_use_last && last.covers(call, verdict)) {
            call.grant = Some(last.usage());
            // Only the record of a call that runs checks that its grant is still there.
            if let run @ Action::Run(..) = limit(self, call, verdict) {
                return run;
            }
        }
        // If the grants cannot be read, there is none.
        let stored = self.ledger.grants::<StoredGrant>(Some(holder.0.to_string()), Some(holder.1.to_string())).await;
        let grant = stored.unwrap_or_default().into_iter().find(|grant| grant.covers(call, verdict));
        call.grant = grant.as_ref().map(StoredGrant::usage);
        self.last_grants.set(holder, grant.map(Arc::new));
        limit(self, call, verdict)
    }

    /// What this approver asks for. It no longer agrees with another's once the rule or the approver's key has changed.
    pub(super) fn wish_for(&self, grant: &StoredGrant, approver: &str) -> GrantWish {
        let asked = json::text(&(&grant.exact_scope, self.policy.snapshot().access.version_of(approver)));
        let scope = self.ledger.keys().digest("scope", &[&grant.rule_digest, &asked]);
        GrantWish { seconds: grant.expires_at.since(grant.created_at).as_secs(), scope }
    }

    pub(super) fn to_store(&self, grant: &StoredGrant) -> NewGrant {
        let StoredGrant { id, call, principal, name, expires_at, .. } = grant.clone();
        let (scope, by) = (grant.redacted_scope.to_string(), grant.usage().by.join(", "));
        let event = EventData::GrantGiven {
            grant: id,
            call,
            principal: principal.clone(),
            name: name.clone(),
            scope,
            expires_at,
            by,
        };
        NewGrant { id, principal, name, expires_at, sealed: self.ledger.seal_grant(id, grant), event }
    }

    /// The held calls that a grant covers, besides the one that it is given for.
    pub(super) async fn covered_by(&self, grant: &StoredGrant) -> Result<Vec<CallId>> {
        let (status, principal) = (Some(CallStatus::Pending), Some(grant.principal.clone()));
        let mut filter =
            CallFilter { status, principal, name: Some(grant.name.clone()), limit: 200, ..CallFilter::default() };
        let mut covered = Vec::new();
        loop {
            let page = self.ledger.call_page(filter.clone()).await?;
            for id in page.calls.iter().map(|call| call.id()).filter(|id| *id != grant.call) {
                let held = HeldCall::judge(self, id).await?;
                covered.extend(held.filter(|held| grant.covers(&held.call, &held.verdict)).map(|_| id));
            }
            filter.after = page.next;
            if filter.after.is_none() {
                return Ok(covered);
            }
        }
    }

    /// Only a node that has a grant's server can tell. Others may serve another config on the same database.
    fn why_ended(&self, grant: &StoredGrant) -> Option<String> {
        let index = self.catalog.index();
        let mount = &index.listings.iter().find(|listing| listing.mount.fingerprint == grant.fingerprint)?.mount;
        let item = index.listed(grant.kind, &grant.name).filter(|item| item.server() == &*mount.name);
        grant.why_ended(&self.policy.snapshot(), mount, item.map(|item| item.target()).as_ref())
    }

    /// Deletes the grants that no longer hold, so that undoing the change does not bring them back.
    pub(super) async fn end_outdated_grants(&self) -> Result<()> {
        let grants: Vec<StoredGrant> = self.ledger.grants(None, None).await?;
        // One client's own Sentinel may have been given any config, so beside a `serve` it only declines to use a grant.
        if self.policy.snapshot().approvals.serves_one_client
            && !grants.is_empty()
            && self.ledger.server_url().await?.is_some()
        {
            return Ok(());
        }
        for grant in grants {
            if let Some(why) = self.why_ended(&grant) {
                self.end_grant(grant, "sentinel", why).await?;
            }
        }
        Ok(())
    }

    async fn end_grant(
        &self,
        StoredGrant { id, principal, name, .. }: StoredGrant,
        by: &str,
        detail: String,
    ) -> Result<bool> {
        self.ledger.end_grant(id, EventData::GrantEnded { grant: id, principal, name, by: by.into(), detail }).await
    }
}

impl Calls {
    /// The grants that hold, newest first. An agent sees those that cover its own calls.
    pub async fn grants(&self, viewer: &Principal) -> Result<Vec<Grant>> {
        let all = self.pipeline.ledger.grants(viewer.owner_filter(), None).await?;
        Ok(all.into_iter().filter(|grant| self.pipeline.why_ended(grant).is_none()).map(Grant).collect())
    }

    /// Any approver may revoke, since that only takes access away. Returns false if there is no such grant.
    pub async fn revoke_grant(&self, by: &Principal, id: GrantId) -> Result<bool> {
        by.require(Role::Approver, "revoke a grant")?;
        match self.pipeline.ledger.grant(id).await? {
            Some(grant) => self.pipeline.end_grant(grant, by.name(), "it was revoked".into()).await,
            None => Ok(false),
        }
    }
}

pub(super) fn refused(why: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("The grant was refused, and the call is still held: {why}"))
}
