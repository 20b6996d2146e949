//! The ledger, which stores history and state in SQLite or PostgreSQL. This is the only module that uses SQL.
//!
//! One writer commits changes in groups and extends this node's hash chain. Readers share a connection pool.

mod bulk_insert;
mod calls;
mod chain;
mod changes;
mod checkpoint;
mod commit;
mod compression;
mod connection;
mod context;
mod contexts;
mod event;
mod grants;
mod held;
mod history;
mod jobs;
pub(crate) mod keyring;
mod logins;
mod membership;
mod meta;
mod metrics;
mod migrate;
mod nodes;
mod parts;
pub(crate) mod pin;
mod prepared;
mod prune;
mod records;
mod releases;
mod schema;
mod sealed;
mod search;
mod servers;
mod sinks;
mod tallies;
mod tools;
mod turns;
mod tx;
mod verified;
mod wake;
mod write;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use diesel::QueryResult;
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub(crate) use calls::{Admission, MAX_HELD_BYTES, NewCall, OpenCall, Runner, Transition, TransitionResult};
pub(crate) use chain::{EventId, Head};
pub use changes::Change;
use commit::Committer;
use connection::{Connection, Connector};
pub use connection::{Database, disable_sqlite_mutexes};
pub(crate) use context::{Additions, Context};
pub(crate) use contexts::ContextUpdate;
pub(crate) use event::{CallMoved, CallProposed, Event, EventData, GrantUse, GrantWish};
pub use event::{Frontend, Origin};
pub(crate) use grants::NewGrant;
pub(crate) use held::Approval;
pub use held::HeldGroup;
pub(crate) use history::{CallRow, Chain, Chains, StoredEvent};
pub use jobs::JobFilter;
pub(crate) use jobs::{Job, JobKind, JobMetadata, Progress, Version};
pub(crate) use logins::{LoginKey, LoginVersion, Refreshed};
pub(crate) use membership::LEASE_DURATION;
pub(crate) use metrics::{LedgerMetrics, seconds};
pub(crate) use nodes::{Renewal, serving_nodes};
pub use records::{CallRecord, Review, TimelineEntry};
pub(crate) use releases::{CALLER, ReleaseKeys};
pub(crate) use sealed::{SealedValue, Slot};
pub use search::{CallFilter, CallPage};
pub(crate) use servers::StoredServer;
pub(crate) use sinks::Cursors;
pub(crate) use tallies::NO_RULE_KEY;
pub(crate) use tools::StoredTool;
use tx::Tx;
pub(crate) use wake::Wakeups;
use write::Durability;
use writer::Writer;

use crate::ledger::keyring::Keyring;
use crate::types::error::{Error, Result};
use crate::types::ids::NodeId;
use crate::util::bulk::{self, Priority};
use crate::util::lock::Lock;

const MAX_READERS: u32 = 4;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct LedgerSettings<'a> {
    pub database: Database,
    /// Flush every commit, not only the steps of approved calls.
    pub flush_always: bool,
    pub has_exited: migrate::HasExited<'a>,
}

#[derive(Clone)]
pub(crate) struct Ledger(Arc<Inner>);

struct Inner {
    writer: Writer,
    /// When the next part of a large value may be written.
    next_part: tokio::sync::Mutex<Instant>,
    readers: r2d2::Pool<Connector>,
    /// A read takes a permit before it takes a blocking thread, so waiting reads use no threads.
    read_permits: Arc<Semaphore>,
    turns: turns::Turns,
    keys: Arc<Keyring>,
    node: NodeId,
    database: Database,
    database_id: String,
    tally: Lock<tallies::Counts>,
    storing_tally: tokio::sync::Mutex<()>,
    /// The kind and id of each job that this node has not started, but may own because of a commit with an unknown
    /// outcome.
    in_doubt_jobs: Lock<Vec<(&'static str, String)>>,
    contexts: Arc<contexts::Cache>,
    wakeups: Wakeups,
    metrics: LedgerMetrics,
}

impl Ledger {
    /// Opens and migrates the database, and joins it as a new node. This blocks.
    pub fn open(settings: LedgerSettings, keys: Arc<Keyring>, arbiter: &ArbiterHandle) -> Result<Self> {
        let (database, connector) = (settings.database.clone(), Connector(settings.database));
        let mut connection = connector.open()?;
        let database_id = migrate::run(&mut connection, &keys, settings.has_exited)?;
        let node = membership::join(&mut connection, &keys)?;
        let readers = r2d2::Pool::builder()
            .max_size(MAX_READERS)
            .min_idle(Some(0))
            .connection_timeout(connection::LOCK_TIMEOUT)
            .error_handler(Box::new(r2d2::NopErrorHandler))
            .build_unchecked(connector.clone());
        let min_durability = if settings.flush_always { Durability::Flushed } else { Durability::Committed };
        let wakeups = Wakeups::listen(connector.clone());
        let metrics = LedgerMetrics::default();
        let writer = Writer::start(
            arbiter,
            connector.clone(),
            Committer::new(connector, connection, keys.clone(), node, metrics.clone()),
            min_durability,
        );
        Ok(Self(Arc::new(Inner {
            writer,
            next_part: Instant::now().into(),
            readers,
            read_permits: Arc::new(Semaphore::new(MAX_READERS as usize)),
            turns: turns::Turns::default(),
            keys,
            node,
            database,
            database_id,
            tally: Lock::default(),
            storing_tally: tokio::sync::Mutex::default(),
            in_doubt_jobs: Lock::default(),
            contexts: Arc::default(),
            wakeups,
            metrics,
        })))
    }

    /// Whether some secret key has been used with this database.
    pub fn has_key(database: &Database) -> Result<bool> {
        Ok(migrate::has_key(&mut Connector(database.clone()).open()?))
    }

    pub fn node(&self) -> NodeId {
        self.0.node
    }

    pub fn database(&self) -> &Database {
        &self.0.database
    }

    pub fn database_id(&self) -> &str {
        &self.0.database_id
    }

    pub fn wakeups(&self) -> Wakeups {
        self.0.wakeups.clone()
    }

    pub fn metrics(&self) -> &LedgerMetrics {
        &self.0.metrics
    }

    pub fn keys(&self) -> &Keyring {
        &self.0.keys
    }

    /// Applies `change` in the next group commit. It may be applied again if that commit is rolled back.
    async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl Fn(&mut Tx) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        self.0.writer.write(write::Kind::General, durability, change).await
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        self.read_with(Priority::Normal, query).await
    }

    async fn read_with<T: Send + 'static>(
        &self,
        priority: Priority,
        query: impl FnOnce(&mut Connection) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        let read = async {
            // The permit goes with the query, which runs on even if this future is dropped.
            let (permit, readers) = (self.0.read_permits.clone().acquire_owned().await, self.0.readers.clone());
            let read = move || {
                let _permit = permit;
                Ok(query(&mut *readers.get().map_err(|error| Error::Ledger(error.to_string()))?)?)
            };
            bulk::run_blocking(priority, read).await.map_err(|error| Error::Ledger(error.to_string()))?
        };
        tokio::time::timeout(READ_TIMEOUT, read).await.map_err(|_| Error::Ledger(write::timed_out(READ_TIMEOUT)))?
    }
}

#[doc(hidden)]
impl From<diesel::result::Error> for Error {
    fn from(error: diesel::result::Error) -> Self {
        Self::Ledger(error.to_string())
    }
}

/// Builds the error for a stored value that does not parse.
fn corrupt(error: impl std::error::Error + Send + Sync + 'static) -> diesel::result::Error {
    diesel::result::Error::DeserializationError(Box::new(error))
}

/// Converts a row count to a SQL integer. It saturates, because callers may pass `usize::MAX`.
fn rows(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
fn with_scratch_ledger(test: impl AsyncFnOnce(Ledger)) {
    let folder = tempfile::tempdir().unwrap();
    let settings = LedgerSettings {
        database: Database::sqlite(folder.path().join("db")),
        flush_always: false,
        has_exited: &|_, _| false,
    };
    let keys = Arc::new(Keyring::new(&keyring::SecretKey::generate()));
    actix::System::new()
        .block_on(async { test(Ledger::open(settings, keys, &actix::Arbiter::current()).unwrap()).await });
}
