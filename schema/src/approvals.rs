//! What approvers work with: previews of held calls, their groups, and grants.

use std::time::Duration;

use juniper::GraphQLObject;
use sentinel_actors::internal::{HeldGroup, OneOrMany, Preview};
use sentinel_actors::{Error, FileDiff, Grant, GrantRequest, GrantScope};
use serde::Deserialize;

use crate::budget::Weight;
use crate::context::int;
use crate::policy::TargetType;
use crate::scalar::{DateTime, Json, Scalar};

/// What an approver needs to judge a held call.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct PreviewType {
    /// What it would do to files, if it is known to edit or write any.
    diffs: Vec<FileDiffType>,
    /// At most 100, of which those that decided come first.
    targets: Vec<TargetType>,
    /// Why the caller of this query may not approve it.
    refusal: Option<String>,
    may_deny: bool,
    /// The longest grant that it can have; 0 for none.
    max_grant_seconds: i32,
    /// Why it can have none.
    grant_refusal: Option<String>,
    /// The scope that a grant has by default. Null if no pattern can describe the call.
    grant_scope: Option<ScopeType>,
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct FileDiffType {
    path: String,
    /// The hunks of a unified diff.
    diff: String,
    /// What was compared, and what is not shown.
    note: String,
}

impl From<Preview> for PreviewType {
    fn from(Preview { diffs, targets, refusal, may_deny, grant }: Preview) -> Self {
        Self {
            diffs: diffs
                .into_iter()
                .map(|FileDiff { path, diff, note, .. }| FileDiffType { path, diff, note })
                .collect(),
            targets: targets.into_iter().map(Into::into).collect(),
            refusal,
            may_deny,
            max_grant_seconds: grant.as_ref().map_or(0, |(longest, _)| int(longest.as_secs())),
            grant_scope: grant.as_ref().ok().and_then(|(_, scope)| scope.as_ref()).map(Into::into),
            grant_refusal: grant.err(),
        }
    }
}

impl Weight for PreviewType {
    fn bytes(&self) -> usize {
        let diffs = self.diffs.iter().map(|it| it.path.len() + it.diff.len());
        diffs.chain(self.targets.iter().map(Weight::bytes)).chain(self.grant_scope.iter().map(Weight::bytes)).sum()
    }
}

/// The targets that a grant covers. If all lists are empty, it covers any arguments.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct ScopeType {
    paths: Vec<String>,
    hosts: Vec<String>,
    commands: Vec<String>,
    /// The exact SQL of the approved call.
    sql: Vec<String>,
    /// All of it, in words.
    summary: String,
}

impl From<&GrantScope> for ScopeType {
    fn from(scope: &GrantScope) -> Self {
        let GrantScope { paths, hosts, commands, sql, .. } = scope.clone();
        Self { paths, hosts, commands, sql, summary: scope.to_string() }
    }
}

impl Weight for ScopeType {
    fn bytes(&self) -> usize {
        2 * self.summary.len()
    }
}

/// An approval that also covers later calls of one principal to one tool.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct GrantType {
    id: String,
    principal: String,
    tool_name: String,
    /// The id of the rule whose approval it gives.
    rule: Option<String>,
    /// Redacted.
    scope: ScopeType,
    granted_by: Vec<String>,
    /// The call that was approved with it.
    tool_call_id: String,
    created_at: DateTime,
    expires_at: DateTime,
}

impl From<Grant> for GrantType {
    fn from(grant: Grant) -> Self {
        Self {
            id: grant.id().to_string(),
            principal: grant.principal().into(),
            tool_name: grant.name().into(),
            rule: grant.rule().map(Into::into),
            scope: grant.scope().into(),
            granted_by: grant.granted_by(),
            tool_call_id: grant.call().to_string(),
            created_at: grant.created_at().into(),
            expires_at: grant.expires_at().into(),
        }
    }
}

impl Weight for GrantType {
    fn bytes(&self) -> usize {
        self.tool_name.len() + self.scope.bytes()
    }
}

/// The held calls of one session, or of one principal outside any session.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct HeldGroupType {
    principal: String,
    client: Option<String>,
    session: Option<String>,
    count: i32,
}

impl From<HeldGroup> for HeldGroupType {
    fn from(HeldGroup { principal, client, session, count }: HeldGroup) -> Self {
        Self { principal, client, session, count: int(count) }
    }
}

impl Weight for HeldGroupType {
    fn bytes(&self) -> usize {
        self.principal.len() + self.client.bytes() + self.session.bytes()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AskedScope {
    paths: Option<OneOrMany>,
    hosts: Option<OneOrMany>,
    commands: Option<OneOrMany>,
}

pub(crate) fn grant_request(seconds: Option<i32>, scope: Option<Json>) -> Result<Option<GrantRequest>, Error> {
    let seconds = match (seconds, &scope) {
        (None, None) => return Ok(None),
        (None, Some(_)) => return Err(Error::Invalid("grantScope needs grantSeconds".into())),
        (Some(seconds), _) => seconds.max(0).unsigned_abs(),
    };
    let invalid =
        || Error::Invalid("grantScope must be an object with any of the lists paths, hosts and commands".into());
    let scope = scope.map(|scope| serde_json::from_str(&scope.into_text())).transpose().map_err(|_| invalid())?;
    let AskedScope { paths, hosts, commands } = scope.unwrap_or_default();
    let [paths, hosts, commands] = [paths, hosts, commands].map(|list| list.unwrap_or_default().0);
    Ok(Some(GrantRequest::lasting(Duration::from_secs(seconds.into())).paths(paths).hosts(hosts).commands(commands)))
}
