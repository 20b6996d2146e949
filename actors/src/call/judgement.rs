//! What policy says of a proposal, and the record of that, with nothing secret in it.

use std::sync::Arc;
use std::time::Instant;

use super::stored::request_digest;
use super::{Pipeline, Proposal};
use crate::catalog::{Resolution, Target};
use crate::ledger::{CallProposed, Frontend, NewCall, Origin};
use crate::policy::Subject;
use crate::redact::Secrets;
use crate::types::arguments::Arguments;
use crate::types::decision::{Decision, Verdict};
use crate::types::ids::CallId;
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::tool::Kind;

const MAX_RECORDED_NAME_BYTES: usize = 2048;

pub(super) fn judge<'a>(
    pipeline: &Pipeline,
    proposal: &Proposal,
    resolution: &'a Resolution,
) -> (Arc<Verdict>, Option<&'a Target>) {
    let began = Instant::now();
    let (target, verdict) = match resolution {
        Resolution::Found(target) | Resolution::Unavailable(target, _) => (Some(target), Ok(target)),
        Resolution::Unknown(why) => (None, Err(why)),
    };
    let verdict = match (&proposal.source.flaw, verdict) {
        (Some(flaw), _) => Arc::new(Verdict::block(flaw)),
        (None, Ok(target)) => at_door(
            proposal.source.origin.frontend,
            pipeline.verdict(target, &proposal.principal, &proposal.source.origin, &proposal.payload.arguments),
        ),
        (None, Err(why)) => {
            let reason = format!("Unknown {}: {why}. `sentinel tools` lists what there is", proposal.source.kind);
            Arc::new(Verdict::block(Secrets::default().scrub(&reason)))
        }
    };
    pipeline.metrics.decided(
        target.filter(|target| target.descriptor.is_some()).map(|target| &target.name),
        verdict.decision,
        began.elapsed(),
    );
    (verdict, target)
}

impl Pipeline {
    /// What would be decided about this call now.
    pub fn verdict(
        &self,
        target: &Target,
        principal: &Principal,
        origin: &Origin,
        arguments: &Arguments,
    ) -> Arc<Verdict> {
        if let Some(why) = objection(target, origin, arguments) {
            return Arc::new(Verdict::block(why));
        }
        let subject =
            Subject { agent_role: origin.trusted_role(), ..target.subject(principal.name(), Some(arguments)) };
        self.policy.policy().decide(&subject)
    }
}

/// Why a call is blocked whatever the rules say.
fn objection(target: &Target, origin: &Origin, arguments: &Arguments) -> Option<String> {
    if let Some((given, declared)) = target.lookalike_argument(arguments) {
        return Some(format!(
            "The argument {given} differs only in case from the tool's {declared}; spell it that way"
        ));
    }
    if target.is_internal_tool() != (origin.frontend == Frontend::Sandbox) {
        return Some("Only the sandbox proposes a session, and only to itself; call sandbox_run".into());
    }
    target.withheld()
}

/// What becomes of the rules' verdict at the two doors that cannot take every one.
pub(crate) fn at_door(frontend: Frontend, verdict: Arc<Verdict>) -> Arc<Verdict> {
    let (decision, reason) = match (frontend, verdict.decision) {
        (Frontend::Sandbox, Decision::Allow) => {
            (Decision::ApprovalRequired, "A script's changes always wait for a person".into())
        }
        (Frontend::Poll, Decision::ApprovalRequired) => {
            (Decision::Block, format!("It needs a person's approval ({}), which a poll cannot get", verdict.reason))
        }
        _ => return verdict,
    };
    Arc::new(Verdict { decision, reason, ..(*verdict).clone() })
}

/// Its status is yet to be set.
pub(super) fn entry(
    pipeline: &Pipeline,
    proposal: &Proposal,
    target: Option<&Target>,
    verdict: &Arc<Verdict>,
    secrets: &mut Secrets,
) -> NewCall {
    let Proposal { principal, name: spelling, payload, idempotency_key, source } = proposal;
    let args = secrets.redact(payload.arguments.raw());
    let judged_name = target.map_or(&**spelling, |target| &target.name);
    let name = match target.filter(|target| target.descriptor.is_some()) {
        Some(listed) => listed.name.clone(),
        None => secrets.excerpt(judged_name, MAX_RECORDED_NAME_BYTES).replace(char::is_control, "\u{fffd}").into(),
    };
    let digest = || {
        request_digest(
            pipeline,
            principal,
            source.kind,
            if source.kind == Kind::Resource { spelling } else { judged_name },
            payload,
        )
    };
    // A retry must find its held call even if policy has come to allow it meanwhile, or it would run twice.
    let may_join = source.joins_retries
        && match verdict.decision {
            Decision::ApprovalRequired => true,
            Decision::Allow => pipeline.joinable.load().as_ref().is_none_or(|names| names.contains(&*name)),
            Decision::Block => false,
        };
    let label = |label: &Option<String>| Some(secrets.scrub(label.as_deref()?).into_owned());
    NewCall {
        data: CallProposed {
            call: CallId::generate(),
            status: CallStatus::Blocked,
            kind: source.kind,
            name,
            server: target.map(|target| target.mount.name.clone()),
            principal: principal.shared_name(),
            origin: Origin {
                orchestrator: label(&source.origin.orchestrator),
                agent_role: label(&source.origin.agent_role),
                ..source.origin.clone()
            },
            args,
            verdict: verdict.clone(),
            unruled: verdict.rule_key.is_none(),
            detail: None,
            expires_at: None,
            digest: idempotency_key.is_some().then(digest),
        },
        fingerprint: None,
        join_key: may_join.then(digest),
        repeat_key: idempotency_key
            .as_ref()
            .map(|key| (pipeline.ledger.keys().digest("repeat", &[principal.name(), key]), true)),
        keep: None,
        max_held: pipeline.settings.load().max_held,
    }
}
