//! The filter stage: what the caller gets of a server's response, and the redacted copy that the ledger gets.

use super::context::RunningCall;
use super::send::Response;
use crate::catalog::{Catalog, links};
use crate::ledger::CallMoved;
use crate::protocol::mcp::RpcError;
use crate::protocol::mcp::content::ResultView;
use crate::redact::{MaskCounts, Masker, Secrets};
use crate::types::status::CallStatus;
use crate::types::tool::{Failure, Question, Reply};

const MAX_ROUNDS: i32 = 32;
const MAX_DETAIL_BYTES: usize = 500;

pub(super) fn filter(catalog: &Catalog, call: &mut RunningCall, response: Response) -> (CallMoved, Option<Reply>) {
    let mut masked = MaskCounts::new();
    // The record is made from the masked response, because the caller can read the record too.
    let response = match &call.masker {
        Some(masker) => mask(masker, response, &mut masked),
        None => response,
    };
    let (event, reply) = describe(catalog, call, response);
    (CallMoved { masked, ..event }, reply)
}

fn mask(masker: &Masker, response: Response, counts: &mut MaskCounts) -> Response {
    match response {
        Response::Replied(Reply::Result(result)) => Response::Replied(Reply::Result(masker.message(result, counts))),
        Response::Replied(Reply::Error(error)) => Response::Replied(Reply::Error(mask_error(masker, error, counts))),
        Response::Replied(Reply::Question(Question { requests, state })) => {
            Response::Replied(Reply::Question(Question { requests: masker.message(requests, counts), state }))
        }
        Response::Failed(Failure::NotSent(why)) => Response::Failed(Failure::NotSent(masker.text(why, counts))),
        Response::Failed(Failure::Lost(why)) => Response::Failed(Failure::Lost(masker.text(why, counts))),
        Response::Cancelled => response,
    }
}

pub(super) fn mask_error(
    masker: &Masker,
    RpcError { code, message, data }: RpcError,
    counts: &mut MaskCounts,
) -> RpcError {
    RpcError { code, message: masker.text(message, counts), data: data.map(|data| masker.data(data, counts)) }
}

fn describe(catalog: &Catalog, call: &mut RunningCall, response: Response) -> (CallMoved, Option<Reply>) {
    let (mount, secrets) = (&call.target.mount, &mut call.secrets);
    let moved = |status| CallMoved::new(call.outcome.id, status);
    let excerpt = |secrets: &Secrets, text: &str| secrets.excerpt(text, MAX_DETAIL_BYTES).into_owned();
    match response {
        Response::Replied(Reply::Result(result)) => {
            let relinked = links::may_have_uris(&result).then(|| {
                let index = catalog.index();
                links::replace_in_result(&result, &|uri| index.uri_for_clients(mount, uri))
            });
            let result = relinked.flatten().unwrap_or(result);
            let view = ResultView::of(&result);
            let shown = secrets.redact_answer(&view.summary(&result));
            let event = match view.is_error() {
                true => moved(CallStatus::Failed).because(excerpt(secrets, &shown)),
                false => moved(CallStatus::Executed),
            };
            // The poll tools quote other calls, which have their own records and whose secrets are not known here.
            (CallMoved { result: mount.is_pollable.then_some(shown), ..event }, Some(Reply::Result(result)))
        }
        Response::Replied(Reply::Error(mut error)) => {
            error.message = mount.secrets.scrub(&error.message).into_owned();
            (moved(CallStatus::Failed).because(excerpt(secrets, &error.to_string())), Some(Reply::Error(error)))
        }
        Response::Replied(Reply::Question(question))
            if call.request.payload.client.is_none() || call.round >= MAX_ROUNDS =>
        {
            question.state.iter().for_each(|state| mount.server.abandon(state));
            let why = match call.round {
                MAX_ROUNDS.. => format!("the tool asked more than {MAX_ROUNDS} questions"),
                _ => "the tool asked a question, which only an MCP client can answer".into(),
            };
            (moved(CallStatus::Failed).because(why), None)
        }
        Response::Replied(question) => (moved(CallStatus::InputRequired), Some(question)),
        Response::Failed(Failure::NotSent(why)) => {
            let detail = format!("the server {} could not be called: {}", mount.name, excerpt(secrets, &why));
            (moved(CallStatus::Failed).because(detail), None)
        }
        Response::Failed(Failure::Lost(why)) => {
            let detail = format!(
                "outcome unknown: no answer came from the server {}: {}. The call may have run, so it was not sent again",
                mount.name,
                excerpt(secrets, &why)
            );
            (moved(CallStatus::Unknown).because(detail), None)
        }
        Response::Cancelled => {
            (moved(CallStatus::Cancelled).because("Cancelled while it was running; it may have had effects"), None)
        }
    }
}
