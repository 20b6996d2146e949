//! The servers that have been seen, so that their ids are the same on every node and after a restart.

use diesel::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::connection::{Connection, on};
use super::event::EventData;
use super::schema::servers;
use super::{Durability, Ledger};
use crate::types::error::Result;
use crate::types::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub(crate) struct StoredServer {
    pub id: String,
    pub created_at: Timestamp,
}

fn label(server: &str) -> String {
    format!("server/{server}")
}

fn ensure_server(connection: &mut Connection, name: &str) -> QueryResult<StoredServer> {
    let row = (
        servers::name.eq(name),
        servers::id.eq(Uuid::new_v4().to_string()),
        servers::created_at.eq(Timestamp::now().0),
    );
    on!(connection, |db| diesel::insert_into(servers::table).values(row).on_conflict_do_nothing().execute(db))?;
    let (id, created_at) =
        on!(connection, |db| servers::table.find(name).select((servers::id, servers::created_at)).first(db))?;
    Ok(StoredServer { id, created_at: Timestamp(created_at) })
}

impl Ledger {
    /// Returns a server's stored id and creation time, and creates them for a new server.
    pub async fn ensure_server(&self, name: String) -> Result<StoredServer> {
        self.write(Durability::Committed, move |tx| ensure_server(tx.connection, &name)).await
    }

    /// Stores a server that was added through the API. If `replaces` names a server, the new one replaces it and keeps
    /// its id.
    pub async fn register_server(
        &self,
        name: String,
        replaces: Option<String>,
        registration: &impl Serialize,
        [url, prefix, by]: [String; 3],
    ) -> Result<()> {
        let sealed = self.keys().seal(&label(&name), registration);
        self.write(Durability::Flushed, move |tx| {
            if let Some(old) = replaces.as_ref().filter(|old| **old != name) {
                on!(tx.connection, |db| diesel::delete(servers::table.find(&name)).execute(db))?;
                on!(tx.connection, |db| diesel::update(servers::table.find(old))
                    .set(servers::name.eq(&name))
                    .execute(db))?;
            }
            ensure_server(tx.connection, &name)?;
            on!(tx.connection, |db| diesel::update(servers::table.find(&name))
                .set(servers::registration.eq(&sealed))
                .execute(db))?;
            tx.append_change(&EventData::ServerRegistered {
                name: name.clone(),
                url: url.clone(),
                prefix: prefix.clone(),
                by: by.clone(),
            })
        })
        .await
    }

    pub async fn registered_servers<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let query =
            servers::table.filter(servers::registration.is_not_null()).order((servers::created_at, servers::name));
        let query = query.select((servers::name, servers::registration.assume_not_null()));
        let rows: Vec<(String, Vec<u8>)> = self.read(move |connection| on!(connection, |db| query.load(db))).await?;
        rows.iter().map(|(name, sealed)| self.keys().open(&label(name), sealed)).collect()
    }
}
