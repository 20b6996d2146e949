use serde::{Deserialize, Serialize};

/// The status of a call.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", ascii_case_insensitive)]
#[strum(parse_err_ty = crate::types::error::Error, parse_err_fn = crate::types::error::unknown_variant)]
#[non_exhaustive]
pub enum CallStatus {
    /// Policy refused the call. It did not run.
    Blocked,
    /// A limit refused the call. It did not run.
    Throttled,
    /// The call is waiting for approval. Next: approved, denied, expired or cancelled.
    Pending,
    /// A person approved the call. Next: running, cancelled, failed if its server is down, or blocked if the policy or
    /// the tool changed meanwhile.
    Approved,
    /// A person denied the call. It did not run.
    Denied,
    /// The call was not approved or denied in time, or the tool's question was not answered in time.
    Expired,
    /// The caller or an admin cancelled the call.
    Cancelled,
    /// The tool is running the call. Next: executed, failed, cancelled, unknown or input required.
    Running,
    /// The tool asked its caller a question. Next: running, expired, cancelled, blocked or failed.
    InputRequired,
    /// The tool ran and answered.
    Executed,
    /// The tool could not be reached, or answered with an error.
    Failed,
    /// The tool may have run, but its answer was lost. The call is never sent again.
    Unknown,
}

impl CallStatus {
    /// Whether the call has ended, and so will never change again.
    pub fn is_final(self) -> bool {
        !self.is_in_progress() && self != Self::InputRequired
    }

    /// Whether the call is waiting for an approver, the runtime or the tool, rather than for its caller.
    #[doc(hidden)]
    pub fn is_in_progress(self) -> bool {
        matches!(self, Self::Pending | Self::Approved | Self::Running)
    }

    /// Whether a call can change from this status to `next`.
    pub(crate) fn can_transition_to(self, next: Self) -> bool {
        use CallStatus::*;
        match self {
            // An approval that does not yet meet the quorum leaves the call pending.
            Pending => matches!(next, Pending | Approved | Denied | Expired | Cancelled),
            Approved => matches!(next, Running | Blocked | Failed | Cancelled),
            Running => matches!(next, Executed | Failed | Cancelled | Unknown | InputRequired),
            InputRequired => matches!(next, Running | Expired | Cancelled | Blocked | Failed),
            _ => false,
        }
    }

    pub(crate) fn as_str(self) -> &'static str {
        self.into()
    }
}
