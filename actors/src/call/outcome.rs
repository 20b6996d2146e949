use std::sync::Arc;
use std::time::Duration;

use crate::ledger::{CallRecord, GrantUse};
use crate::protocol::mcp::content::ResultView;
use crate::types::decision::{Decision, Verdict};
use crate::types::ids::{CallId, GrantId};
use crate::types::status::CallStatus;
use crate::types::tool::Reply;

/// A call's status, with the tool's answer if there is one.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub(super) id: CallId,
    pub(super) status: CallStatus,
    pub(super) verdict: Arc<Verdict>,
    pub(super) detail: Option<String>,
    pub(super) was_approved: bool,
    pub(super) grant: Option<GrantId>,
    /// Set if a grant let the call run without being held.
    pub(super) granted: Option<Box<GrantUse>>,
    pub(super) retry_after: Option<Duration>,
    #[doc(hidden)]
    pub reply: Option<Reply>,
    /// No server offers the name that was called.
    #[doc(hidden)]
    pub is_unknown_name: bool,
}

impl Outcome {
    pub(super) fn new(id: CallId, status: CallStatus, verdict: Arc<Verdict>) -> Self {
        Self {
            id,
            status,
            verdict,
            detail: None,
            was_approved: false,
            grant: None,
            granted: None,
            retry_after: None,
            reply: None,
            is_unknown_name: false,
        }
    }

    pub(super) fn from_record(record: &CallRecord, reply: Option<Reply>) -> Self {
        let note = record.review().and_then(|review| review.note).filter(|_| record.status() == CallStatus::Denied);
        Self {
            detail: record.detail().or(note).map(str::to_owned),
            was_approved: record.review().is_some() && record.status() != CallStatus::Denied,
            grant: record.grant(),
            granted: record.proposed.grant.clone().map(Box::new),
            reply,
            ..Self::new(record.id(), record.status(), record.proposed.verdict.clone())
        }
    }

    /// The call's id.
    pub fn id(&self) -> CallId {
        self.id
    }

    /// Where the call stands.
    pub fn status(&self) -> CallStatus {
        self.status
    }

    /// What policy decided when the call was proposed.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// Why the call stands where it does, in a sentence.
    pub fn reason(&self) -> String {
        match (self.status, &self.detail) {
            (CallStatus::Failed | CallStatus::Unknown, Some(detail)) => format!("Tool call failed: {detail}"),
            (_, Some(detail)) => detail.clone(),
            (_, None) if let Some(grant) = &self.granted => format!("Approved by a grant from {}", grant.by.join(", ")),
            (_, None) if self.was_approved => "Approved".into(),
            (_, None) => self.verdict.reason.clone(),
        }
    }

    /// For a throttled call, how long to wait before trying again.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether it was held for a person, whatever has become of it since.
    pub fn was_held(&self) -> bool {
        self.verdict.decision == Decision::ApprovalRequired && self.granted.is_none()
    }

    /// The grant that the call was approved with, or that let it run.
    pub fn grant(&self) -> Option<GrantId> {
        self.grant
    }

    /// The tool's whole MCP result as JSON text, not redacted.
    pub fn json(&self) -> Option<&str> {
        match &self.reply {
            Some(Reply::Result(result)) => Some(result.get()),
            _ => None,
        }
    }

    /// The tool's text, or JSON text where it returned a structure; not redacted.
    pub fn text(&self) -> Option<String> {
        match &self.reply {
            Some(Reply::Result(result)) => Some(ResultView::of(result).summary(result).into_owned()),
            _ => None,
        }
    }
}
