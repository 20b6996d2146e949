//! Migrates a database to this release's format, and checks that the secret key matches it.

use std::collections::HashMap;

use diesel::prelude::*;

use super::connection::{Connection, on};
use super::schema::meta;
use crate::ledger::keyring::Keyring;
use crate::types::error::{Error, Result};
use crate::util::random::random_token;

struct Migration {
    sqlite: &'static str,
    postgres: &'static str,
}

/// A database's format number is how many of these have been applied to it. Never change a released migration.
const MIGRATIONS: &[Migration] = &[
    Migration {
        sqlite: include_str!("../../migrations/sqlite/0001_initial.sql"),
        postgres: include_str!("../../migrations/postgres/0001_initial.sql"),
    },
    Migration {
        sqlite: include_str!("../../migrations/sqlite/0002_team.sql"),
        postgres: include_str!("../../migrations/postgres/0002_team.sql"),
    },
];

/// Applies the pending migrations, and returns the database's random id.
pub(super) fn run(connection: &mut Connection, keys: &Keyring) -> Result<String> {
    connection.transact(|connection| {
        connection.lock_for_startup()?;
        connection.run("CREATE TABLE IF NOT EXISTS sentinel_meta (key TEXT PRIMARY KEY, value TEXT NOT NULL)")?;
        let stored: HashMap<String, String> = on!(connection, |db| meta::table.load(db))?.into_iter().collect();
        let format = stored.get("format").map_or(Ok(0), |format| format.parse::<usize>()).map_err(super::corrupt)?;
        let id = stored.get("id").cloned().unwrap_or_else(|| random_token()[..16].to_owned());
        let key_check = keys.digest("key check", &[&id]);
        if stored.get("key_check").is_some_and(|stored| *stored != key_check) {
            return Ok(Err(Error::Invalid(
                "the secret key is not the one this database was written with; \
                 set SENTINEL_SECRET_KEY to that key, or restore its secret.key file"
                    .into(),
            )));
        }
        let Some(pending) = MIGRATIONS.get(format..) else {
            return Ok(Err(Error::Invalid(format!(
                "the database has format {format}, and this Sentinel reads up to {}; upgrade Sentinel",
                MIGRATIONS.len()
            ))));
        };
        for migration in pending {
            connection.run(if matches!(connection, Connection::Sqlite(_)) {
                migration.sqlite
            } else {
                migration.postgres
            })?;
        }
        if !pending.is_empty() {
            for (key, value) in [("format", &MIGRATIONS.len().to_string()), ("id", &id), ("key_check", &key_check)] {
                set(connection, key, value)?;
            }
        }
        Ok(Ok(id))
    })?
}

/// A new database lacks the table. Any other failure shows when the database is opened.
pub(super) fn has_key(connection: &mut Connection) -> bool {
    on!(connection, |db| meta::table.find("key_check").select(meta::value).first::<String>(db)).is_ok()
}

pub(super) fn set(connection: &mut Connection, key: &str, value: &str) -> QueryResult<()> {
    let row = (meta::key.eq(key), meta::value.eq(value));
    on!(connection, |db| diesel::insert_into(meta::table)
        .values(row)
        .on_conflict(meta::key)
        .do_update()
        .set(meta::value.eq(value))
        .execute(db))?;
    Ok(())
}
