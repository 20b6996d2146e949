//! Stores contexts.
//!
//! A new call is decided by this node's copy of its principal's context. The commit that records the call checks that the
//! copy was current, so no call waits for a read, and none is decided without a label that another node has added.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use diesel::prelude::*;

use super::connection::{Connection, on};
use super::context::{Additions, Context};
use super::event::EventData;
use super::keyring::Keyring;
use super::schema::{contexts, vouched};
use super::{Durability, Ledger, Tx};
use crate::types::error::{Error, Result};
use crate::types::time::Timestamp;
use crate::util::lock::Lock;
use crate::util::random::random;

const MAX_VOUCHED: i64 = 20_000;
const MAX_CACHED: usize = 256;
const MAX_LISTED: i64 = 200;

/// A row as it was read. The version is `None` if there was no row.
#[derive(Clone, Default)]
pub(super) struct Stored {
    version: Option<i64>,
    context: Arc<Context>,
}

impl Stored {
    fn live(&self) -> Arc<Context> {
        if self.context.is_empty() || self.context.expires_at >= Timestamp::now() {
            self.context.clone()
        } else {
            Arc::default()
        }
    }
}

#[derive(Default)]
pub(super) struct Cache(Lock<HashMap<Arc<str>, Stored>>);

impl Cache {
    fn get(&self, principal: &str) -> Option<Stored> {
        self.0.lock().get(principal).cloned()
    }

    fn put(&self, principal: &Arc<str>, stored: Stored) {
        let mut cache = self.0.lock();
        let other = cache.keys().next().filter(|_| cache.len() >= MAX_CACHED).cloned();
        other.map(|other| cache.remove(&other));
        cache.insert(principal.clone(), stored);
    }
}

/// A change to a context, which is committed with the step of a call that it belongs to.
#[derive(Clone)]
pub(crate) struct ContextUpdate {
    cache: Arc<Cache>,
    principal: Arc<str>,
    forget_after: Duration,
    /// The context that the call was decided by.
    pub decided_by: Option<Arc<Context>>,
    pub additions: Additions,
}

fn label(principal: &str) -> String {
    format!("context/{principal}")
}

fn digest(keys: &Keyring, context: &Context, value: &str) -> String {
    keys.digest("vouched", &[&context.id, value])
}

/// Returns `None` if the row cannot be decrypted.
fn load(
    connection: &mut Connection,
    keys: &Keyring,
    cache: &Cache,
    principal: &Arc<str>,
) -> QueryResult<Option<Stored>> {
    let row = contexts::table.find(&**principal);
    let version = on!(connection, |db| row.select(contexts::version).get_result::<i64>(db)).optional()?;
    if let Some(cached) = cache.get(principal).filter(|cached| cached.version == version) {
        return Ok(Some(cached));
    }
    let found = on!(connection, |db| row.select((contexts::version, contexts::data)).get_result::<(i64, Vec<u8>)>(db))
        .optional()?;
    let open = |(version, data): (i64, Vec<u8>)| {
        Some(Stored { version: Some(version), context: keys.open(&label(principal), &data).ok()? })
    };
    Ok(found.map_or(Some(Stored::default()), open).inspect(|stored| cache.put(principal, stored.clone())))
}

impl ContextUpdate {
    /// Reads the row once in each commit.
    fn stored(&self, tx: &mut Tx) -> QueryResult<Option<Stored>> {
        if let Some(known) = tx.contexts.get(&self.principal) {
            return Ok(Some(known.clone()));
        }
        let stored = load(tx.connection, tx.keys, &self.cache, &self.principal)?;
        Ok(stored.inspect(|stored| drop(tx.contexts.insert(self.principal.clone(), stored.clone()))))
    }

    pub(super) fn is_outdated(&self, tx: &mut Tx) -> QueryResult<bool> {
        let Some(seen) = &self.decided_by else { return Ok(false) };
        Ok(self.stored(tx)?.is_none_or(|stored| !stored.live().decides_like(seen)))
    }

    /// A context that cannot be read stays as it is, and blocks its principal's calls until it is cleared.
    pub(super) fn apply(&self, tx: &mut Tx) -> QueryResult<()> {
        while let Some(stored) = self.stored(tx)? {
            let before = stored.live();
            let Some(next) = before.with(&self.additions, Timestamp::now(), self.forget_after) else {
                return self.add_vouched(tx, &before);
            };
            let (principal, version) = (&*self.principal, i64::from_le_bytes(random()));
            let content = (
                contexts::version.eq(version),
                contexts::expires_at.eq(next.expires_at.0),
                contexts::data.eq(tx.keys.seal(&label(principal), &next)),
            );
            let written = match stored.version {
                Some(old) => on!(tx.connection, |db| diesel::update(
                    contexts::table.find(principal).filter(contexts::version.eq(old))
                )
                .set(content)
                .execute(db))?,
                None => on!(tx.connection, |db| diesel::insert_into(contexts::table)
                    .values((contexts::principal.eq(principal), content))
                    .on_conflict_do_nothing()
                    .execute(db))?,
            };
            tx.contexts.remove(principal);
            // Otherwise another node has just written the row, and it is read again.
            if written > 0 {
                if before.is_empty() {
                    forget_vouched(tx.connection, principal, i64::MAX)?;
                }
                let stored = Stored { version: Some(version), context: Arc::new(next) };
                self.cache.put(&self.principal, stored.clone());
                return self.add_vouched(tx, &stored.context);
            }
        }
        Ok(())
    }

    fn add_vouched(&self, tx: &mut Tx, context: &Context) -> QueryResult<()> {
        if self.additions.vouched.is_empty() {
            return Ok(());
        }
        let digests = Vec::from_iter(self.additions.vouched.iter().map(|value| digest(tx.keys, context, value)));
        let mut known = known_digests(tx.connection, &digests)?;
        let new = Vec::from_iter(digests.into_iter().filter(|digest| known.insert(digest.clone())));
        if new.is_empty() {
            return Ok(());
        }
        let newest =
            vouched::table.filter(vouched::principal.eq(&*self.principal)).select(diesel::dsl::max(vouched::number));
        let last = on!(tx.connection, |db| newest.get_result::<Option<i64>>(db))?.unwrap_or(0);
        let row = |(number, digest)| {
            (vouched::digest.eq(digest), vouched::principal.eq(&*self.principal), vouched::number.eq(number))
        };
        let (rows, insert) = (Vec::from_iter((last + 1..).zip(&new).map(row)), diesel::insert_into(vouched::table));
        match &mut *tx.connection {
            Connection::Sqlite(db) => rows.iter().try_for_each(|row| insert.values(row).execute(db).map(drop))?,
            Connection::Postgres(db) => drop(insert.values(&rows).on_conflict_do_nothing().execute(db)?),
        }
        forget_vouched(tx.connection, &self.principal, last + new.len() as i64 - MAX_VOUCHED)
    }
}

fn known_digests(connection: &mut Connection, digests: &[String]) -> QueryResult<HashSet<String>> {
    let known = vouched::table.filter(vouched::digest.eq_any(digests)).select(vouched::digest);
    Ok(on!(connection, |db| known.load::<String>(db))?.into_iter().collect())
}

fn forget_vouched(connection: &mut Connection, principal: &str, through: i64) -> QueryResult<()> {
    let oldest = vouched::table.filter(vouched::principal.eq(principal)).filter(vouched::number.le(through));
    on!(connection, |db| diesel::delete(oldest).execute(db)).map(drop)
}

pub(super) fn discard_expired(connection: &mut Connection) -> QueryResult<()> {
    let expired = contexts::table.filter(contexts::expires_at.lt(Timestamp::now().0));
    let principals: Vec<String> = on!(connection, |db| expired.select(contexts::principal).load(db))?;
    for principal in &principals {
        if on!(connection, |db| diesel::delete(expired.filter(contexts::principal.eq(principal))).execute(db))? > 0 {
            forget_vouched(connection, principal, i64::MAX)?;
        }
    }
    Ok(())
}

impl Ledger {
    /// This node's copy, which may be out of date.
    pub fn cached_context(&self, principal: &str) -> Option<Arc<Context>> {
        Some(self.0.contexts.get(principal)?.live())
    }

    pub async fn context(&self, principal: &Arc<str>) -> Result<Arc<Context>> {
        let (keys, cache, owner) = (self.0.keys.clone(), self.0.contexts.clone(), principal.clone());
        let stored = self.read(move |connection| load(connection, &keys, &cache, &owner)).await?;
        let damaged =
            || Error::Ledger(format!("the stored context was altered; `sentinel context clear {principal}` resets it"));
        Ok(stored.ok_or_else(damaged)?.live())
    }

    /// The principals that have a context, the most recently active first.
    pub async fn principals_with_context(&self) -> Result<Vec<String>> {
        let live = contexts::table.filter(contexts::expires_at.ge(Timestamp::now().0));
        let newest = live.order(contexts::expires_at.desc()).limit(MAX_LISTED).select(contexts::principal);
        self.read(move |connection| on!(connection, |db| newest.load(db))).await
    }

    pub async fn count_vouched(&self, principal: String) -> Result<i64> {
        let count = vouched::table.filter(vouched::principal.eq(principal)).count();
        self.read(move |connection| on!(connection, |db| count.get_result(db))).await
    }

    /// Says of each value whether a result in this context has vouched for it.
    pub async fn are_vouched(&self, context: &Context, values: &[&str]) -> Result<Vec<bool>> {
        let digests = Vec::from_iter(values.iter().map(|value| digest(self.keys(), context, value)));
        self.read(move |connection| {
            let known = known_digests(connection, &digests)?;
            Ok(digests.iter().map(|digest| known.contains(digest)).collect())
        })
        .await
    }

    pub fn context_update(
        &self,
        principal: Arc<str>,
        forget_after: Duration,
        additions: Additions,
    ) -> Box<ContextUpdate> {
        Box::new(ContextUpdate { cache: self.0.contexts.clone(), principal, forget_after, decided_by: None, additions })
    }

    pub async fn update_context(&self, update: Box<ContextUpdate>) -> Result<()> {
        self.write(Durability::Committed, move |tx| update.apply(tx)).await
    }

    /// Returns false if the principal had no context.
    pub async fn clear_context(&self, principal: String, by: String) -> Result<bool> {
        self.write(Durability::Committed, move |tx| {
            tx.contexts.remove(&*principal);
            let had_one = on!(tx.connection, |db| diesel::delete(contexts::table.find(&principal)).execute(db))? > 0;
            forget_vouched(tx.connection, &principal, i64::MAX)?;
            tx.append_change(&EventData::ContextCleared { principal: principal.clone(), by: by.clone() })
                .map(|()| had_one)
        })
        .await
    }
}
