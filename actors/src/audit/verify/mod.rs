//! Checking that history is as it was written, and that everything shown agrees with it.
//!
//! It goes in bounded steps, each of which says where the next begins, while calls and pruning go on.

mod calls;
mod chains;
mod finding;
mod tails;

use serde::{Deserialize, Serialize};

use finding::Stop;
pub use finding::Verification;

use crate::ledger::{Chains, EventId, Head, Ledger};
use crate::protocol::json;
use crate::types::error::{Error, Result};
use crate::types::ids::NodeId;

/// About how many records one step looks at.
const STEP: u64 = 20_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Place {
    /// Events are checked up to this one.
    Chains(EventId),
    Calls(String),
    Jobs(String),
}

impl Place {
    fn read(cursor: &str) -> Result<Self> {
        let is_possible = |place: &Self| match place {
            Self::Chains(after) => after.node().0 >= 0 && EventId::at(NodeId(after.node().0 + 1), 0).is_some(),
            Self::Calls(after) | Self::Jobs(after) => !after.contains('\0'),
        };
        let place = serde_json::from_str(cursor).ok().filter(is_possible);
        place.ok_or_else(|| Error::Invalid("that is not a cursor that verifyAudit gave".into()))
    }
}

/// `kept` are heads from an earlier time, as [`heads`] gives them. The first step compares them.
pub(crate) async fn verify(ledger: &Ledger, from: Option<&str>, kept: &str) -> Result<Verification> {
    let from = from.map(Place::read).transpose()?;
    let mut found = Verification::default();
    match step(ledger, from, kept, &mut found).await {
        Ok(next) => found.next = next.as_ref().map(json::text),
        Err(Stop::Fault(fault)) => found.fault = Some(fault),
        Err(Stop::Error(error)) => return Err(error),
    }
    Ok(found)
}

async fn step(
    ledger: &Ledger,
    from: Option<Place>,
    kept: &str,
    found: &mut Verification,
) -> Result<Option<Place>, Stop> {
    if from.is_none() {
        for head in kept.lines().map(str::trim).filter(|line| !line.is_empty()) {
            chains::compare_head(ledger, head, found).await?;
        }
    }
    let (mut place, horizon, mut effort) =
        (from.unwrap_or(Place::Chains(EventId::origin(NodeId(0)))), tails::horizon(ledger).await?, 0);
    while effort + found.chained + found.indexed < STEP {
        effort += 10;
        place = match place {
            Place::Chains(after) => {
                chains::check(ledger, after, horizon, found).await?.map_or(Place::Calls(String::new()), Place::Chains)
            }
            Place::Calls(after) => {
                calls::check_rows(ledger, after, found).await?.map_or(Place::Jobs(String::new()), Place::Calls)
            }
            Place::Jobs(after) => match ledger.inspect_job_after(after).await? {
                Some((id, None)) => Place::Jobs(id),
                Some((id, Some(part))) => {
                    return Err(Stop::Fault(format!(
                        "the poll task or run {id} has been changed: {part} is altered or missing"
                    )));
                }
                None => {
                    let fault = ledger.tampered_pin().await?.map(|(server, tool)| {
                        format!("the pinned definition of {tool} on the server {server} has been edited")
                    });
                    return fault.map_or(Ok(None), |fault| Err(Stop::Fault(fault)));
                }
            },
        };
    }
    Ok(Some(place))
}

/// The newest record of each chain that has any, as `NODE:NUMBER:HASH`.
pub(crate) async fn heads(ledger: &Ledger) -> Result<Vec<String>> {
    let mut chains = ledger.chains(Chains::From(NodeId(0), i32::MAX as usize)).await?;
    chains.retain(|chain| chain.head.place() > 0);
    let mut heads = Vec::new();
    for some in chains.chunks(200) {
        let events = ledger.events_by_id(some.iter().map(|chain| chain.head).collect()).await?;
        for chain in some {
            let head = match events.iter().find(|event| event.id == chain.head) {
                Some(event) => Head { id: event.id, hash: event.hash.clone() },
                None if chain.tail.id == chain.head => chain.tail.clone(),
                // It has been pruned since the chains were read.
                None => ledger.chains(Chains::From(chain.node, 1)).await?.first().unwrap_or(chain).tail.clone(),
            };
            heads.push(format!("{}:{}", head.id, hex::encode(head.hash)));
        }
    }
    Ok(heads)
}
