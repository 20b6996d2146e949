//! Verifies that history is unaltered, and that the stored calls, jobs and pins are intact.
//!
//! Verification runs in bounded steps while calls and pruning continue. Each step returns a cursor for the next.

mod calls;
mod chains;
mod finding;
mod tails;

use serde::{Deserialize, Serialize};

pub use finding::Verification;
use finding::VerifyError;

use crate::ledger::{Chains, EventId, Head, Ledger};
use crate::protocol::json;
use crate::types::error::{Error, Result};
use crate::types::ids::NodeId;

/// The approximate number of records that one step checks.
const RECORDS_PER_STEP: u64 = 20_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Cursor {
    /// The chains have been checked through this event.
    Chains(EventId),
    Calls(String),
    Jobs(String),
}

impl Cursor {
    fn read(cursor: &str) -> Result<Self> {
        let is_possible = |position: &Self| match position {
            Self::Chains(after) => after.node().0 >= 0 && EventId::at(NodeId(after.node().0 + 1), 0).is_some(),
            Self::Calls(after) | Self::Jobs(after) => !after.contains('\0'),
        };
        let position = serde_json::from_str(cursor).ok().filter(is_possible);
        position.ok_or_else(|| Error::Invalid("that is not a cursor that verifyAudit gave".into()))
    }
}

/// Runs one verification step. `saved_heads` holds earlier output of [`heads`], one head per line. The first step
/// compares those heads with history.
pub(crate) async fn verify(ledger: &Ledger, from: Option<&str>, saved_heads: &str) -> Result<Verification> {
    let from = from.map(Cursor::read).transpose()?;
    let mut report = Verification::default();
    match step(ledger, from, saved_heads, &mut report).await {
        Ok(next) => report.next = next.as_ref().map(json::text),
        Err(VerifyError::Fault(fault)) => report.fault = Some(fault),
        Err(VerifyError::Error(error)) => return Err(error),
    }
    Ok(report)
}

async fn step(
    ledger: &Ledger,
    from: Option<Cursor>,
    saved_heads: &str,
    report: &mut Verification,
) -> Result<Option<Cursor>, VerifyError> {
    if from.is_none() {
        for head in saved_heads.lines().map(str::trim).filter(|line| !line.is_empty()) {
            chains::compare_head(ledger, head, report).await?;
        }
    }
    let (mut position, horizon, mut effort) =
        (from.unwrap_or(Cursor::Chains(EventId::origin(NodeId(0)))), tails::horizon(ledger).await?, 0);
    while effort + report.chained + report.indexed < RECORDS_PER_STEP {
        effort += 10;
        position = match position {
            Cursor::Chains(after) => chains::check(ledger, after, horizon, report)
                .await?
                .map_or(Cursor::Calls(String::new()), Cursor::Chains),
            Cursor::Calls(after) => {
                calls::check_rows(ledger, after, report).await?.map_or(Cursor::Jobs(String::new()), Cursor::Calls)
            }
            Cursor::Jobs(after) => match ledger.inspect_job_after(after).await? {
                Some((id, None)) => Cursor::Jobs(id),
                Some((id, Some(part))) => {
                    return Err(VerifyError::Fault(format!(
                        "the poll task or run {id} has been changed: {part} is altered or missing"
                    )));
                }
                None => {
                    let fault = ledger.tampered_pin().await?.map(|(server, tool)| {
                        format!("the pinned definition of {tool} on the server {server} has been edited")
                    });
                    return fault.map_or(Ok(None), |fault| Err(VerifyError::Fault(fault)));
                }
            },
        };
    }
    Ok(Some(position))
}

/// Returns the newest record of each non-empty chain, as `NODE:NUMBER:HASH`.
pub(crate) async fn heads(ledger: &Ledger) -> Result<Vec<String>> {
    let mut chains = ledger.chains(Chains::From(NodeId(0), i32::MAX as usize)).await?;
    chains.retain(|chain| chain.head.position() > 0);
    let mut heads = Vec::new();
    for chunk in chains.chunks(200) {
        let events = ledger.events_by_id(chunk.iter().map(|chain| chain.head).collect()).await?;
        for chain in chunk {
            let head = match events.iter().find(|event| event.id == chain.head) {
                Some(event) => Head { id: event.id, hash: event.hash.clone() },
                None if chain.tail.id == chain.head => chain.tail.clone(),
                // The head event was pruned after the chains were read.
                None => ledger.chains(Chains::From(chain.node, 1)).await?.first().unwrap_or(chain).tail.clone(),
            };
            heads.push(format!("{}:{}", head.id, hex::encode(head.hash)));
        }
    }
    Ok(heads)
}
