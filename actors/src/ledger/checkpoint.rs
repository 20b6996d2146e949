//! Copies SQLite's write-ahead log into the database on a separate thread, so that commits rarely wait for the disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use super::commit::Committer;
use super::connection::Connector;
use crate::types::error::Result;
use crate::util::lock::Lock;

/// The page count is an estimate. If it runs low, SQLite's automatic checkpoint takes over at a higher threshold.
const PAGES_PER_CHECKPOINT: usize = 8000;
const BASE_PAGES_PER_COMMIT: usize = 5;
const PAGE_BYTES: usize = 4096;
const CHECKPOINT_SQL: &str = "PRAGMA wal_checkpoint(PASSIVE)";
const MAX_PASSES: usize = 6;
const SHORT_PASS: Duration = Duration::from_millis(3);

pub(super) struct Checkpointer {
    pages: AtomicUsize,
    trigger: SyncSender<()>,
}

impl Checkpointer {
    pub fn start(connector: Connector, committer: Arc<Lock<Committer>>) -> Self {
        let (trigger, requests) = sync_channel(1);
        if connector.0.file().is_some() {
            let committer = Arc::downgrade(&committer);
            std::thread::spawn(move || {
                for committer in requests.iter().map_while(|()| committer.upgrade()) {
                    if let Err(error) = checkpoint(&connector, &committer) {
                        log::warn!("no checkpoint was made: {error}");
                    }
                }
            });
        }
        Self { pages: AtomicUsize::new(0), trigger }
    }

    pub fn committed(&self, committer: &mut Committer) {
        let pages = BASE_PAGES_PER_COMMIT + std::mem::take(&mut committer.written_bytes).div_ceil(PAGE_BYTES);
        if self.pages.fetch_add(pages, Ordering::Relaxed) >= PAGES_PER_CHECKPOINT {
            self.pages.store(0, Ordering::Relaxed);
            let _ = self.trigger.try_send(());
        }
    }
}

fn checkpoint(connector: &Connector, committer: &Lock<Committer>) -> Result<()> {
    let mut connection = connector.open()?;
    // Each pass copies only what was committed during the previous pass.
    for _ in 0..MAX_PASSES {
        let began = Instant::now();
        connection.run(CHECKPOINT_SQL)?;
        connection.flush_file()?;
        if began.elapsed() < SHORT_PASS {
            break;
        }
    }
    // SQLite restarts the log only if nothing is written during the final pass, so pause commits for that short pass.
    let _paused = committer.lock();
    Ok(connection.run(CHECKPOINT_SQL)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Database;

    #[test]
    fn the_main_file_can_be_flushed_between_passes() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("db");
        let mut connection = Connector(Database::sqlite(&file)).open().unwrap();
        connection.run("CREATE TABLE t AS SELECT zeroblob(100000)").unwrap();
        connection.run(CHECKPOINT_SQL).unwrap();
        assert_eq!(connection.flush_file().map_err(|error| error.to_string()), Ok(()));
    }
}
