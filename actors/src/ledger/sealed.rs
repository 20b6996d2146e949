//! Stores sealed values: encrypted, unredacted requests and replies that are needed later.

use std::fmt::Display;

use bytes::Bytes;
use diesel::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::{Connection, on};
use super::schema::sealed;
use super::{Durability, Ledger, Tx, parts};
use crate::types::error::Result;
use crate::types::time::Timestamp;

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Slot {
    Request,
    Reply,
    /// What a config file said when it was last put in force.
    Config,
    /// What a server last asked for when it refused a request.
    Challenge,
    /// The issuer that a configured OAuth client belongs to.
    Issuer,
    /// A login that waits for its browser.
    Login,
}

impl Slot {
    pub(super) fn label(self, owner: impl Display) -> String {
        format!("{owner}/{self}")
    }
}

/// An encrypted value that is ready to be stored.
#[derive(Clone)]
pub(crate) struct SealedValue {
    pub(super) label: String,
    /// Only its head, once its parts have been written.
    pub(super) data: Bytes,
    size: usize,
    until: Option<Timestamp>,
}

impl SealedValue {
    pub fn size(&self) -> usize {
        self.size
    }

    pub(super) fn is_large(&self) -> bool {
        parts::is_large(self.data.len())
    }

    pub(super) fn store(&self, tx: &mut Tx) -> QueryResult<()> {
        tx.written_bytes += self.data.len();
        parts::keep_only(tx.connection, &self.label, &self.data, self.size - self.data.len())?;
        let content = (sealed::data.eq(&*self.data), sealed::expires_at.eq(self.until.map(Timestamp::millis)));
        let insert = diesel::insert_into(sealed::table).values((sealed::label.eq(&self.label), content));
        on!(tx.connection, |db| insert.on_conflict(sealed::label).do_update().set(content).execute(db)).map(drop)
    }
}

pub(super) fn discard(connection: &mut Connection, label: &str) -> QueryResult<()> {
    on!(connection, |db| diesel::delete(sealed::table.find(label)).execute(db))?;
    parts::discard(connection, label)
}

impl Ledger {
    pub fn seal(
        &self,
        owner: impl Display,
        slot: Slot,
        value: &impl Serialize,
        until: Option<Timestamp>,
    ) -> SealedValue {
        let label = slot.label(owner);
        let data = self.keys().seal(&label, value);
        SealedValue { size: data.len(), data: data.into(), label, until }
    }

    pub async fn store_sealed(&self, value: SealedValue) -> Result<()> {
        self.write(Durability::Committed, move |tx| value.store(tx)).await
    }

    pub async fn discard(&self, owner: impl Display, slot: Slot) -> Result<()> {
        let label = slot.label(owner);
        self.write(Durability::Committed, move |tx| discard(tx.connection, &label)).await
    }

    /// Deletes a value. Of any who try at once, one gets true, and nobody does once the value has expired.
    pub async fn use_up(&self, owner: impl Display, slot: Slot) -> Result<bool> {
        let label = slot.label(owner);
        self.write(Durability::Committed, move |tx| {
            let row = sealed::table.find(&label).filter(sealed::expires_at.ge(Timestamp::now().0));
            Ok(on!(tx.connection, |db| diesel::delete(row).execute(db))? > 0)
        })
        .await
    }

    pub async fn unseal<T: DeserializeOwned>(&self, owner: impl Display, slot: Slot) -> Result<Option<T>> {
        let label = slot.label(owner);
        let wanted = label.clone();
        let data = self.read(move |connection| parts::read_whole(connection, &wanted)).await?;
        data.map(|data| self.keys().open(&label, &data)).transpose()
    }
}

pub(super) fn discard_expired(connection: &mut Connection) -> QueryResult<()> {
    let now = Timestamp::now();
    parts::discard_expired(connection, now)?;
    on!(connection, |db| diesel::delete(sealed::table.filter(sealed::expires_at.lt(now.0))).execute(db)).map(drop)
}
