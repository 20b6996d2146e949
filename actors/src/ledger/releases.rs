//! The calls that a coding agent runs itself, once Sentinel has released them. No node owns such a call.

use std::time::Duration;

use diesel::prelude::*;

use super::connection::{Connection, on};
use super::schema::released_calls as calls;
use super::{Durability, Ledger, corrupt};
use crate::types::error::Result;
use crate::types::ids::{CallId, NodeId};
use crate::types::time::Timestamp;

/// Stands in a call's row where the node that runs it would.
pub(crate) const CALLER: NodeId = NodeId(-1);
/// How long a released call waits for its outcome before that counts as unknown.
const REPORT_TIMEOUT: Duration = Duration::from_mins(10);

/// Keyed digests of the one hook event that a call is released to.
#[derive(Clone)]
pub(crate) struct ReleaseKeys {
    /// `None` if the agent gives its calls no id, so that a second delivery cannot be told from a second call.
    pub repeat: Option<String>,
    pub report: String,
}

/// From here on, an identical request is a new call, so one approval releases one call.
pub(super) fn mark_released(connection: &mut Connection, call: &str, keys: &ReleaseKeys) -> QueryResult<()> {
    let released = (
        calls::node.eq(CALLER.0),
        calls::expires_at.eq((Timestamp::now() + REPORT_TIMEOUT).0),
        calls::join_key.eq(None::<String>),
        calls::repeat_key.eq(&keys.repeat),
        calls::report_key.eq(&keys.report),
    );
    on!(connection, |db| diesel::update(calls::table.find(call)).set(released).execute(db)).map(drop)
}

impl Ledger {
    pub async fn is_released_to(&self, call: CallId, keys: &ReleaseKeys) -> Result<bool> {
        let key = calls::table.find(call.to_string()).select(calls::repeat_key);
        let stored: Option<String> = self.read(move |connection| on!(connection, |db| key.first(db))).await?;
        Ok(stored.is_some() && stored == keys.repeat)
    }

    /// Finds the oldest call that waits for this report, and gives it to nobody else. A running call comes before one
    /// that has been given up as unknown.
    pub async fn take_report_key(&self, key: String) -> Result<Option<CallId>> {
        self.write(Durability::Committed, move |tx| {
            let waiting = || calls::table.filter(calls::report_key.eq(&key));
            let oldest = || waiting().order((calls::status, calls::id)).select(calls::id);
            while let Some(id) = on!(tx.connection, |db| oldest().first::<String>(db)).optional()? {
                let take =
                    diesel::update(waiting().filter(calls::id.eq(&id))).set(calls::report_key.eq(None::<String>));
                if on!(tx.connection, |db| take.execute(db))? > 0 {
                    return id.parse().map(Some).map_err(corrupt);
                }
            }
            Ok(None)
        })
        .await
    }
}
