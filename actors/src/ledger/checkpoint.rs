//! Copying SQLite's write-ahead log into the database on a thread of its own, so that commits hardly wait for the disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use super::commit::Committer;
use super::connection::Connector;
use crate::types::error::Result;
use crate::util::lock::Lock;

/// Estimated. SQLite's own checkpoint, at a higher mark, catches whatever the estimate misses.
const PAGES_BETWEEN: usize = 8000;
const PAGES_IN_ANY_COMMIT: usize = 5;
const WRITES_IN_A_PAGE: usize = 4;
const CATCH_UP: &str = "PRAGMA wal_checkpoint(PASSIVE)";
const MAX_PASSES: usize = 6;
const SHORT_PASS: Duration = Duration::from_millis(3);

pub(super) struct Checkpointer {
    pages: AtomicUsize,
    due: SyncSender<()>,
}

impl Checkpointer {
    pub fn start(connector: Connector, committer: Arc<Lock<Committer>>) -> Self {
        let (due, orders) = sync_channel(1);
        if connector.0.file().is_some() {
            let committer = Arc::downgrade(&committer);
            std::thread::spawn(move || {
                for committer in orders.iter().map_while(|()| committer.upgrade()) {
                    if let Err(error) = checkpoint(&connector, &committer) {
                        log::warn!("no checkpoint was made: {error}");
                    }
                }
            });
        }
        Self { pages: AtomicUsize::new(0), due }
    }

    pub fn committed(&self, writes: usize) {
        if self.pages.fetch_add(PAGES_IN_ANY_COMMIT + writes / WRITES_IN_A_PAGE, Ordering::Relaxed) >= PAGES_BETWEEN {
            self.pages.store(0, Ordering::Relaxed);
            let _ = self.due.try_send(());
        }
    }
}

fn checkpoint(connector: &Connector, committer: &Lock<Committer>) -> Result<()> {
    let mut connection = connector.open()?;
    // Each pass has only what was committed during the one before it to copy.
    for _ in 0..MAX_PASSES {
        let began = Instant::now();
        connection.run(CATCH_UP)?;
        connection.flush_file()?;
        if began.elapsed() < SHORT_PASS {
            break;
        }
    }
    // The log starts over only if nothing is added to it during the last, short, pass.
    let _paused = committer.lock();
    Ok(connection.run(CATCH_UP)?)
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
        connection.run(CATCH_UP).unwrap();
        assert_eq!(connection.flush_file().map_err(|error| error.to_string()), Ok(()));
    }
}
