//! What a span says about a call.

use super::Outcome;
use super::context::CallContext;
use super::stored::WaitingCall;
use crate::protocol::mcp::content::ResultView;
use crate::telemetry::{Span, names};
use crate::types::status::CallStatus;
use crate::types::tool::Reply;

pub(super) fn describe_call(span: &Span, call: &CallContext) {
    if span.is_on() {
        span.set_target(call.request.kind, if call.is_listed() { &call.name } else { names::OTHER });
        span.set(names::PRINCIPAL, call.request.principal.shared_name());
        call.server.iter().for_each(|server| span.set(names::SERVER, server.clone()));
    }
}

/// Exports the wait for a person, which has ended in `status`.
pub(super) fn approval_ended(WaitingCall { record, stored }: &WaitingCall, status: CallStatus) {
    let span = Span::approval(&Span::stored(&stored.trace), record.created_at());
    Outcome { status, ..Outcome::from_record(record, None) }.describe_in(&span);
}

impl Outcome {
    #[doc(hidden)]
    pub fn describe_in(&self, span: &Span) {
        if !span.is_on() {
            return;
        }
        span.set(names::CALL_ID, self.id.to_string());
        span.set(names::CALL_STATUS, self.status.as_str());
        span.set(names::DECISION, self.verdict.decision.to_string());
        self.verdict.rule.iter().for_each(|rule| span.set(names::RULE, rule.clone()));
        let error_type = match &self.reply {
            _ if !self.status.is_final() || self.status == CallStatus::Executed => None,
            Some(Reply::Error(error)) => Some(error.code.to_string()),
            Some(Reply::Result(result)) if ResultView::of(result).is_error() => Some(names::TOOL_ERROR.into()),
            _ => Some(self.status.as_str().to_lowercase()),
        };
        span.set_error(error_type.as_deref(), self.status.is_in_progress());
    }
}
