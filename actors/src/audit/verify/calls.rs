//! Checking the index of calls against history. It decides which calls are found, and which events are shown for each.

use std::collections::HashMap;

use super::finding::{Stop, Verification};
use super::tails;
use crate::ledger::{CallRecord, CallRow, Event, EventId, Ledger};
use crate::types::time::Timestamp;

const BATCH: usize = 500;

/// Every event of a call must be in that call's row, or it would be hidden from whoever looks at the call.
pub(super) async fn check_listed(ledger: &Ledger, events: &[(EventId, Event)], horizon: Timestamp) -> Result<(), Stop> {
    let of_calls: Vec<_> = events.iter().filter_map(|(id, event)| Some((*id, event.event.call()?))).collect();
    let rows = ledger.call_rows(of_calls.iter().map(|(_, call)| call.to_string()).collect()).await?;
    let rows: HashMap<_, _> = rows.iter().map(|row| (&*row.id, row)).collect();
    for (event, call) in of_calls {
        match rows.get(&*call.to_string()) {
            Some(row) if row.events().any(|listed| listed == event) => {}
            Some(_) => return Err(Stop::Fault(format!("record {event} has been removed from the call {call}"))),
            None if call.time() < horizon || call.time() < tails::horizon(ledger).await? => {}
            None => {
                return Err(Stop::Fault(format!("the call {call} of record {event} has been removed from the index")));
            }
        }
    }
    Ok(())
}

/// Checks some of the rows after `after`, and gives the last; `None` if there are no more.
pub(super) async fn check_rows(
    ledger: &Ledger,
    after: String,
    found: &mut Verification,
) -> Result<Option<String>, Stop> {
    let mut rows = ledger.call_rows_after(after, BATCH).await?;
    let stored = ledger.events_by_id(rows.iter().flat_map(CallRow::events).collect()).await?;
    let mut events: HashMap<_, _> = stored.iter().filter_map(|event| Some((event.id, event.parse()?))).collect();
    found.indexed += stored.len() as u64;
    for row in &rows {
        // A row goes in the same commit as the first of its events to be pruned.
        if let Some(what) = disagreement(row, &mut events)
            && !ledger.call_rows(vec![row.id.clone()]).await?.is_empty()
        {
            return Err(Stop::Fault(format!(
                "the call {:.100} has been edited in the index: history does not agree with its {what}",
                row.id
            )));
        }
    }
    // Waiting for an empty batch would never end while calls keep coming.
    Ok(rows.pop().filter(|_| rows.len() + 1 == BATCH).map(|row| row.id))
}

fn disagreement(row: &CallRow, events: &mut HashMap<EventId, Event>) -> Option<&'static str> {
    let ids: Vec<_> = row.events().collect();
    let record = ids.iter().map(|id| events.remove(id)).collect::<Option<Vec<_>>>().and_then(CallRecord::from_events);
    let Some(record) = record.filter(|record| record.timeline().count() == ids.len()) else {
        return Some("list of records");
    };
    let statuses: Vec<_> = record.timeline().filter(|moment| !moment.is_late).map(|moment| moment.status).collect();
    let is_ordered = statuses.windows(2).all(|pair| pair[0].leads_to(pair[1]))
        && ids
            .iter()
            .enumerate()
            .all(|(place, id)| ids[..place].iter().all(|earlier| earlier.node() != id.node() || earlier < id));
    let agreements = [
        ("id", row.id == record.id().to_string()),
        ("order of records", is_ordered),
        ("status", row.status == record.status().as_str()),
        ("principal", row.principal == record.principal()),
        ("name", row.name == record.name()),
        ("decision", row.decision == <&str>::from(record.verdict().decision)),
        ("run", row.run == record.origin().run.map(|run| run.to_string())),
    ];
    agreements.into_iter().find_map(|(what, agrees)| (!agrees).then_some(what))
}
