//! The values that carry a call from one stage to the next.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::Outcome;
use super::limit::CallPermit;
use super::recall::{ContextSource, Recalled};
use super::remember::Reading;
use crate::catalog::{Resolution, Target};
use crate::ledger::{CallRecord, Frontend, GrantUse, Origin};
use crate::policy::{CallTargets, Inspection, Snapshot, Subject};
use crate::redact::{Masker, Secrets};
use crate::types::arguments::Arguments;
use crate::types::decision::{Decision, Verdict};
use crate::types::flow::GivenContext;
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::tool::{Kind, Payload, Round};

/// What a caller asks for. This is the input of the pipeline.
pub(crate) struct CallRequest {
    pub(super) kind: Kind,
    /// The name of the tool, prompt or resource, as the caller spelled it.
    pub(super) spelling: String,
    pub(super) principal: Principal,
    pub(super) origin: Origin,
    pub(super) payload: Payload,
    pub(super) approval: Approval,
    /// Why the front end could not read the arguments, if it could not.
    pub(super) flaw: Option<String>,
    /// The request is only asked about, so its principal need not have a key.
    pub(super) is_hypothetical: bool,
    /// All of its targets are shown, also those that no rule asks about.
    pub(super) is_explained: bool,
    pub(super) context: ContextSource,
}

/// What follows if the rules want a person's approval.
#[derive(Clone, Copy)]
pub(super) enum Approval {
    /// The call is held.
    Possible,
    /// The call has that approval already.
    Granted,
    /// The call is blocked. The text says what kind of request cannot wait.
    Impossible(&'static str),
}

impl Approval {
    pub fn for_new_call(frontend: Frontend) -> Self {
        if frontend == Frontend::Poll { Self::Impossible("a poll") } else { Self::Possible }
    }
}

impl CallRequest {
    pub fn new(kind: Kind, spelling: &str, principal: Principal, origin: Origin, arguments: Arguments) -> Self {
        Self {
            kind,
            spelling: spelling.to_owned(),
            principal,
            origin,
            payload: Payload { arguments, ..Payload::default() },
            approval: Approval::Possible,
            flaw: None,
            is_hypothetical: false,
            is_explained: false,
            context: ContextSource::Database,
        }
    }

    pub fn supposing(self, given: GivenContext) -> Self {
        Self { context: ContextSource::Given(given), ..self }
    }
}

/// One call on its way to a verdict. `resolve` makes it, `inspect` completes it, and the later stages read it.
pub(super) struct CallContext {
    pub request: Box<CallRequest>,
    /// The configuration that the call is decided and limited by.
    pub snapshot: Arc<Snapshot>,
    pub resolution: Resolution,
    /// The name that rules see, and the server that they see.
    pub name: Arc<str>,
    pub server: Option<Arc<str>>,
    /// Why the call is blocked whatever the rules say.
    pub objection: Option<String>,
    pub inspection: Inspection,
    /// Set if the policy has a use for contexts.
    pub recalled: Option<Box<Recalled>>,
    pub resolved_at: Instant,
    /// The grant that stands in for the approval that the call needs.
    pub grant: Option<GrantUse>,
    pub all_targets: OnceLock<Option<CallTargets>>,
}

impl CallContext {
    /// Where the name leads, whether or not that server is up.
    pub fn target(&self) -> Option<&Target> {
        self.resolution.target()
    }

    pub fn is_run_by_caller(&self) -> bool {
        self.target().is_some_and(|target| target.mount.is_run_by_caller)
    }

    pub fn is_stopped_by_context(&self, verdict: &Verdict) -> bool {
        verdict.decision != Decision::Allow && self.inspection.rests_on_context(verdict)
    }

    pub fn is_listed(&self) -> bool {
        self.target().is_some_and(|target| target.descriptor.is_some())
    }

    pub fn subject(&self) -> Subject<'_> {
        let CallRequest { kind, spelling, principal, origin, .. } = &*self.request;
        Subject {
            kind: *kind,
            name: &self.name,
            sent_uri: (*kind == Kind::Resource).then(|| self.target().map_or(&**spelling, |target| &target.own_name)),
            server: self.server.as_deref().unwrap_or_default(),
            principal: principal.name(),
            groups: self.snapshot.access.groups_of(principal),
            has_no_targets: self.target().is_some_and(Target::has_no_targets),
            agent_role: origin.trusted_role(),
            context: self.recalled.as_ref().map(|recalled| &recalled.values),
            ..self.target().map(|target| target.subject("")).unwrap_or_default()
        }
    }

    /// The arguments as a server gets them, and their schema. It is sent none for a resource, so no rule may rely on any.
    pub fn judged_arguments(&self) -> (Cow<'_, Arguments>, &serde_json::Value) {
        let arguments = match self.request.kind {
            Kind::Resource => Cow::Owned(Arguments::default()),
            _ => Cow::Borrowed(&self.request.payload.arguments),
        };
        (arguments, self.target().and_then(Target::input_schema).unwrap_or(&serde_json::Value::Null))
    }

    /// Also the targets that no rule asks about. `None` if there are too many.
    pub fn all_targets(&self) -> Option<&CallTargets> {
        let (arguments, schema) = self.judged_arguments();
        self.all_targets.get_or_init(|| self.snapshot.policy.all_targets(&self.subject(), &arguments, schema)).as_ref()
    }

    pub fn masker(&self) -> Option<Arc<Masker>> {
        let policy = Some(&self.snapshot.policy).filter(|policy| policy.has_masks())?;
        policy.masker(&self.subject(), &self.target()?.mount.secrets)
    }
}

/// A call that is recorded as running.
pub(super) struct RunningCall {
    pub request: Box<CallRequest>,
    pub target: Target,
    /// The outcome so far.
    pub outcome: Outcome,
    /// The secrets of the server and of the arguments, which must stay out of the record of the result.
    pub secrets: Secrets,
    pub masker: Option<Arc<Masker>>,
    pub reading: Option<Box<Reading>>,
    /// How many questions the tool has asked, and the answers to the last.
    pub round: i32,
    pub answers: Option<Round>,
    /// The call has been held, or has asked a question.
    pub has_waited: bool,
    /// Its outcome will be collected later, so the exact reply must be stored.
    pub is_detached: bool,
    /// How long the tool had the call.
    pub duration: Duration,
    pub permit: Option<CallPermit>,
}

impl RunningCall {
    /// For a call that was proposed earlier, perhaps on another node.
    pub fn resumed(call: Box<CallContext>, target: Target, record: &CallRecord, answers: Option<Round>) -> Box<Self> {
        let mut secrets = target.mount.secrets.clone();
        // Redacting teaches `secrets` what to keep out of the result. Answers are as private as the arguments.
        secrets.redact(call.request.payload.arguments.raw());
        answers.iter().flat_map(|round| &round.answers).for_each(|answers| drop(secrets.redact(answers)));
        Box::new(Self {
            masker: call.masker(),
            reading: Reading::of(&call, record.id(), &record.proposed.name),
            request: call.request,
            target,
            outcome: Outcome { status: CallStatus::Running, ..Outcome::from_record(record, None) },
            secrets,
            round: record.round(),
            is_detached: false,
            answers,
            has_waited: record.review().is_some() || record.round() > 0,
            duration: Duration::ZERO,
            permit: None,
        })
    }
}
