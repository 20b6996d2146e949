//! Checks the calls table against history. That table determines which calls are found and which events each one shows.

use std::collections::HashMap;

use super::finding::{Verification, VerifyError};
use super::tails;
use crate::ledger::EventData;
use crate::ledger::{CallRecord, CallRow, Event, EventId, Ledger};
use crate::types::time::Timestamp;

const BATCH_SIZE: usize = 500;

/// Checks that each event of a call is listed in that call's row. An unlisted event would be hidden from anyone who
/// views the call.
pub(super) async fn check_listed(
    ledger: &Ledger,
    events: &[(EventId, Event)],
    horizon: Timestamp,
) -> Result<(), VerifyError> {
    let call_events: Vec<_> = events.iter().filter_map(|(id, event)| Some((*id, event.event.call()?))).collect();
    let rows = ledger.call_rows(call_events.iter().map(|(_, call)| call.to_string()).collect()).await?;
    let rows: HashMap<_, _> = rows.iter().map(|row| (&*row.id, row)).collect();
    for (event, call) in call_events {
        match rows.get(&*call.to_string()) {
            Some(row) if row.events().any(|listed| listed == event) => {}
            Some(_) => return Err(VerifyError::Fault(format!("record {event} has been removed from the call {call}"))),
            None if call.time() < horizon || call.time() < tails::horizon(ledger).await? => {}
            None => {
                return Err(VerifyError::Fault(format!(
                    "the call {call} of record {event} has been removed from the index"
                )));
            }
        }
    }
    Ok(())
}

/// Checks one batch of the rows after `after`. Returns the last row's id, or `None` if there are no more rows.
pub(super) async fn check_rows(
    ledger: &Ledger,
    after: String,
    report: &mut Verification,
) -> Result<Option<String>, VerifyError> {
    let mut rows = ledger.call_rows_after(after, BATCH_SIZE).await?;
    let stored = ledger.events_by_id(rows.iter().flat_map(CallRow::events).collect()).await?;
    let mut events: HashMap<_, _> = stored.iter().filter_map(|event| Some((event.id, event.parse()?))).collect();
    report.indexed += stored.len() as u64;
    for row in &rows {
        // A row is deleted in the same commit that prunes its first event, so a mismatch is a fault only if the row
        // still exists.
        if let Some(what) = find_mismatch(row, &mut events)
            && !ledger.call_rows(vec![row.id.clone()]).await?.is_empty()
        {
            return Err(VerifyError::Fault(format!(
                "the call {:.100} has been edited in the index: history does not agree with its {what}",
                row.id
            )));
        }
    }
    // Stop at the first partial batch. While new calls keep arriving, a batch might never be empty.
    Ok(rows.pop().filter(|_| rows.len() + 1 == BATCH_SIZE).map(|row| row.id))
}

fn find_mismatch(row: &CallRow, events: &mut HashMap<EventId, Event>) -> Option<&'static str> {
    let is_unknown = |id: &EventId| events.get(id).is_some_and(|event| matches!(event.event, EventData::Unknown));
    let ids: Vec<_> = row.events().filter(|id| !is_unknown(id)).collect();
    let record = ids.iter().map(|id| events.remove(id)).collect::<Option<Vec<_>>>().and_then(CallRecord::from_events);
    let Some(record) = record.filter(|record| record.timeline().count() == ids.len()) else {
        return Some("list of records");
    };
    let statuses: Vec<_> = record.timeline().filter(|entry| !entry.is_late).map(|entry| entry.status).collect();
    let is_ordered = statuses.windows(2).all(|pair| pair[0].can_transition_to(pair[1]))
        && ids
            .iter()
            .enumerate()
            .all(|(index, id)| ids[..index].iter().all(|earlier| earlier.node() != id.node() || earlier < id));
    let checks = [
        ("id", row.id == record.id().to_string()),
        ("order of records", is_ordered),
        ("status", row.status == record.status().as_str()),
        ("principal", row.principal == record.principal()),
        ("name", row.name == record.name()),
        ("decision", row.decision == <&str>::from(record.verdict().decision)),
        ("client", row.client.as_deref() == record.client()),
        ("session", row.session.as_deref() == record.session()),
        ("run", row.run == record.origin().run.map(|run| run.to_string())),
    ];
    checks.into_iter().find_map(|(what, agrees)| (!agrees).then_some(what))
}
