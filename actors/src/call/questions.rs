//! A caller's answers to a tool's question. Each round can be answered once, by its caller, for the same arguments.

use super::stored::{WaitingCall, request_digest};
use super::{CallOptions, Outcome, Pipeline, ticket};
use crate::ledger::{CallRecord, Slot};
use crate::protocol::json::Raw;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::tool::{Kind, Payload, Question, Reply, Round};

/// A caller's answers to the question that came with `ticket`.
pub struct Answers {
    pub principal: Principal,
    pub ticket: String,
    pub answers: Option<Raw>,
    /// The request as a modern client repeated it, which must be the one that was decided.
    pub repeated: Option<(Kind, String, Payload)>,
    pub options: CallOptions,
}

fn invalid(why: &str) -> Error {
    Error::Invalid(format!("The requestState {why}; make the call again without it"))
}

pub(super) fn used_up() -> Error {
    invalid("has been used, or has expired")
}

/// Finds the call that the answers belong to.
pub(super) async fn verify(pipeline: &Pipeline, given: Answers) -> Result<(WaitingCall, Round, CallOptions)> {
    let Answers { principal, ticket, answers, repeated, options } = given;
    let (id, round) = ticket::read(pipeline, &ticket).ok_or_else(|| invalid("is not one that Sentinel issued"))?;
    let waiting = WaitingCall::verify(pipeline, id, CallStatus::InputRequired).await?;
    let mut waiting = waiting.filter(|waiting| waiting.record.round() == round).ok_or_else(used_up)?;
    if waiting.record.principal() != principal.name() {
        return Err(invalid("belongs to another caller"));
    }
    if let Some((kind, spelling, payload)) = repeated {
        let stored = &mut waiting.stored;
        let digest = |kind, spelling: &str, payload| request_digest(pipeline, &principal, kind, spelling, payload);
        if digest(kind, &spelling, &payload) != digest(stored.kind, &stored.spelling, &stored.payload) {
            return Err(invalid("belongs to a call with another name or other arguments"));
        }
        stored.payload = Payload { arguments: stored.payload.arguments.clone(), ..payload };
    }
    Ok((waiting, Round { state: server_state(pipeline, id).await?, answers }, options))
}

async fn server_state(pipeline: &Pipeline, call: CallId) -> Result<Option<String>> {
    Ok(match pipeline.ledger.unseal(call, Slot::Reply).await? {
        Some(Reply::Question(Question { state, .. })) => state,
        _ => None,
    })
}

/// Tells the server that the question of a call that has just ended will not be answered.
pub(super) async fn abandon(pipeline: &Pipeline, record: &CallRecord) {
    let mount = record.server().and_then(|server| Some(pipeline.catalog.index().server_listing(server)?.mount.clone()));
    if let Some((mount, state)) = mount.zip(server_state(pipeline, record.id()).await.ok().flatten()) {
        mount.server.abandon(&state);
    }
}

/// The outcome of a call that was refused when its answers came.
pub(super) async fn refused(pipeline: &Pipeline, record: &CallRecord) -> Result<Outcome> {
    abandon(pipeline, record).await;
    pipeline.outcome_of(&pipeline.record(record.id()).await?).await
}
