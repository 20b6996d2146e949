//! The stored form of history. Released fields keep their names and meanings; new ones are optional.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::protocol::json::Raw;
use crate::types::decision::Verdict;
use crate::types::flow::ContextValues;
use crate::types::ids::{CallId, GrantId, RunId};
use crate::types::principal::Claims;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::Kind;

pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Event<F = EventData<'static>> {
    pub v: u32,
    pub at: Timestamp,
    pub event: F,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventData<'a> {
    CallProposed(Cow<'a, CallProposed>),
    CallMoved(Cow<'a, CallMoved>),
    /// The outcome of a call that had already been marked as unknown.
    LateOutcome(Cow<'a, CallMoved>),
    JobStarted {
        job: String,
        kind: String,
        principal: String,
        summary: Raw,
    },
    JobEnded {
        job: String,
        status: String,
        by: Option<String>,
    },
    ServerRegistered {
        name: String,
        url: String,
        prefix: String,
        by: String,
    },
    /// Tools were seen for the first time and pinned. `pins` is keyed by the server's own tool names.
    ToolsPinned {
        server: String,
        pins: BTreeMap<String, String>,
    },
    ToolChanged {
        server: String,
        tool: String,
        pin: String,
    },
    ToolAccepted {
        server: String,
        tool: String,
        pin: String,
        by: String,
    },
    GrantGiven {
        grant: GrantId,
        /// The call that was approved with it.
        call: CallId,
        principal: String,
        name: String,
        /// In words, redacted.
        scope: String,
        expires_at: Timestamp,
        by: String,
    },
    /// A grant ended before its time.
    GrantEnded {
        grant: GrantId,
        principal: String,
        name: String,
        by: String,
        detail: String,
    },
    /// `account` is the principal whose account it is, or `None` for the shared one.
    SignedIn {
        server: String,
        account: Option<String>,
        issuer: String,
        scopes: Vec<String>,
        by: String,
    },
    SignedOut {
        server: String,
        account: Option<String>,
        by: String,
        detail: String,
    },
    ContextCleared {
        principal: String,
        by: String,
    },
    /// A confined server asked for a host that it may not reach.
    HostRefused {
        server: String,
        host: String,
        detail: String,
    },
    ConfigChanged {
        file: String,
        changes: Vec<String>,
    },
    ConfigRefused {
        file: String,
        detail: String,
    },
    /// An event that a later release wrote. Readers skip it. This release never writes it.
    #[serde(skip)]
    Unknown,
}

impl Event {
    /// Returns `None` if the text is not an event at all.
    pub fn parse(body: &str) -> Option<Self> {
        serde_json::from_str(body).ok().or_else(|| {
            let Event { v, at, event: IgnoredAny } = serde_json::from_str(body).ok()?;
            Some(Self { v, at, event: EventData::Unknown })
        })
    }
}

impl EventData<'_> {
    pub fn call(&self) -> Option<CallId> {
        match self {
            Self::CallProposed(proposed) => Some(proposed.call),
            Self::CallMoved(moved) | Self::LateOutcome(moved) => Some(moved.call),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CallProposed {
    pub call: CallId,
    pub status: CallStatus,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Kind,
    pub name: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<Arc<str>>,
    pub principal: Arc<str>,
    pub origin: Origin,
    /// The arguments, redacted.
    pub args: Raw,
    pub verdict: Arc<Verdict>,
    /// Whether the call was blocked before any policy rule was evaluated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unruled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// A keyed digest of the exact request, for a call that can be repeated by idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The key of the rule that decided, if that has no id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule_key: Option<Arc<str>>,
    /// The grant that let the call run without being held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantUse>,
    /// What the decision saw of its principal's context, if the policy has any use for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<ContextValues>,
}

/// The grant that stands in for a call's approval.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GrantUse {
    pub id: GrantId,
    /// Who gave it. There are several for a rule with a quorum.
    pub by: Vec<String>,
    /// What the tokens of those said who had signed in with one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, Arc<Claims>>,
}

/// The grant that an approver asks for, while the call needs further approvals.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GrantWish {
    pub seconds: u64,
    /// A keyed digest, since the scope may hold secrets.
    pub scope: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CallMoved {
    pub call: CallId,
    pub status: CallStatus,
    /// The authenticated principal who approved, denied or cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// What the token of that principal said, if it had signed in with one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<Arc<Claims>>,
    /// The person that the principal claimed to act for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claimed_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The result, redacted, and truncated if it is long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// How many finds of each kind were masked in the result.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub masked: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantUse>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wish: Option<GrantWish>,
    /// The call that was approved together with this one, and runs before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<CallId>,
}

impl CallMoved {
    pub fn new(call: CallId, status: CallStatus) -> Self {
        Self {
            call,
            status,
            by: None,
            claims: None,
            claimed_by: None,
            note: None,
            detail: None,
            result: None,
            masked: BTreeMap::new(),
            grant: None,
            wish: None,
            after: None,
        }
    }

    #[must_use]
    pub fn because(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }
}

/// The front end through which a call arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Frontend {
    #[default]
    Library,
    Graphql,
    Mcp,
    Poll,
    Run,
    Sandbox,
    /// A coding agent's hook. The agent runs the tool itself.
    Hook,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    #[serde(rename = "door")]
    pub frontend: Frontend,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub orchestrator: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_role: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// What the MCP client calls itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
}

impl Origin {
    /// The role that policy may rely on. A role that a caller merely claims is only a label.
    pub(crate) fn trusted_role(&self) -> &str {
        self.agent_role.as_deref().filter(|_| self.frontend == Frontend::Run).unwrap_or_default()
    }
}

impl From<Frontend> for Origin {
    fn from(frontend: Frontend) -> Self {
        Self { frontend, ..Self::default() }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
