//! A lock file for each node of one machine. The kernel frees the lock when a process dies, so a restart
//! after `kill -9` need not wait for the old lease to lapse.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::ledger::{Database, LEASE_DURATION, serving_nodes};
use crate::types::ids::NodeId;

/// The folder, in the data folder, that has the lock files of each database.
pub(crate) const NODES_FOLDER: &str = "nodes";

pub(super) struct NodeLockFile {
    folder: PathBuf,
    held: File,
}

impl NodeLockFile {
    pub fn create(folder: PathBuf, node: NodeId) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        // Rename the file only after locking it. Otherwise another node could see it unlocked and declare this one
        // dead.
        let temporary = folder.join(format!("{node}.new"));
        let held = File::create(&temporary)?;
        held.lock()?;
        fs::rename(temporary, folder.join(node.to_string()))?;
        Ok(Self { folder, held })
    }

    /// Whether the node still holds its lock. `None` if the node has no file, as when it is on another machine.
    pub fn is_alive(&self, node: NodeId) -> Option<bool> {
        is_locked(&self.folder, node)
    }

    /// Shows that the node is not stalled, as its lease does in the database.
    pub fn renew(&self) {
        let _ = self.held.set_modified(SystemTime::now());
    }

    /// Leaves a note that lets a command find this `serve` without opening the database.
    pub fn announce(&self, node: NodeId, database: &Database, url: &str) -> io::Result<()> {
        // The URL goes in the lock file, because a later node may get the same number once a backup has been restored.
        self.held.write_all_at(url.as_bytes(), 0)?;
        let (note, temporary) =
            (self.folder.with_file_name(note_name(database)), self.folder.join(format!("{node}.note")));
        fs::write(&temporary, format!("{}/{node}", self.folder.file_name().unwrap_or_default().display()))?;
        fs::rename(temporary, note)
    }

    pub fn remove(&self, node: NodeId) {
        let _ = fs::remove_file(self.folder.join(node.to_string()));
    }
}

/// Whether a node of this machine has exited and left its lock file behind, as after `kill -9`.
pub(crate) fn has_exited(data_folder: &Path, database_id: &str, node: NodeId) -> bool {
    is_locked(&data_folder.join(NODES_FOLDER).join(database_id), node) == Some(false)
}

fn is_locked(folder: &Path, node: NodeId) -> Option<bool> {
    File::open(folder.join(node.to_string())).ok().as_ref().map(is_held)
}

fn is_held(lock_file: &File) -> bool {
    lock_file.try_lock_shared().is_err()
}

fn note_name(database: &Database) -> String {
    format!("serving-{}", database.digest())
}

/// The URL of the last `serve` that started on this database, if that one is still running.
pub fn announced_url(data_folder: &Path, database: &Database) -> Option<String> {
    let folder = data_folder.join(NODES_FOLDER);
    let lock_file = File::open(folder.join(fs::read_to_string(folder.join(note_name(database))).ok()?)).ok()?;
    let is_renewed = lock_file.metadata().ok()?.modified().ok()?.elapsed().is_ok_and(|age| age < LEASE_DURATION);
    let is_running = is_renewed && is_held(&lock_file);
    io::read_to_string(lock_file).ok().filter(|url| is_running && !url.is_empty())
}

/// The URL of the newest `serve` that runs on this machine and uses this database. It blocks.
pub fn serving_url(data_folder: &Path, database: Database) -> Option<String> {
    let (id, nodes) = serving_nodes(database)?;
    let folder = data_folder.join(NODES_FOLDER).join(id);
    nodes.into_iter().find(|(node, _)| is_locked(&folder, NodeId(*node)) == Some(true))?.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_counts_only_for_its_database_and_while_its_node_is_alive_and_not_stalled() {
        let (data, node) = (tempfile::tempdir().unwrap(), NodeId(7));
        let [own, other] = ["postgres://db/app", "postgres://db/app?dbname=other"].map(|url| url.parse().unwrap());
        let lock_file = NodeLockFile::create(data.path().join(NODES_FOLDER).join("id"), node).unwrap();
        lock_file.announce(node, &own, "http://127.0.0.1:1").unwrap();
        assert_eq!(announced_url(data.path(), &own).as_deref(), Some("http://127.0.0.1:1"));
        assert_eq!(announced_url(data.path(), &other), None);

        lock_file.held.set_modified(SystemTime::now() - LEASE_DURATION).unwrap();
        assert_eq!(announced_url(data.path(), &own), None);
        lock_file.renew();
        assert!(announced_url(data.path(), &own).is_some());
        lock_file.held.unlock().unwrap();
        assert_eq!(announced_url(data.path(), &own), None);
        let _same_number = NodeLockFile::create(lock_file.folder, node).unwrap();
        assert_eq!(announced_url(data.path(), &own), None);
    }
}
