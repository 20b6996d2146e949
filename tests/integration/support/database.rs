//! An installation's own database, on SQLite or PostgreSQL, for tests that damage it.

use diesel::connection::SimpleConnection;
use diesel::dsl::sql;
use diesel::sql_types::{BigInt, Binary, Nullable, Text};
use diesel::{Connection, PgConnection, RunQueryDsl, SqliteConnection};

use crate::support::Home;

const DICTIONARY: &[u8] = include_bytes!("../../../migrations/0002_event_dictionary.txt");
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

    /// The key and the JSON of each record, read as the migration describes them.
    pub fn history(&mut self) -> Vec<(i64, String)> {
        let query =
            sql::<(BigInt, Text, Nullable<Binary>)>("SELECT id, body, compressed FROM sentinel_events ORDER BY id");
        let rows: Vec<(i64, String, Option<Vec<u8>>)> = match self {
            Self::Sqlite(db) => query.load(db).unwrap(),
            Self::Postgres(db) => query.load(db).unwrap(),
        };
        let json = |compressed: Vec<u8>| {
            String::from_utf8(lz4_flex::block::decompress_size_prepended_with_dict(&compressed, DICTIONARY).unwrap())
                .unwrap()
        };
        rows.into_iter().map(|(key, body, compressed)| (key, compressed.map_or(body, json))).collect()
    }

    /// Stores each record as format 1 did, which is as valid, and lets SQL edit its text.
    pub fn decompress(&mut self) {
        for (key, json) in self.history() {
            let text = json.replace('\'', "''");
            self.execute(&format!("UPDATE sentinel_events SET body = '{text}', compressed = NULL WHERE id = {key}"));
        }
    }

    /// The key of the first record that holds this text.
    #[track_caller]
    pub fn record_with(&mut self, text: &str) -> i64 {
        self.history().into_iter().find(|(_, json)| json.contains(text)).unwrap().0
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

/// All that can be read without the secret key: the data folder's files, and history once it is decompressed.
pub fn readable_text(home: &Home) -> String {
    let files = std::fs::read_dir(home.data()).unwrap().flat_map(|file| std::fs::read(file.unwrap().path()));
    let files: String = files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    files + &String::from_iter(Database::of(home).history().into_iter().map(|(_, json)| json))
}

/// Formats a record's key as the id that users see.
pub fn shown(key: i64) -> String {
    format!("{}:{}", key >> 40, key & ((1 << 40) - 1))
}
