//! An installation's own database, on SQLite or PostgreSQL, for tests that damage it.

use diesel::connection::SimpleConnection;
use diesel::dsl::sql;
use diesel::sql_types::BigInt;
use diesel::{Connection, PgConnection, RunQueryDsl, SqliteConnection};

use crate::support::Home;

const TABLES: [&str; 7] = ["meta", "nodes", "events", "calls", "tools", "jobs", "job_log"];

pub enum Database {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

impl Database {
    pub fn of(home: &Home) -> Self {
        if let Some(url) = home.variable("DATABASE_URL") {
            return Self::Postgres(PgConnection::establish(url).unwrap());
        }
        let mut db = SqliteConnection::establish(home.data().join("sentinel.db").to_str().unwrap()).unwrap();
        db.batch_execute("PRAGMA busy_timeout = 30000; PRAGMA synchronous = OFF").unwrap();
        Self::Sqlite(db)
    }

    #[track_caller]
    pub fn execute(&mut self, statements: &str) {
        let executed = match self {
            Self::Sqlite(db) => db.batch_execute(statements),
            Self::Postgres(db) => db.batch_execute(statements),
        };
        executed.unwrap_or_else(|error| panic!("{error} in {statements}"));
    }

    #[track_caller]
    pub fn number(&mut self, query: &str) -> i64 {
        match self {
            Self::Sqlite(db) => sql::<BigInt>(query).get_result(db).unwrap(),
            Self::Postgres(db) => sql::<BigInt>(query).get_result(db).unwrap(),
        }
    }

    /// The key of the first record that holds this text.
    #[track_caller]
    pub fn record_with(&mut self, text: &str) -> i64 {
        self.number(&format!("SELECT min(id) FROM sentinel_events WHERE body LIKE '%{text}%'"))
    }

    pub fn back_up(&mut self) {
        self.execute(
            &TABLES.map(|table| format!("CREATE TABLE saved_{table} AS SELECT * FROM sentinel_{table};")).concat(),
        );
    }

    pub fn restore(&mut self) {
        let restore =
            |table| format!("DELETE FROM sentinel_{table}; INSERT INTO sentinel_{table} SELECT * FROM saved_{table};");
        self.execute(&TABLES.map(restore).concat());
    }
}

/// Formats a record's key as the id that users see.
pub fn shown(key: i64) -> String {
    format!("{}:{}", key >> 40, key & ((1 << 40) - 1))
}
