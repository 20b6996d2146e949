//! The calls that wait for a person: approving them, and finding them.

use diesel::prelude::*;

use super::calls::{Transition, TransitionResult, apply_step, is_not_executed};
use super::connection::on;
use super::grants::{self, NewGrant};
use super::history::event_ids;
use super::records::records;
use super::schema::calls;
use super::{CallRecord, Durability, Ledger};
use crate::types::error::Result;
use crate::types::status::CallStatus;

/// One approval, and all that comes of it.
pub(crate) struct Approval {
    pub step: Transition,
    /// How many events the call had when its earlier approvals were counted.
    pub events_seen: usize,
    pub grant: Option<NewGrant>,
    /// The approvals of the other calls that the grant covers.
    pub covered: Vec<Transition>,
}

/// The held calls of one session, or of one principal outside any session.
#[derive(Queryable)]
pub struct HeldGroup {
    pub principal: String,
    pub client: Option<String>,
    pub session: Option<String>,
    pub count: i64,
}

impl Ledger {
    /// Returns `None`, and does nothing, if the call has had another event meanwhile.
    pub async fn approve(&self, approval: Approval) -> Result<Option<TransitionResult>> {
        self.write(Durability::Flushed, move |tx| {
            let row = || calls::table.find(approval.step.data.call.to_string());
            // The update locks the row, so that two nodes cannot each count without the other's approval.
            on!(tx.connection, |db| diesel::update(row()).set(calls::round.eq(calls::round)).execute(db))?;
            let listed: Option<String> = on!(tx.connection, |db| row().select(calls::events).first(db)).optional()?;
            if listed.is_some_and(|listed| event_ids(&listed).count() != approval.events_seen) {
                return Ok(None);
            }
            let result = apply_step(tx, &approval.step)?;
            if result == TransitionResult::Yes {
                approval.grant.iter().try_for_each(|grant| grants::insert(tx, grant))?;
                approval.covered.iter().try_for_each(|step| apply_step(tx, step).map(drop))?;
            }
            Ok(Some(result))
        })
        .await
    }

    /// The largest groups first.
    pub async fn held_groups(&self, principal: Option<String>, limit: usize) -> Result<Vec<HeldGroup>> {
        self.read(move |connection| {
            let held = calls::table.filter(is_not_executed()).filter(calls::status.eq(CallStatus::Pending.as_str()));
            let group = (calls::principal, calls::client, calls::session);
            let query = held.group_by(group).select((
                calls::principal,
                calls::client,
                calls::session,
                diesel::dsl::count_star(),
            ));
            let mut groups: Vec<HeldGroup> = on!(connection, |db| query.load(db))?;
            groups.retain(|group| principal.as_ref().is_none_or(|own| *own == group.principal));
            groups.sort_by_key(|group| -group.count);
            groups.truncate(limit);
            Ok(groups)
        })
        .await
    }

    /// The calls that last stopped waiting for a person, however long ago they were made.
    pub async fn recently_decided(&self, principal: Option<String>, limit: usize) -> Result<Vec<CallRecord>> {
        self.search(principal.clone(), move |connection| {
            let lists: Vec<String> = on!(connection, |db| {
                let decided = calls::table.filter(calls::decided_at.is_not_null()).order(calls::decided_at.desc());
                let mut query = decided.select(calls::events).limit(super::rows(limit)).into_boxed();
                if let Some(principal) = &principal {
                    query = query.filter(calls::principal.eq(principal));
                }
                query.load(db)
            })?;
            Ok(records(connection, &lists, usize::MAX)?.0)
        })
        .await
    }
}
