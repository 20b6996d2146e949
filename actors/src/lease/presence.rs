//! A lock file for each node of one machine. The kernel frees the lock when a process dies, so a restart
//! after `kill -9` need not wait for the old lease to lapse.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::ledger::{Database, serving_nodes};
use crate::types::ids::NodeId;

/// The folder, in the data folder, that has the lock files of each database.
pub(crate) const NODES_FOLDER: &str = "nodes";

pub(super) struct NodeLockFile {
    folder: PathBuf,
    _held: File,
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
        Ok(Self { folder, _held: held })
    }

    /// Whether the node still holds its lock. `None` if the node has no file, as when it is on another machine.
    pub fn is_alive(&self, node: NodeId) -> Option<bool> {
        is_locked(&self.folder, node)
    }

    pub fn remove(&self, node: NodeId) {
        let _ = fs::remove_file(self.folder.join(node.to_string()));
    }
}

fn is_locked(folder: &Path, node: NodeId) -> Option<bool> {
    File::open(folder.join(node.to_string())).ok().map(|file| file.try_lock_shared().is_err())
}

/// The URL of the newest `serve` that runs on this machine and uses this database. It blocks.
pub fn serving_url(data_folder: &Path, database: Database) -> Option<String> {
    let (id, nodes) = serving_nodes(database)?;
    let folder = data_folder.join(NODES_FOLDER).join(id);
    nodes.into_iter().find(|(node, _)| is_locked(&folder, NodeId(*node)) == Some(true))?.1
}
