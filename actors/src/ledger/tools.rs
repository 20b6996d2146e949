//! The tools that have been seen, and the definition that each is pinned to.

use std::collections::{BTreeMap, HashMap, HashSet};

use diesel::prelude::*;
use uuid::Uuid;

use super::connection::{Connection, on};
use super::event::EventData;
use super::schema::tools;
use super::tx::Tx;
use super::{Durability, Ledger};
use crate::ledger::keyring::Keyring;
use crate::ledger::pin::{self, ToolChange};
use crate::types::error::Result;
use crate::types::time::Timestamp;

#[derive(Clone, Debug, Default)]
pub(crate) struct StoredTool {
    pub id: String,
    pub created_at: Timestamp,
    /// Whether the server offers a definition that differs from the pinned one.
    pub is_withheld: bool,
}

#[derive(Queryable)]
struct Row {
    server: String,
    name: String,
    id: String,
    created_at: i64,
    pinned: Option<String>,
    pin_seal: Option<Vec<u8>>,
    offered: Option<String>,
    offered_at: Option<i64>,
}

fn seal(keys: &Keyring, server: &str, name: &str, definition: &str) -> Vec<u8> {
    keys.sign("pin", &[server, name, definition].map(str::as_bytes)).as_bytes().to_vec()
}

impl Row {
    fn is_intact(&self, keys: &Keyring) -> bool {
        self.pin_seal == self.pinned.as_ref().map(|pinned| seal(keys, &self.server, &self.name, pinned))
    }

    fn change(self) -> Option<ToolChange> {
        let (pinned, offered) = (self.pinned.unwrap_or_default(), self.offered?);
        Some(ToolChange {
            server: self.server,
            tool: self.name,
            seen_at: Timestamp(self.offered_at.unwrap_or_default()),
            pinned,
            offered,
        })
    }
}

fn load_server_tools(connection: &mut Connection, server: &str) -> QueryResult<HashMap<String, Row>> {
    let rows: Vec<Row> = on!(connection, |db| tools::table.filter(tools::server.eq(server)).load(db))?;
    Ok(rows.into_iter().map(|row| (row.name.clone(), row)).collect())
}

fn set_offered(tx: &mut Tx, server: &str, name: &str, offered: Option<&str>) -> QueryResult<()> {
    let values = (tools::offered.eq(offered), tools::offered_at.eq(offered.map(|_| Timestamp::now().0)));
    on!(tx.connection, |db| diesel::update(tools::table.find((server, name))).set(values).execute(db)).map(drop)
}

/// Inserts the tool if it is missing and pins it if it is unpinned. Returns whether this call made the pin. If several
/// nodes see a new tool at once, only one of them gets `true`.
fn insert_and_pin(tx: &mut Tx, server: &str, name: &str, definition: Option<&str>) -> QueryResult<bool> {
    let pin =
        (tools::pinned.eq(definition), tools::pin_seal.eq(definition.map(|text| seal(tx.keys, server, name, text))));
    let row = (
        tools::server.eq(server),
        tools::name.eq(name),
        tools::id.eq(Uuid::new_v4().to_string()),
        tools::created_at.eq(Timestamp::now().0),
    );
    on!(tx.connection, |db| diesel::insert_into(tools::table).values(row).on_conflict_do_nothing().execute(db))?;
    let unpinned = tools::table.find((server, name)).filter(tools::pinned.is_null());
    Ok(definition.is_some() && on!(tx.connection, |db| diesel::update(unpinned).set(pin).execute(db))? > 0)
}

impl Ledger {
    /// Compares each `(name, definition)` with its pin, and pins new tools. A tool given without a definition is not
    /// pinned.
    pub async fn ensure_tools(
        &self,
        server: String,
        offered: Vec<(String, Option<String>)>,
    ) -> Result<HashMap<String, StoredTool>> {
        self.write(Durability::Committed, move |tx| {
            let (mut known, mut pins, mut has_new) =
                (load_server_tools(tx.connection, &server)?, BTreeMap::new(), false);
            for (name, definition) in &offered {
                let is_new = known.get(name).is_none_or(|row| row.pinned.is_none() && definition.is_some());
                has_new |= is_new;
                if is_new && insert_and_pin(tx, &server, name, definition.as_deref())? {
                    pins.extend(definition.as_deref().map(|definition| (name.clone(), pin::hash(definition))));
                }
            }
            if !pins.is_empty() {
                tx.append(&EventData::ToolsPinned { server: server.clone(), pins })?;
            }
            if has_new {
                known = load_server_tools(tx.connection, &server)?;
            }
            let mut stored = HashMap::new();
            for (name, definition) in &offered {
                let Some(row) = known.remove(name) else { continue };
                let changed = definition
                    .as_deref()
                    .filter(|definition| row.pinned.as_deref() != Some(definition) || !row.is_intact(tx.keys));
                if changed != row.offered.as_deref() {
                    set_offered(tx, &server, name, changed)?;
                    if let Some(pin) = changed.map(pin::hash) {
                        tx.append(&EventData::ToolChanged { server: server.clone(), tool: name.clone(), pin })?;
                    }
                }
                stored.insert(
                    row.name,
                    StoredTool { id: row.id, created_at: Timestamp(row.created_at), is_withheld: changed.is_some() },
                );
            }
            // The server no longer lists these tools, so drop their pending changes. Keep the pins in case the tools
            // return.
            for withdrawn in known.values().filter(|row| row.offered.is_some()) {
                set_offered(tx, &server, &withdrawn.name, None)?;
            }
            Ok(stored)
        })
        .await
    }

    /// Returns the definition changes that await acceptance, whichever node saw them.
    pub async fn tool_changes(&self) -> Result<Vec<ToolChange>> {
        let query = tools::table.filter(tools::offered.is_not_null()).order((tools::server, tools::name));
        let rows: Vec<Row> = self.read(move |connection| on!(connection, |db| query.load(db))).await?;
        Ok(rows.into_iter().filter_map(Row::change).collect())
    }

    /// Drops the changes that wait on servers which are no longer there. Their pins stay, in case they return.
    pub async fn drop_tool_changes(&self, servers: Vec<String>) -> Result<()> {
        self.write(Durability::Committed, move |tx| {
            let rows = tools::table.filter(tools::server.eq_any(&servers)).filter(tools::offered.is_not_null());
            let none = (tools::offered.eq(None::<String>), tools::offered_at.eq(None::<i64>));
            on!(tx.connection, |db| diesel::update(rows).set(none).execute(db)).map(drop)
        })
        .await
    }

    /// Pins the offered definition. Returns `false` if the server no longer offers that definition.
    pub async fn accept_tool(&self, change: ToolChange, by: String) -> Result<bool> {
        self.write(Durability::Flushed, move |tx| {
            let ToolChange { server, tool, offered, .. } = &change;
            let row = tools::table.find((server, tool)).filter(tools::offered.eq(offered));
            let pin = (tools::pinned.eq(offered), tools::pin_seal.eq(seal(tx.keys, server, tool, offered)));
            if on!(tx.connection, |db| diesel::update(row).set(pin).execute(db))? == 0 {
                return Ok(false);
            }
            set_offered(tx, server, tool, None)?;
            tx.append_change(&EventData::ToolAccepted {
                server: server.clone(),
                tool: tool.clone(),
                pin: change.pin(),
                by: by.clone(),
            })?;
            Ok(true)
        })
        .await
    }

    pub async fn pinned_tools(&self, server: String) -> Result<HashSet<String>> {
        let query =
            tools::table.filter(tools::server.eq(server)).filter(tools::pinned.is_not_null()).select(tools::name);
        Ok(self.read(move |connection| on!(connection, |db| query.load(db))).await?.into_iter().collect())
    }

    /// Returns the server and name of a tool whose pin does not match its signature, if there is one.
    pub async fn tampered_pin(&self) -> Result<Option<(String, String)>> {
        let rows: Vec<Row> = self.read(|connection| on!(connection, |db| tools::table.load(db))).await?;
        Ok(rows.into_iter().find(|row| !row.is_intact(self.keys())).map(|row| (row.server, row.name)))
    }
}
