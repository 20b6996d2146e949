//! The grants that have not ended. Each is stored encrypted, so that nobody without the secret key can make or widen one.

use diesel::prelude::*;
use serde::de::DeserializeOwned;

use super::connection::{Connection, on};
use super::event::EventData;
use super::schema::grants;
use super::{Durability, Ledger, Tx};
use crate::types::error::Result;
use crate::types::ids::GrantId;
use crate::types::time::Timestamp;

#[derive(Clone)]
pub(crate) struct NewGrant {
    pub id: GrantId,
    pub principal: String,
    pub name: String,
    pub expires_at: Timestamp,
    /// From [`Ledger::seal_grant`].
    pub sealed: Vec<u8>,
    pub event: EventData<'static>,
}

fn label(id: impl std::fmt::Display) -> String {
    format!("grant/{id}")
}

pub(super) fn insert(tx: &mut Tx, grant: &NewGrant) -> QueryResult<()> {
    let row = (
        grants::id.eq(grant.id.to_string()),
        grants::principal.eq(&grant.principal),
        grants::name.eq(&grant.name),
        grants::expires_at.eq(grant.expires_at.0),
        grants::data.eq(&grant.sealed),
    );
    on!(tx.connection, |db| diesel::insert_into(grants::table).values(row).execute(db))?;
    tx.append_change(&grant.event)
}

/// A row that is found is not read again in the same commit.
pub(super) fn is_deleted(tx: &mut Tx, id: GrantId) -> QueryResult<bool> {
    if tx.grants.contains(&id) {
        return Ok(false);
    }
    let row = grants::table.find(id.to_string()).select(grants::expires_at);
    let is_there = on!(tx.connection, |db| row.get_result::<i64>(db)).optional()?.is_some();
    tx.grants.extend(is_there.then_some(id));
    Ok(!is_there)
}

pub(super) fn discard_expired(connection: &mut Connection) -> QueryResult<()> {
    let expired = grants::table.filter(grants::expires_at.lt(Timestamp::now().0));
    on!(connection, |db| diesel::delete(expired).execute(db)).map(drop)
}

impl Ledger {
    pub fn seal_grant(&self, id: GrantId, grant: &impl serde::Serialize) -> Vec<u8> {
        self.keys().seal(&label(id), grant)
    }

    /// Newest first. A grant that has been altered is left out.
    pub async fn grants<T: DeserializeOwned>(&self, principal: Option<String>, name: Option<String>) -> Result<Vec<T>> {
        let rows: Vec<(String, Vec<u8>)> = self
            .read(move |connection| {
                on!(connection, |db| {
                    let live = grants::table.filter(grants::expires_at.gt(Timestamp::now().0));
                    let mut query = live.select((grants::id, grants::data)).order(grants::id.desc()).into_boxed();
                    if let Some(principal) = &principal {
                        query = query.filter(grants::principal.eq(principal));
                    }
                    if let Some(name) = &name {
                        query = query.filter(grants::name.eq(name));
                    }
                    query.load(db)
                })
            })
            .await?;
        Ok(rows.iter().filter_map(|(id, data)| self.open_grant(id, data)).collect())
    }

    /// Returns `None` if the grant has ended or has been altered.
    pub async fn grant<T: DeserializeOwned>(&self, id: GrantId) -> Result<Option<T>> {
        let data = self.read(move |connection| {
            let row = grants::table.find(id.to_string()).filter(grants::expires_at.gt(Timestamp::now().0));
            on!(connection, |db| row.select(grants::data).get_result::<Vec<u8>>(db)).optional()
        });
        Ok(data.await?.and_then(|data| self.open_grant(id, &data)))
    }

    fn open_grant<T: DeserializeOwned>(&self, id: impl std::fmt::Display, data: &[u8]) -> Option<T> {
        self.keys().open(&label(id), data).inspect_err(|error| log::error!("{error}")).ok()
    }

    /// Returns false if the grant has ended already.
    pub async fn end_grant(&self, id: GrantId, event: EventData<'static>) -> Result<bool> {
        self.write(Durability::Flushed, move |tx| {
            tx.grants.clear();
            let row = grants::table.find(id.to_string());
            let was_there = on!(tx.connection, |db| diesel::delete(row).execute(db))? > 0;
            was_there.then(|| tx.append_change(&event)).transpose().map(|_| was_there)
        })
        .await
    }
}
