//! Calls and decisions, in the format that Senteniel's clients expect.

use juniper::{GraphQLObject, graphql_object};
use sentinel_actors::internal::{Reply, Review, TimelineEntry};
use sentinel_actors::json::RawValue;
use sentinel_actors::{CallRecord, CallStatus, Decision, Error, Outcome};

use crate::approvals::PreviewType;
use crate::at_once::AtOnce;
use crate::budget::Weight;
use crate::context::{Context, Result, int};
use crate::contexts::ContextValuesType;
use crate::scalar::{DateTime, Json, Scalar};

/// The result of proposing, approving or denying a call.
pub(crate) enum ToolDecision {
    Of(Outcome),
    /// The call does not exist, or its status does not allow the action.
    Refused {
        id: String,
        reason: String,
    },
}

impl ToolDecision {
    pub fn of_ruling(id: &str, ruled: Result<Outcome, Error>) -> Result<AtOnce<Self>> {
        let decision = match ruled {
            Err(Error::NotFound(reason)) => Self::Refused { id: "n/a".into(), reason },
            Err(Error::Conflict(reason)) => Self::Refused { id: id.into(), reason },
            other => Self::Of(other?),
        };
        Ok(decision.at_once())
    }

    pub fn at_once(self) -> AtOnce<Self> {
        AtOnce { bytes: self.raw_result().map_or(0, |result| result.get().len()), object: self }
    }

    /// Among several, one call that cannot be decided must not hide what came of the others.
    pub fn among_several(id: &str, ruled: Result<Outcome, Error>) -> AtOnce<Self> {
        ruled.map_or_else(|error| Self::Refused { id: id.into(), reason: error.to_string() }, Self::Of).at_once()
    }

    fn raw_result(&self) -> Option<&RawValue> {
        if let Some(Reply::Result(result)) = &self.outcome()?.reply { Some(result) } else { None }
    }

    fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Of(outcome) => Some(outcome),
            Self::Refused { .. } => None,
        }
    }
}

/// The fields that show the result are charged for it. This is only for holding it until then.
impl Weight for ToolDecision {
    fn bytes(&self) -> usize {
        self.raw_result().map_or(0, |result| result.get().len()) / 4
    }
}

/// Maps an outcome to Senteniel's `decision`, which combines the policy verdict and the call's status in one value.
pub fn decision_of(outcome: &Outcome) -> Decision {
    match outcome.status() {
        CallStatus::Approved | CallStatus::Running | CallStatus::InputRequired | CallStatus::Executed => {
            Decision::Allow
        }
        CallStatus::Pending | CallStatus::Denied | CallStatus::Expired => Decision::ApprovalRequired,
        _ => Decision::Block,
    }
}

/// What came of proposing, approving or denying a call.
#[graphql_object(context = Context, scalar = Scalar)]
impl ToolDecision {
    fn tool_call_id(&self) -> String {
        match self {
            Self::Of(outcome) => outcome.id().to_string(),
            Self::Refused { id, .. } => id.clone(),
        }
    }

    /// ALLOW, APPROVAL_REQUIRED or BLOCK. A call that failed is BLOCK here; its record keeps what policy said.
    fn decision(&self) -> &'static str {
        self.outcome().map_or(Decision::Block, decision_of).into()
    }

    fn reason(&self) -> String {
        match self {
            Self::Of(outcome) => outcome.reason(),
            Self::Refused { reason, .. } => reason.clone(),
        }
    }

    /// The tool's text, or JSON text where it returned a structure.
    fn result(&self, context: &Context) -> Result<Option<String>> {
        context.copy("result", || self.outcome().and_then(Outcome::text))
    }

    /// The tool's whole MCP result.
    fn mcp_result(&self, context: &Context) -> Result<Option<Json>> {
        context.copy("mcpResult", || self.raw_result().map(Json::new))
    }

    /// Where the call stands, such as EXECUTED, PENDING or BLOCKED.
    fn final_status(&self) -> Option<&'static str> {
        Some(self.outcome()?.status().into())
    }

    /// For a call that was throttled, how many milliseconds to wait before trying again.
    fn retry_after_ms(&self) -> Option<i32> {
        Some(int(self.outcome()?.retry_after()?.as_millis()))
    }

    /// The grant that the call was approved with, or that let it run.
    fn grant_id(&self) -> Option<String> {
        Some(self.outcome()?.grant()?.to_string())
    }

    fn policy_citations(&self) -> &[String] {
        self.outcome().map_or(&[], |outcome| outcome.verdict().rule.as_slice())
    }

    fn incident_refs(&self) -> &[String] {
        self.outcome().map_or(&[], |outcome| &outcome.verdict().incidents)
    }

    fn control_refs(&self) -> &[String] {
        self.outcome().map_or(&[], |outcome| &outcome.verdict().controls)
    }
}

/// What policy said about a call.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct DecisionType {
    tool_call_id: String,
    decision: String,
    reason: String,
    /// From 0 to 1.
    risk: f64,
    /// The path, URL, command or statement that made a rule block or hold the call.
    target: Option<String>,
    /// Who may approve the call, by the rule that held it; empty for any approver.
    approvers: Vec<String>,
    quorum: i32,
    /// The `key` of the rule that decided.
    rule_key: Option<String>,
    created_at: DateTime,
    policy_citations: Vec<String>,
    incident_refs: Vec<String>,
    control_refs: Vec<String>,
}

impl DecisionType {
    pub fn of(record: &CallRecord) -> Self {
        let verdict = record.verdict();
        Self {
            tool_call_id: record.id().to_string(),
            decision: verdict.decision.to_string(),
            reason: verdict.reason.clone(),
            risk: verdict.risk,
            target: verdict.target.clone(),
            approvers: verdict.approvers.clone(),
            quorum: int(verdict.quorum.unwrap_or(1)),
            rule_key: record.rule_key(),
            created_at: record.created_at().into(),
            policy_citations: verdict.rule.iter().cloned().collect(),
            incident_refs: verdict.incidents.clone(),
            control_refs: verdict.controls.clone(),
        }
    }
}

pub(crate) struct ToolCallType(pub CallRecord);

/// The record of a call.
#[graphql_object(context = Context, scalar = Scalar)]
impl ToolCallType {
    fn id(&self) -> String {
        self.0.id().to_string()
    }

    /// The name that policy judged; for a resource, its URI.
    fn tool_name(&self) -> &str {
        self.0.name()
    }

    /// tool, prompt or resource.
    fn kind(&self) -> &'static str {
        self.0.kind().into()
    }

    fn server_name(&self) -> Option<&str> {
        self.0.server()
    }

    /// Who made the call.
    fn principal(&self) -> &str {
        self.0.principal()
    }

    /// The way it arrived: mcp, graphql, poll, run, sandbox, hook or library.
    fn door(&self) -> String {
        self.0.origin().frontend.to_string()
    }

    fn agent_role(&self) -> Option<&str> {
        self.0.origin().agent_role.as_deref()
    }

    /// What the MCP client that made it calls itself.
    fn client(&self) -> Option<&str> {
        self.0.client()
    }

    fn session(&self) -> Option<&str> {
        self.0.session()
    }

    /// The agent run that made it.
    fn run_id(&self) -> Option<String> {
        Some(self.0.origin().run?.to_string())
    }

    fn args_redacted(&self) -> Json {
        Json::new(self.0.raw_arguments())
    }

    /// The exact arguments, for an approver, while the call waits.
    async fn args(&self, context: &Context) -> Result<Option<Json>> {
        let exact = context.runtime.calls().exact_arguments(context.principal(), self.0.id());
        context.load("args", async { Ok(exact.await?.map(|arguments| Json::new(arguments.raw()))) }).await
    }

    /// For an approver, while the call is held.
    async fn preview(&self, context: &Context) -> Result<Option<PreviewType>> {
        let preview = context.runtime.calls().preview(context.principal(), self.0.id());
        context.load("preview", async { Ok(preview.await?.map(Into::into)) }).await
    }

    fn decision(&self) -> Option<DecisionType> {
        Some(DecisionType::of(&self.0))
    }

    fn status(&self) -> Option<&'static str> {
        Some(self.0.status().into())
    }

    /// What its decision saw of all that the principal had read. Null if the policy had no flow rules.
    fn context(&self) -> Option<ContextValuesType> {
        self.0.context().map(Into::into)
    }

    /// Why it has that status, where the decision does not say.
    fn detail(&self) -> Option<&str> {
        self.0.detail()
    }

    /// The name of the key that approved or denied it. A label that came with the decision follows, as in `ops (as kim)`.
    fn approved_by(&self) -> Option<String> {
        let Review { by, claimed_by, .. } = self.0.review()?;
        Some(claimed_by.filter(|label| *label != by).map_or_else(|| by.into(), |label| format!("{by} (as {label})")))
    }

    /// Who has approved it so far, by hand or through a grant.
    fn approvals(&self) -> Vec<&str> {
        self.0.approvals()
    }

    /// The grant that it was approved with, or that let it run.
    fn grant_id(&self) -> Option<String> {
        Some(self.0.grant()?.to_string())
    }

    /// The name of the key that approved or denied it.
    fn reviewer(&self) -> Option<&str> {
        Some(self.0.review()?.by)
    }

    fn approved_at(&self) -> Option<DateTime> {
        Some(self.0.review()?.at.into())
    }

    fn approval_note(&self) -> Option<&str> {
        self.0.review()?.note
    }

    /// The start of the tool's answer, redacted.
    fn result(&self) -> Option<&str> {
        self.0.result()
    }

    /// What masks replaced in the tool's answer.
    fn masked(&self) -> Vec<MaskedType> {
        self.0.masked().into_iter().map(|(kind, count)| MaskedType { kind: kind.into(), count: int(count) }).collect()
    }

    fn created_at(&self) -> DateTime {
        self.0.created_at().into()
    }

    /// When it last moved.
    fn updated_at(&self) -> DateTime {
        self.0.updated_at().into()
    }

    /// Everything that has happened to it, oldest first.
    fn timeline(&self) -> Vec<MomentType> {
        self.0.timeline().map(Into::into).collect()
    }

    /// When a held call expires if nobody decides it.
    fn expires_at(&self) -> Option<DateTime> {
        self.0.expires_at().map(DateTime)
    }
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct MaskedType {
    /// secret, email, card or pattern.
    kind: String,
    count: i32,
}

/// One step in a call's life.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct MomentType {
    at: DateTime,
    status: String,
    by: Option<String>,
    /// Whom `by` claimed to act for. Nothing vouches for it.
    label: Option<String>,
    note: Option<String>,
    detail: Option<String>,
    /// It came after the call was given up as UNKNOWN, and so did not move it.
    late: bool,
}

impl From<TimelineEntry<'_>> for MomentType {
    fn from(TimelineEntry { at, status, by, note, detail, is_late, claimed_by }: TimelineEntry) -> Self {
        let [by, label, note, detail] = [by, claimed_by, note, detail].map(|text| text.map(str::to_owned));
        Self { at: at.into(), status: status.to_string(), by, label, note, detail, late: is_late }
    }
}
