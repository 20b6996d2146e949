//! The `requestState` that a caller gets with a tool's question. It is the call's id and round, signed.

use super::Pipeline;
use crate::types::ids::CallId;

pub(super) fn issue(pipeline: &Pipeline, call: CallId, round: i32) -> String {
    let claim = format!("{call}.{round}");
    format!("{claim}.{}", pipeline.ledger.keys().sign("round", &[claim.as_bytes()]).to_hex())
}

pub(super) fn read(pipeline: &Pipeline, ticket: &str) -> Option<(CallId, i32)> {
    let (claim, signature) = ticket.rsplit_once('.')?;
    let (call, round) = claim.split_once('.')?;
    let is_ours = blake3::Hash::from_hex(signature).ok()? == pipeline.ledger.keys().sign("round", &[claim.as_bytes()]);
    Some((call.parse().ok()?, round.parse().ok()?)).filter(|_| is_ours)
}
