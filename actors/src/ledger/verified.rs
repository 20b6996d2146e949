//! Reading a call whose record must be proved, because the call is about to run on the strength of it.

use diesel::prelude::*;

use super::connection::{Connection, on};
use super::history::{event_ids, events_by_id};
use super::keyring::Keyring;
use super::schema::{calls, events, nodes};
use super::{CallRecord, Event, EventId, Head, Ledger};
use crate::types::error::Result;
use crate::types::ids::CallId;

impl Ledger {
    /// Returns `None` unless every event that the index lists for the call was signed with the secret key.
    pub async fn verified_call(&self, call: CallId) -> Result<Option<CallRecord>> {
        let ledger = self.clone();
        self.read(move |connection| {
            let row = calls::table.find(call.to_string()).select(calls::events);
            let listed: Option<String> = on!(connection, |db| row.first(db)).optional()?;
            let events = event_ids(listed.as_deref().unwrap_or_default())
                .map(|id| signed_event(connection, ledger.keys(), id))
                .collect::<QueryResult<Option<Vec<_>>>>()?;
            Ok(events.and_then(CallRecord::from_events).filter(|record| record.id() == call))
        })
        .await
    }
}

/// An event's hash covers its id and body, so it proves them whatever has been done to the rest of the chain.
fn signed_event(connection: &mut Connection, keys: &Keyring, id: EventId) -> QueryResult<Option<Event>> {
    let Some(event) = events_by_id(connection, &[id])?.pop() else { return Ok(None) };
    let previous = EventId(id.0.saturating_sub(1));
    let stored = on!(connection, |db| events::table.find(previous.0).select(events::hash).first(db)).optional()?;
    // The hash before a chain's oldest event is kept with its node.
    let tail = nodes::table.find(id.node().0).select(nodes::tail_hash);
    let stored = stored.map_or_else(|| on!(connection, |db| tail.first(db)).optional(), |hash| Ok(Some(hash)))?;
    let expected = Head { id: previous, hash: stored.unwrap_or_default() }.extended(keys, &event.body);
    Ok(event.parse().filter(|_| subtle::ConstantTimeEq::ct_eq(&*expected.hash, &*event.hash).into()))
}
