//! Checking that history is as it was written, and that everything shown agrees with it.
//!
//! It goes in bounded steps, each of which says where the next begins, while calls and pruning go on.

mod calls;
mod chains;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::ids::NodeId;
use crate::json;
use crate::ledger::{Chains, EventId, Ledger};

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

/// What one step found.
#[derive(Default)]
pub struct Verification {
    /// How many events it checked in their chains, and how many more in the calls that list them.
    pub chained: u64,
    pub indexed: u64,
    /// The first thing that is wrong.
    pub fault: Option<String>,
    /// Heads that could not be compared, because they have been pruned.
    pub pruned_heads: Vec<String>,
    /// Where the next step begins; `None` at the end, and after a fault.
    pub next: Option<String>,
}

enum Stop {
    Fault(String),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// `kept` are heads from an earlier time, as [`heads`] gives them. The first step compares them.
pub(crate) async fn verify(ledger: &Ledger, from: Option<&str>, kept: &str) -> Result<Verification> {
    let from = from
        .map(serde_json::from_str)
        .transpose()
        .map_err(|_| Error::Invalid("that is not a cursor that verifyAudit gave".into()))?;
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
        (from.unwrap_or(Place::Chains(EventId::origin(NodeId(0)))), chains::horizon(ledger).await?, 0);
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
                    let fault = ledger.unsound_pin().await?.map(|(server, tool)| {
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
    let chains = ledger.chains(Chains::From(NodeId(0), i32::MAX as usize)).await?;
    let mut heads = Vec::new();
    for some in chains.chunks(200) {
        let events = ledger.events_by_id(some.iter().map(|chain| chain.head).collect()).await?;
        for chain in some.iter().filter(|chain| chain.head.place() > 0) {
            let hash = events.iter().find(|event| event.id == chain.head).map_or(&chain.tail.hash, |event| &event.hash);
            heads.push(format!("{}:{}", chain.head, hex::encode(hash)));
        }
    }
    Ok(heads)
}
