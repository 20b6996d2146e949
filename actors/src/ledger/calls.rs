//! Records calls and their status changes. Each change is one conditional UPDATE and one event.

use std::borrow::Cow;
use std::sync::Arc;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool};

use super::connection::{Connection, on};
use super::contexts::ContextUpdate;
use super::event::{CallMoved, CallProposed, EventData};
use super::prepared::{self, Bind, sql};
use super::releases::{CALLER, ReleaseKeys, mark_released};
use super::schema::{calls, nodes};
use super::sealed::{self, SealedValue, Slot};
use super::write::Kind;
use super::{Durability, Ledger, Tx, corrupt};
use crate::types::error::Result;
use crate::types::ids::{CallId, NodeId};
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;

/// How much of one principal's requests is stored while they wait for approval.
pub(crate) const MAX_HELD_BYTES: usize = 64 << 20;
/// A smaller request is bounded well enough by the number of held calls.
const SMALL_REQUEST_BYTES: usize = 16 << 10;

/// A call that is about to be recorded.
#[derive(Clone)]
pub(crate) struct NewCall {
    pub data: CallProposed,
    pub fingerprint: Option<String>,
    /// A call with the same key as an earlier call is treated as a retry of it. Only held calls store the key.
    pub join_key: Option<String>,
    /// The key derived from the caller's idempotency key, and whether this call stores it if no earlier call has.
    pub repeat_key: Option<(String, bool)>,
    pub keep: Option<SealedValue>,
    /// The maximum number of held calls that the principal may have.
    pub max_held: usize,
    /// Set if the caller is to run the call itself.
    pub release: Option<ReleaseKeys>,
    pub context: Option<Box<ContextUpdate>>,
}

impl NewCall {
    /// Most calls are plain: they need none of the optional columns.
    fn is_plain(&self) -> bool {
        self.release.is_none()
            && self.data.status != CallStatus::Pending
            && self.repeat_key.is_none()
            && self.data.origin.run.is_none()
    }

    fn kind(&self) -> Kind {
        match self.is_plain() {
            true if self.context.is_none() && self.data.grant.is_none() => Kind::SelfContained,
            true => Kind::Plain,
            false => Kind::General,
        }
    }
}

pub(crate) enum Admission {
    Recorded,
    /// One of the entry's keys belongs to this earlier call, so nothing was recorded.
    Repeats(CallId),
    /// The principal has reached its limit of held calls, so nothing was recorded.
    TooManyHeld,
    /// The same for [`MAX_HELD_BYTES`].
    TooMuchHeld,
    /// The context has changed or the grant has ended since the call was decided, so nothing was recorded.
    Outdated,
}

/// Who runs a call.
#[derive(Clone, Default)]
pub(crate) enum Runner {
    #[default]
    Node,
    /// Its caller, to whom this step releases it.
    ReleasedTo(ReleaseKeys),
    /// Its caller, who has reported the outcome.
    Caller,
}

/// A change of a call's status.
#[derive(Clone)]
pub(crate) struct Transition {
    pub from: CallStatus,
    pub round: i32,
    pub data: CallMoved,
    /// Starts a wait that ends at this time.
    pub expires_at: Option<Timestamp>,
    pub keep: Vec<SealedValue>,
    /// Whether the call has been held or has asked a question. If so, its status changes are flushed to disk and it has
    /// a sealed request.
    pub has_waited: bool,
    pub runner: Runner,
    pub context: Option<Box<ContextUpdate>>,
}

impl Transition {
    /// Builds a status change for a call that has been held or has asked a question.
    pub fn after_waiting(from: CallStatus, round: i32, data: CallMoved) -> Self {
        Self {
            from,
            round,
            data,
            expires_at: None,
            keep: Vec::new(),
            has_waited: true,
            runner: Runner::Node,
            context: None,
        }
    }

    /// Whether it ends a call that never waited, and of which nothing is kept.
    fn is_plain(&self) -> bool {
        let is_outcome = self.from == CallStatus::Running && self.round == 0 && self.data.status.is_final();
        is_outcome
            && matches!(self.runner, Runner::Node)
            && !self.has_waited
            && self.keep.is_empty()
            && self.expires_at.is_none()
    }

    fn kind(&self) -> Kind {
        match self.is_plain() {
            true if self.context.is_none() => Kind::SelfContained,
            true => Kind::Plain,
            false => Kind::General,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransitionResult {
    Yes,
    /// The change did not apply. Holds the call's current status, or `None` if there is no such call.
    No(Option<CallStatus>),
}

/// A call that has not ended.
pub(crate) struct OpenCall {
    pub id: CallId,
    pub status: CallStatus,
    pub round: i32,
    pub node: NodeId,
    /// Whether the call's node has left or been declared dead.
    pub orphaned: bool,
    pub expires_at: Timestamp,
    pub fingerprint: Option<String>,
    pub principal: String,
}

pub(super) const OPEN_STATUSES: [CallStatus; 4] =
    [CallStatus::Pending, CallStatus::Approved, CallStatus::Running, CallStatus::InputRequired];

/// The text must equal the partial index's condition, because SQLite matches partial indexes by text.
pub(super) fn is_not_executed() -> diesel::expression::SqlLiteral<Bool> {
    diesel::dsl::sql("status <> 'EXECUTED'")
}

impl Ledger {
    pub async fn admit(&self, entry: Box<NewCall>) -> Result<Admission> {
        let verdict = entry.data.verdict.clone();
        let is_held = entry.data.status == CallStatus::Pending;
        let durability = if is_held { Durability::Flushed } else { Durability::Committed };
        let admission = match entry.keep.as_ref().is_some_and(SealedValue::is_large) {
            true => Box::pin(self.admit_large(entry, durability)).await?,
            false => self.0.writer.write(entry.kind(), durability, move |tx| admit(tx, &entry)).await?,
        };
        if matches!(admission, Admission::Recorded) {
            self.0.tally.lock().count(&verdict);
        }
        Ok(admission)
    }

    /// Asks first whether the call would be recorded, so that a refusal or a retry writes nothing.
    async fn admit_large(&self, mut entry: Box<NewCall>, durability: Durability) -> Result<Admission> {
        let (call, asked) = (entry.data.call, entry.clone());
        if let Some(refusal) = self.write(Durability::Committed, move |tx| refusal(tx, &asked)).await? {
            return Ok(refusal);
        }
        if let Some(keep) = &mut entry.keep {
            self.write_parts(&keep.label, &mut keep.data, durability).await?;
        }
        let admission = self.write(durability, move |tx| admit(tx, &entry)).await?;
        if !matches!(admission, Admission::Recorded) {
            self.discard(call, Slot::Request).await?;
        }
        Ok(admission)
    }

    pub async fn step(&self, step: impl Into<Arc<Transition>>) -> Result<TransitionResult> {
        let mut step = step.into();
        let durability = if step.has_waited { Durability::Flushed } else { Durability::Committed };
        while let Some(large) = step.keep.iter().position(SealedValue::is_large) {
            let value = &mut Arc::make_mut(&mut step).keep[large];
            Box::pin(self.write_parts(&value.label, &mut value.data, durability)).await?;
        }
        self.0.writer.write(step.kind(), durability, move |tx| apply_step(tx, &step)).await
    }

    /// Clears the call's join key once the caller has the outcome, so that an identical request starts a new call.
    pub async fn stop_joining(&self, call: CallId) -> Result<()> {
        self.write(Durability::Committed, move |tx| {
            let row = calls::table.find(call.to_string());
            on!(tx.connection, |db| diesel::update(row).set(calls::join_key.eq(None::<String>)).execute(db)).map(drop)
        })
        .await
    }

    /// Deletes expired sealed values, grants and contexts, and clears expired join keys.
    pub async fn discard_expired(&self) -> Result<()> {
        self.write(Durability::Committed, |tx| {
            clear_expired_join_keys(tx.connection)?;
            super::grants::discard_expired(tx.connection)?;
            super::contexts::discard_expired(tx.connection)?;
            sealed::discard_expired(tx.connection)
        })
        .await
    }

    pub async fn open_calls(&self) -> Result<Vec<OpenCall>> {
        self.read(|connection| {
            let open = OPEN_STATUSES.map(CallStatus::as_str);
            let live: Vec<i64> =
                on!(connection, |db| nodes::table.filter(super::membership::is_live()).select(nodes::id).load(db))?;
            let columns = (
                calls::id,
                calls::status,
                calls::round,
                calls::node,
                calls::expires_at,
                calls::fingerprint,
                calls::principal,
            );
            let query = calls::table.filter(is_not_executed()).filter(calls::status.eq_any(open)).select(columns);
            type Row = (String, String, i32, i64, i64, Option<String>, String);
            let rows: Vec<Row> = on!(connection, |db| query.load(db))?;
            let call =
                |(id, status, round, node, expires_at, fingerprint, principal): (String, String, _, _, _, _, _)| {
                    Ok(OpenCall {
                        id: id.parse().map_err(corrupt)?,
                        status: status.parse().map_err(corrupt)?,
                        round,
                        node: NodeId(node),
                        orphaned: !live.contains(&node),
                        expires_at: Timestamp(expires_at),
                        fingerprint,
                        principal,
                    })
                };
            rows.into_iter().map(call).collect()
        })
        .await
    }
}

fn admit(tx: &mut Tx, entry: &NewCall) -> QueryResult<Admission> {
    if let Some(grant) = &entry.data.grant
        && super::grants::is_deleted(tx, grant.id)?
    {
        return Ok(Admission::Outdated);
    }
    let Some(context) = &entry.context else { return insert(tx, entry) };
    if context.is_outdated(tx)? {
        return Ok(Admission::Outdated);
    }
    let admission = insert(tx, entry)?;
    matches!(admission, Admission::Recorded).then(|| context.apply(tx)).transpose().map(|_| admission)
}

/// The call that this one repeats. The call with its very key comes before a held call that is merely identical.
fn earlier_call(tx: &mut Tx, entry: &NewCall) -> QueryResult<Option<CallId>> {
    let repeat_key = entry.repeat_key.as_ref().map(|(key, _)| key);
    let same = calls::table.filter(calls::join_key.eq(&entry.join_key).or(calls::repeat_key.eq(repeat_key)));
    let found: Vec<(String, Option<String>)> =
        on!(tx.connection, |db| same.select((calls::id, calls::repeat_key)).load(db))?;
    let first = found.into_iter().max_by_key(|(_, key)| key.is_some() && key.as_ref() == repeat_key).map(|(id, _)| id);
    first.map(|first| first.parse().map_err(corrupt)).transpose()
}

/// Why a call that is not plain cannot be recorded, if it cannot.
fn refusal(tx: &mut Tx, entry: &NewCall) -> QueryResult<Option<Admission>> {
    let NewCall { data, keep, max_held, release, .. } = entry;
    // If two nodes both pass this check, a unique index rejects one insert, and its retry finds the other call here.
    if let Some(first) = earlier_call(tx, entry)? {
        return Ok(Some(Admission::Repeats(first)));
    }
    // A released call that nobody reports stays open, so those are bounded in the same way as held ones.
    let stays_open = data.status == CallStatus::Pending || (data.status == CallStatus::Running && release.is_some());
    let held = || {
        calls::table
            .filter(is_not_executed())
            .filter(calls::status.eq(data.status.as_str()))
            .filter(calls::principal.eq(&*data.principal))
    };
    if stays_open && on!(tx.connection, |db| held().count().get_result::<i64>(db))? >= *max_held as i64 {
        return Ok(Some(Admission::TooManyHeld));
    }
    let Some(size) = keep.as_ref().map(SealedValue::size).filter(|size| *size > SMALL_REQUEST_BYTES) else {
        return Ok(None);
    };
    let [heads, parts] = ["sentinel_sealed", "sentinel_sealed_parts"].map(|table| {
        format!(
            "coalesce(sum((SELECT sum(length(data)) FROM {table} WHERE label = sentinel_calls.id || '/request')), 0)"
        )
    });
    let sum = diesel::dsl::sql::<BigInt>(&format!("CAST({heads} + {parts} AS BIGINT)"));
    let stored: i64 = on!(tx.connection, |db| held().select(sum).get_result(db))?;
    Ok((stored > 0 && stored as usize + size > MAX_HELD_BYTES).then_some(Admission::TooMuchHeld))
}

fn insert(tx: &mut Tx, entry: &NewCall) -> QueryResult<Admission> {
    let NewCall { data, fingerprint, join_key, repeat_key, keep, release, .. } = entry;
    let (is_held, is_plain, event) = (data.status == CallStatus::Pending, entry.is_plain(), tx.next_event());
    if let Some(bulk) = &mut tx.bulk {
        bulk.add_call(data, event, join_key.as_deref());
        return tx.append(&EventData::CallProposed(Cow::Borrowed(data))).map(|_| Admission::Recorded);
    }
    if !is_plain && let Some(refusal) = refusal(tx, entry)? {
        return Ok(refusal);
    }
    let release = release.as_ref().filter(|_| is_held || data.status == CallStatus::Running);
    let (id, run, event) = (data.call.to_string(), data.origin.run.map(|run| run.to_string()), event.0.to_string());
    let optional = [
        run.as_deref(),
        fingerprint.as_deref(),
        join_key.as_deref().filter(|_| is_held),
        repeat_key.as_ref().filter(|(_, takes)| *takes).map(|(key, _)| key.as_str()),
    ];
    let binds = [
        Bind::TextOrNull(join_key.as_deref()),
        Bind::Text(&id),
        Bind::Text(data.status.as_str()),
        Bind::Integer(release.map_or(tx.node(), |_| CALLER).0),
        Bind::Text(&data.principal),
        Bind::Text(&data.name),
        Bind::Text(data.verdict.decision.into()),
        Bind::Text(&event),
        Bind::Integer(data.expires_at.unwrap_or_default().0),
        Bind::TextOrNull(data.origin.client.as_deref()),
        Bind::TextOrNull(data.origin.session.as_deref()),
    ];
    if is_plain {
        // To spare a second statement, a repeat takes the id of its held twin, and so inserts nothing.
        let sql = sql!(
            "INSERT INTO sentinel_calls (id, status, node, principal, name, decision, events, expires_at, client, session, round) \
             VALUES (coalesce((SELECT id FROM sentinel_calls WHERE join_key = ?), ?), ?, ?, ?, ?, ?, ?, ?, ?, ?, 0) \
             ON CONFLICT DO NOTHING"
        );
        if prepared::execute(tx.connection, sql, &binds)? == 0 {
            return earlier_call(tx, entry)?.map(Admission::Repeats).ok_or(diesel::result::Error::NotFound);
        }
    } else {
        let sql = sql!(
            "INSERT INTO sentinel_calls \
             (id, status, node, principal, name, decision, events, expires_at, client, session, round, run, fingerprint, join_key, repeat_key) \
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?, ?, ?)"
        );
        let binds: Vec<_> = binds.into_iter().skip(1).chain(optional.map(Bind::TextOrNull)).collect();
        prepared::execute(tx.connection, sql, &binds)?;
    }
    release.filter(|_| !is_held).into_iter().try_for_each(|keys| mark_released(tx.connection, &id, keys))?;
    tx.append(&EventData::CallProposed(Cow::Borrowed(data)))?;
    keep.iter().try_for_each(|keep| keep.store(tx))?;
    tx.notifies_peers |= is_held;
    Ok(Admission::Recorded)
}

pub(super) fn apply_step(tx: &mut Tx, step: &Transition) -> QueryResult<TransitionResult> {
    step.context.iter().try_for_each(|context| context.apply(tx))?;
    let event = tx.next_event();
    if let Some(bulk) = &mut tx.bulk {
        bulk.end_call(&step.data, event);
        return tx.append(&EventData::CallMoved(Cow::Borrowed(&step.data))).map(|_| TransitionResult::Yes);
    }
    let (id, to) = (step.data.call.to_string(), step.data.status);
    let takes_over = to == CallStatus::Running;
    let runner = if matches!(step.runner, Runner::Caller) { CALLER } else { tx.node() };
    let checks_expiry = takes_over || matches!(to, CallStatus::Approved | CallStatus::Pending);
    let sql = sql!(
        "UPDATE sentinel_calls SET status = ?, round = ?, events = events || ?, \
               node = coalesce(nullif(?, 0), node), expires_at = coalesce(nullif(?, 0), expires_at) \
               WHERE id = ? AND status = ? AND round = ? AND expires_at >= ? AND node = coalesce(nullif(?, 0), node)"
    );
    let event = format!(" {}", event.0);
    let binds = [
        Bind::Text(to.as_str()),
        Bind::Integer(i64::from(step.round) + i64::from(to == CallStatus::InputRequired)),
        Bind::Text(&event),
        Bind::Integer(if takes_over { tx.node().0 } else { 0 }),
        Bind::Integer(step.expires_at.unwrap_or_default().0),
        Bind::Text(&id),
        Bind::Text(step.from.as_str()),
        Bind::Integer(step.round.into()),
        Bind::Integer(if checks_expiry { Timestamp::now().0 } else { 0 }),
        // Only the node that runs a call may record its outcome. Any node may mark the call as unknown.
        Bind::Integer(if step.from == CallStatus::Running && to != CallStatus::Unknown { runner.0 } else { 0 }),
    ];
    if prepared::execute(tx.connection, sql, &binds)? == 0 {
        return reject_step(tx, &id, step);
    }
    if let Runner::ReleasedTo(keys) = &step.runner {
        mark_released(tx.connection, &id, keys)?;
    }
    if step.from == CallStatus::Pending && to != CallStatus::Pending {
        let decided = calls::decided_at.eq(Timestamp::now().0);
        on!(tx.connection, |db| diesel::update(calls::table.find(&id)).set(decided).execute(db))?;
    }
    tx.append(&EventData::CallMoved(Cow::Borrowed(&step.data)))?;
    step.keep.iter().try_for_each(|keep| keep.store(tx))?;
    tx.notifies_peers |= step.has_waited || step.expires_at.is_some();
    // Without its request, a call that has started cannot be made to run again by editing its row.
    if step.has_waited && (to.is_final() || takes_over) {
        sealed::discard(tx.connection, &Slot::Request.label(&id))?;
    }
    Ok(TransitionResult::Yes)
}

fn reject_step(tx: &mut Tx, id: &str, step: &Transition) -> QueryResult<TransitionResult> {
    let row = calls::table.find(id);
    let status = on!(tx.connection, |db| row.select(calls::status).first::<String>(db)).optional()?;
    let status = status.map(|status| status.parse()).transpose().map_err(corrupt)?;
    let to = step.data.status;
    if step.from == CallStatus::Running && status == Some(CallStatus::Unknown) && to != CallStatus::Unknown {
        let event = format!(" {}", tx.append(&EventData::LateOutcome(Cow::Borrowed(&step.data)))?.0);
        on!(tx.connection, |db| diesel::update(row).set(calls::events.eq(calls::events.concat(&event))).execute(db))?;
    }
    Ok(TransitionResult::No(status))
}

/// Marks the running calls of a stopped or dead node as unknown, and returns how many there were.
pub(super) fn mark_running_unknown(tx: &mut Tx, node: NodeId, why: &str) -> QueryResult<usize> {
    let running = calls::table.filter(is_not_executed()).filter(calls::status.eq(CallStatus::Running.as_str()));
    let query = running.filter(calls::node.eq(node.0)).select((calls::id, calls::round));
    let rows: Vec<(String, i32)> = on!(tx.connection, |db| query.load(db))?;
    for (id, round) in &rows {
        let data = CallMoved::new(id.parse().map_err(corrupt)?, CallStatus::Unknown).because(why);
        apply_step(tx, &Transition::after_waiting(CallStatus::Running, *round, data))?;
    }
    Ok(rows.len())
}

/// Clears the join keys of finished calls that have expired, so that a late retry starts a new call even if nobody
/// collected the outcome.
fn clear_expired_join_keys(connection: &mut Connection) -> QueryResult<()> {
    let open = OPEN_STATUSES.map(CallStatus::as_str);
    let stale =
        calls::join_key.is_not_null().and(calls::expires_at.lt(Timestamp::now().0)).and(calls::status.ne_all(open));
    on!(connection, |db| diesel::update(calls::table.filter(stale)).set(calls::join_key.eq(None::<String>)).execute(db))
        .map(drop)
}
