//! Going on with a call after its tool asked a question. Each round is single-use, and bound to its caller and arguments.

use super::execute::{EarlyReply, Execution};
use super::permit::CallPermit;
use super::stored::{StoredRequest, request_digest};
use super::{CallOptions, Calls, Outcome, Pipeline, ticket};
use crate::ledger::{CallMoved, CallRecord, Slot, Transition, TransitionResult};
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
    /// The request as a modern client repeated it, which must be the one that was judged.
    pub repeated: Option<(Kind, String, Payload)>,
    pub options: CallOptions,
}

async fn server_state(pipeline: &Pipeline, call: CallId) -> Result<Option<String>> {
    Ok(match pipeline.ledger.unseal(call, Slot::Reply).await? {
        Some(Reply::Question(Question { state, .. })) => state,
        _ => None,
    })
}

/// Tells the server that the question of a call that has just ended will not be answered.
pub(super) async fn abandon_question(pipeline: &Pipeline, record: &CallRecord) {
    let mount = record.server().and_then(|server| Some(pipeline.catalog.index().server_listing(server)?.mount.clone()));
    if let Some((mount, state)) = mount.zip(server_state(pipeline, record.id()).await.ok().flatten()) {
        mount.server.abandon(&state);
    }
}

impl Calls {
    pub async fn answer(&self, answers: Answers) -> Result<Outcome> {
        let calls = self.clone();
        let task_mode = answers.options.task_mode();
        self.pipeline
            .run_to_completion(task_mode, |early| Box::pin(async move { calls.resume(answers, early).await }))
            .await
    }

    async fn resume(&self, given: Answers, early: EarlyReply) -> Result<Outcome> {
        let pipeline = &self.pipeline;
        let invalid = |why: &str| Error::Invalid(format!("The requestState {why}; make the call again without it"));
        let used_up = || invalid("has been used, or has expired");
        let (id, round) =
            ticket::read(pipeline, &given.ticket).ok_or_else(|| invalid("is not one that Sentinel issued"))?;
        let record =
            self.record(&given.principal, id).await.ok().filter(|record| record.principal() == given.principal.name());
        let record = record.ok_or_else(|| invalid("belongs to another caller"))?;
        if record.status() != CallStatus::InputRequired {
            return Err(used_up());
        }
        let mut request = StoredRequest::load(pipeline, id).await?;
        if let Some((kind, spelling, payload)) = given.repeated {
            let digest =
                |kind, spelling: &str, payload| request_digest(pipeline, &given.principal, kind, spelling, payload);
            if digest(kind, &spelling, &payload) != digest(request.kind, &request.spelling, &request.payload) {
                return Err(invalid("belongs to a call with another name or other arguments"));
            }
            request.payload = Payload { arguments: request.payload.arguments, ..payload };
        }
        let state = server_state(pipeline, id).await?;
        let judged = request.rejudge(pipeline, id).await;
        let data =
            judged.as_ref().map_or_else(|ending| (**ending).clone(), |_| CallMoved::new(id, CallStatus::Running));
        if pipeline.move_on(Transition::after_waiting(CallStatus::InputRequired, round, data)).await?
            != TransitionResult::Yes
        {
            return Err(used_up());
        }
        let Ok(target) = judged else {
            abandon_question(pipeline, &record).await;
            return self.outcome_of(&self.record(&given.principal, id).await?).await;
        };
        let _permit = CallPermit::reenter(pipeline, &target, given.principal.name());
        let mut execution = Execution::after_waiting(&record, target, request, round);
        // What a person types into a form is as private as the arguments.
        given.answers.iter().for_each(|answers| drop(execution.secrets.redact(answers)));
        execution.answers = Some(Round { state, answers: given.answers });
        Ok(execution.run(pipeline, given.options, early).await)
    }
}
