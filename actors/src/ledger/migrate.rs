//! Migrates a database to this release's format, and checks that the secret key matches it.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use diesel::prelude::*;

use super::connection::{Connection, on};
use super::membership::{LEASE_DURATION, is_live};
use super::meta::{get_meta, set_meta};
use super::schema::{meta, nodes};
use crate::ledger::keyring::Keyring;
use crate::types::error::{Error, Result};
use crate::types::ids::NodeId;
use crate::types::time::Timestamp;
use crate::util::random::random_token;

const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Whether a node of the database with this id is known to have exited, though its lease may still hold.
pub(super) type HasExited<'a> = &'a dyn Fn(&str, NodeId) -> bool;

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
///
/// A node of an earlier release would misread the new format, so none may be running. The lease of one that may
/// have been killed is waited for, and a lease that is renewed meanwhile is an error.
pub(super) fn run(connection: &mut Connection, keys: &Keyring, has_exited: HasExited) -> Result<String> {
    let mut first_seen = None;
    loop {
        let lease_until = match attempt(connection, keys, has_exited)? {
            Break(id) => return Ok(id),
            Continue(lease_until) => lease_until,
        };
        if first_seen.is_none() {
            log::warn!("waiting up to {LEASE_DURATION:?} to see that no earlier Sentinel still uses the database");
        }
        if lease_until > *first_seen.get_or_insert(lease_until) {
            return Err(Error::Invalid(
                "the database must be migrated, but an earlier release of Sentinel still uses it; \
                 stop every `sentinel serve` and `sentinel mcp` on it, and then start this one again"
                    .into(),
            ));
        }
        std::thread::sleep(LEASE_CHECK_INTERVAL);
    }
}

/// Returns the database's id or, if a lease keeps it from being migrated, the time when that ends.
fn attempt(
    connection: &mut Connection,
    keys: &Keyring,
    has_exited: HasExited,
) -> Result<ControlFlow<String, Timestamp>> {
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
        if format > 0
            && !pending.is_empty()
            && let Some(lease_until) = latest_lease(connection, |node| has_exited(&id, node))?
        {
            return Ok(Ok(Continue(lease_until)));
        }
        for migration in pending {
            connection.run(if matches!(connection, Connection::Sqlite(_)) {
                migration.sqlite
            } else {
                migration.postgres
            })?;
        }
        if !pending.is_empty() {
            for (key, value) in [("format", &MIGRATIONS.len().to_string()), ("id", &id), ("key_check", &key_check)] {
                set_meta(connection, key, value)?;
            }
        }
        Ok(Ok(Break(id)))
    })?
}

fn latest_lease(connection: &mut Connection, has_exited: impl Fn(NodeId) -> bool) -> QueryResult<Option<Timestamp>> {
    let live = nodes::table.filter(is_live()).select((nodes::id, nodes::lease_until));
    let leases: Vec<(i64, i64)> = on!(connection, |db| live.load(db))?;
    let ends = leases.into_iter().filter(|(node, _)| !has_exited(NodeId(*node))).map(|(_, end)| Timestamp(end));
    let now = connection.now()?;
    // A lease that ends later than this dates from before the clock was set back.
    Ok(ends.filter(|end| (now..=now + LEASE_DURATION).contains(end)).max())
}

/// A new database lacks the table. Any other failure shows when the database is opened.
pub(super) fn has_key(connection: &mut Connection) -> bool {
    get_meta(connection, "key_check").is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::connection::{Connector, Database};
    use crate::ledger::keyring::SecretKey;
    use crate::ledger::membership::join;

    /// A database of the first format, with one node.
    struct Earlier {
        _folder: tempfile::TempDir,
        connector: Connector,
        keys: Keyring,
    }

    impl Earlier {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let connector = Connector(Database::sqlite(folder.path().join("db")));
            let (mut connection, keys) = (connector.open().unwrap(), Keyring::new(&SecretKey::generate()));
            connection.run("CREATE TABLE sentinel_meta (key TEXT PRIMARY KEY, value TEXT NOT NULL)").unwrap();
            connection.run(MIGRATIONS[0].sqlite).unwrap();
            set_meta(&mut connection, "format", "1").unwrap();
            join(&mut connection, &keys).unwrap();
            Self { _folder: folder, connector, keys }
        }

        fn set_lease(&self, until: Timestamp) {
            let update = format!("UPDATE sentinel_nodes SET lease_until = {}", until.0);
            self.connector.open().unwrap().run(&update).unwrap();
        }

        fn migrate(&self) -> Result<String> {
            run(&mut self.connector.open()?, &self.keys, &|_, _| false)
        }

        fn migrates_at_once(&self, has_exited: HasExited) -> bool {
            attempt(&mut self.connector.open().unwrap(), &self.keys, has_exited).unwrap().is_break()
                && self.is_migrated()
        }

        fn is_migrated(&self) -> bool {
            self.connector.open().unwrap().run("SELECT compressed FROM sentinel_events").is_ok()
        }
    }

    #[test]
    fn a_database_is_left_as_it_is_while_an_earlier_release_renews_its_lease() {
        let database = Earlier::new();
        let refused = std::thread::scope(|scope| {
            let migration = scope.spawn(|| database.migrate());
            while !migration.is_finished() {
                database.set_lease(Timestamp::now() + LEASE_DURATION);
                std::thread::sleep(LEASE_CHECK_INTERVAL);
            }
            migration.join().unwrap().unwrap_err()
        });
        assert!(refused.to_string().contains("an earlier release of Sentinel still uses it"), "{refused}");
        assert!(!database.is_migrated());
    }

    #[test]
    fn a_database_is_migrated_once_the_lease_of_a_killed_node_has_ended() {
        let (database, lease_until) = (Earlier::new(), Timestamp::now() + 3 * LEASE_CHECK_INTERVAL);
        database.set_lease(lease_until);
        database.migrate().unwrap();
        assert!(database.is_migrated() && Timestamp::now() > lease_until);
    }

    #[test]
    fn a_lease_from_before_the_clock_was_set_back_is_not_waited_for() {
        let database = Earlier::new();
        database.set_lease(Timestamp::now() + Duration::from_hours(1));
        assert!(database.migrates_at_once(&|_, _| false));
    }

    #[test]
    fn the_lease_of_a_node_that_is_known_to_have_exited_is_not_waited_for() {
        let database = Earlier::new();
        assert!(!database.migrates_at_once(&|_, node| node == NodeId(2)));
        assert!(database.migrates_at_once(&|_, node| node == NodeId(1)));
    }
}
