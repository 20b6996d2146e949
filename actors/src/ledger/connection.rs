//! Connects to SQLite or PostgreSQL, and wraps the few operations that differ between them.

use std::fmt;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use diesel::{Connection as _, PgConnection, SqliteConnection};
use secrecy::{ExposeSecret, SecretString};

use crate::redact::Secrets;
use crate::types::error::{Error, Result};
use crate::types::time::Timestamp;

/// How long a write waits for a lock or a connection before its call is refused.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The location of the ledger. It parses from a `DATABASE_URL`, and prints without its password.
#[derive(Clone, Debug)]
pub struct Database(Location);

#[derive(Clone, Debug)]
enum Location {
    Sqlite(PathBuf),
    Postgres(SecretString),
}

impl Database {
    /// A SQLite file, which is created if it is missing.
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        Self(Location::Sqlite(path.into()))
    }

    /// Differs for any two databases, and also for two spellings of one.
    pub(crate) fn digest(&self) -> String {
        let hash = match &self.0 {
            Location::Sqlite(path) => {
                blake3::hash(std::path::absolute(path).as_ref().unwrap_or(path).as_os_str().as_encoded_bytes())
            }
            Location::Postgres(url) => blake3::hash(url.expose_secret().as_bytes()),
        };
        hash.to_hex()[..16].into()
    }

    /// The file of a SQLite database.
    pub fn file(&self) -> Option<&Path> {
        match &self.0 {
            Location::Sqlite(path) => Some(path),
            Location::Postgres(_) => None,
        }
    }
}

impl FromStr for Database {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let invalid = |problem: &str| {
            Error::Invalid(format!(
                "{problem}; use sqlite:///relative.db, sqlite:////absolute.db, a path, or postgres://…"
            ))
        };
        let path = match url.split_once("://") {
            None if url.starts_with("postgres") && url.contains(':')
                || url.starts_with("sqlite:")
                || url.contains("password=") =>
            {
                return Err(invalid("the database URL is malformed"));
            }
            None => url,
            // SQLAlchemy names its driver after a plus sign.
            Some((scheme, rest)) => match scheme.split('+').next() {
                Some("postgres" | "postgresql") => {
                    return Ok(Self(Location::Postgres(format!("postgres://{rest}").into())));
                }
                Some("sqlite") => rest.strip_prefix('/').ok_or_else(|| invalid("a SQLite URL needs three slashes"))?,
                _ => return Err(invalid(&format!("the database scheme {scheme:?} is not supported"))),
            },
        };
        if path.is_empty() || path == ":memory:" {
            return Err(invalid("the ledger needs a file"));
        }
        Ok(Self::sqlite(path))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Location::Sqlite(path) => path.display().fmt(formatter),
            Location::Postgres(url) => {
                // An unescaped password may contain any URL separator, so omit everything that could be part of one.
                let url = url.expose_secret().trim_start_matches("postgres://");
                let address = match url.split_once('?') {
                    Some((_, query)) if query.contains('@') => "…",
                    cut => cut.map_or(url, |(address, _)| address).rsplit('@').next().unwrap_or_default(),
                };
                write!(formatter, "postgres://{address}")
            }
        }
    }
}

pub(super) enum Connection {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

/// Runs one diesel expression on whichever database this is.
macro_rules! on {
    ($connection:expr, |$either:ident| $query:expr) => {
        match &mut *$connection {
            $crate::ledger::connection::Connection::Sqlite($either) => $query,
            $crate::ledger::connection::Connection::Postgres($either) => $query,
        }
    };
}
pub(super) use on;

impl Connection {
    pub fn is_busy(&mut self) -> bool {
        if let Self::Sqlite(db) = self { is_busy(db) } else { false }
    }

    pub fn run(&mut self, statements: &str) -> QueryResult<()> {
        on!(self, |db| db.batch_execute(statements))
    }

    pub fn configure_as_writer(&mut self) -> QueryResult<()> {
        self.run(match self {
            // The writer has a retry loop of its own.
            Self::Sqlite(_) => "PRAGMA busy_timeout = 0",
            // A plan is kept for as long as the connection. One made for a small table must not scan it once it has grown.
            Self::Postgres(_) => {
                "SET enable_seqscan = off; SET enable_mergejoin = off; SET enable_hashjoin = off; SET jit = off"
            }
        })
    }

    /// Sets whether SQLite commits wait for the disk. PostgreSQL's own setting is left unchanged.
    pub fn set_flushing(&mut self, flush: bool) -> QueryResult<()> {
        match self {
            Self::Sqlite(_) if flush => self.run("PRAGMA synchronous = FULL"),
            Self::Sqlite(_) => self.run("PRAGMA synchronous = NORMAL"),
            Self::Postgres(_) => Ok(()),
        }
    }

    /// Syncs SQLite's main file to disk. A checkpoint does so only when it has caught up with the writer. This uses
    /// SQLite's own file handle, because closing a second handle would release this process's locks.
    #[allow(unsafe_code, reason = "SQLite offers its file only through its C interface")]
    pub fn flush_file(&mut self) -> Result<()> {
        use libsqlite3_sys::{
            self as ffi, SQLITE_FCNTL_FILE_POINTER, SQLITE_OK, SQLITE_SYNC_FULL, sqlite3_file_control,
        };
        let Self::Sqlite(db) = self else { return Ok(()) };
        let mut file: *mut ffi::sqlite3_file = std::ptr::null_mut();
        // SAFETY: the connection is borrowed throughout and left as it was. The operation stores a pointer to its open
        // file, which lives as long as it does, and every pointer is checked for null.
        let code = unsafe {
            db.with_raw_connection(|db| {
                sqlite3_file_control(db, c"main".as_ptr(), SQLITE_FCNTL_FILE_POINTER, (&raw mut file).cast());
                let sync = file.as_ref().and_then(|file| file.pMethods.as_ref()?.xSync);
                sync.map_or(ffi::SQLITE_MISUSE, |sync| sync(file, SQLITE_SYNC_FULL))
            })
        };
        match code {
            SQLITE_OK => Ok(()),
            _ => Err(Error::Ledger(format!("cannot flush the database (SQLite error {code}); check the disk"))),
        }
    }

    /// Blocks other nodes from migrating or joining until the transaction ends. On SQLite, the write lock already does.
    pub fn lock_for_startup(&mut self) -> QueryResult<()> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(_) => self.run("SELECT pg_advisory_xact_lock(hashtext('sentinel'))"),
        }
    }

    /// Reads the clock that all nodes share for leases.
    pub fn now(&mut self) -> QueryResult<Timestamp> {
        match self {
            Self::Sqlite(_) => Ok(Timestamp::now()),
            Self::Postgres(db) => {
                let millis = diesel::dsl::sql::<BigInt>("(extract(epoch FROM clock_timestamp()) * 1000)::bigint");
                diesel::select(millis).get_result(db).map(Timestamp)
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Connector(pub Database);

impl Connector {
    pub fn open(&self) -> Result<Connection> {
        let opened = match &self.0.0 {
            Location::Sqlite(path) => open_sqlite(path).map_err(|error| error.to_string()),
            Location::Postgres(url) => open_postgres(url.expose_secret()).map_err(|error| {
                // libpq quotes the parts of a URL that it cannot parse.
                let mut secrets = Secrets::default();
                url.expose_secret()
                    .rsplit_once('@')
                    .into_iter()
                    .flat_map(|(user, _)| user.splitn(3, ':').nth(2))
                    .for_each(|password| secrets.add(password));
                let lacks_tls = error.to_string().contains("SSL support is not compiled in");
                let advice = if lacks_tls { "; build Sentinel with `--features postgres-tls`" } else { "" };
                secrets.scrub(error.to_string().trim()).into_owned() + advice
            }),
        };
        opened.map_err(|problem| Error::Ledger(format!("cannot open {}: {problem}", self.0)))
    }
}

/// Turns off SQLite's locks around each connection and each allocation, for the whole process. Only a program's `main`
/// may do that, and it has no effect once SQLite has been used.
#[allow(unsafe_code, reason = "SQLite is configured only through its C interface")]
pub fn disable_sqlite_mutexes() {
    use libsqlite3_sys::{SQLITE_CONFIG_MEMSTATUS, SQLITE_CONFIG_MULTITHREAD, sqlite3_config};
    // SAFETY: each option gets the arguments it is documented to take, `main` calls this before it starts a thread, and
    // no connection is used by two threads at once, since diesel's are not `Sync`.
    unsafe {
        sqlite3_config(SQLITE_CONFIG_MULTITHREAD);
        sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    }
}

type BoxError = Box<dyn std::error::Error>;

/// Whether the last statement failed because another connection holds the lock. diesel's error does not say.
#[allow(unsafe_code, reason = "SQLite gives its error code only through its C interface")]
fn is_busy(db: &mut SqliteConnection) -> bool {
    // SAFETY: the connection is open and borrowed throughout, and the function only reads from it.
    let code = unsafe { db.with_raw_connection(|db| libsqlite3_sys::sqlite3_errcode(db)) };
    matches!(code & 0xff, libsqlite3_sys::SQLITE_BUSY | libsqlite3_sys::SQLITE_LOCKED)
}

fn open_sqlite(path: &Path) -> Result<Connection, BoxError> {
    // Closing any handle on the file drops this process's SQLite locks, so an existing one is never opened here.
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let mut db = SqliteConnection::establish(std::path::absolute(path)?.to_str().ok_or("its path is not UTF-8")?)?;
    db.batch_execute(&format!("PRAGMA busy_timeout = {}", LOCK_TIMEOUT.as_millis()))?;
    // Changing the journal mode ignores the busy timeout, and processes may start together.
    let began = Instant::now();
    while let Err(error) = db.batch_execute("PRAGMA journal_mode = WAL") {
        if !is_busy(&mut db) || began.elapsed() > LOCK_TIMEOUT {
            return Err(error.into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    // On macOS a plain fsync leaves the data in the drive's cache.
    db.batch_execute("PRAGMA fullfsync = ON")?;
    db.batch_execute(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 32000; PRAGMA journal_size_limit = 67108864",
    )?;
    Ok(Connection::Sqlite(db))
}

fn open_postgres(url: &str) -> Result<Connection, BoxError> {
    // By default, TCP takes up to two hours to notice that a server has disappeared, as happens in a failover.
    let defaults = [
        ("connect_timeout", LOCK_TIMEOUT.as_secs()),
        ("keepalives_idle", LOCK_TIMEOUT.as_secs()),
        ("keepalives_interval", 1),
        ("keepalives_count", LOCK_TIMEOUT.as_secs()),
        ("tcp_user_timeout", 2000 * LOCK_TIMEOUT.as_secs()),
    ];
    let mut url = url.to_owned();
    for (name, value) in defaults {
        if !url.contains(&format!("{name}=")) {
            url += &format!("{}{name}={value}", if url.contains('?') { '&' } else { '?' });
        }
    }
    let mut db = PgConnection::establish(&url)?;
    // A node that is paused inside a transaction must not hold its locks past its lease.
    db.batch_execute(&format!(
        "SET lock_timeout = {0}; SET idle_in_transaction_session_timeout = {0}; SET client_min_messages = error",
        LOCK_TIMEOUT.as_millis()
    ))?;
    Ok(Connection::Postgres(db))
}

impl r2d2::ManageConnection for Connector {
    type Connection = Connection;
    type Error = Error;

    fn connect(&self) -> Result<Connection> {
        self.open()
    }

    fn is_valid(&self, connection: &mut Connection) -> Result<()> {
        Ok(connection.run("SELECT 1")?)
    }

    fn has_broken(&self, _: &mut Connection) -> bool {
        std::thread::panicking()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling_of_a_database_url() {
        for (url, shown) in [
            ("sqlite:///relative.db", "relative.db"),
            ("sqlite:////var/absolute.db", "/var/absolute.db"),
            ("data/plain.db", "data/plain.db"),
            ("postgresql+psycopg2://me:hunter2@db:5432/app?password=hunter2", "postgres://db:5432/app"),
            ("postgresql://db/app", "postgres://db/app"),
            ("postgres://me:hun@ter/2@db/app", "postgres://db/app"),
            ("postgres://db/app?user=me@corp&password=hunter2", "postgres://…"),
            ("postgres://me:hunter2?x@db/app", "postgres://…"),
        ] {
            assert_eq!(url.parse::<Database>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_mistyped_url_does_not_become_a_file() {
        for url in
            ["postgress://me:hunter2@db/app", "postgres:/me:hunter2@db", "sqlite://x.db", "sqlite:///:memory:", ""]
        {
            assert!(!url.parse::<Database>().unwrap_err().to_string().contains("hunter2"), "{url}");
        }
    }
}
