//! A lock file for each node of one machine. The kernel frees the lock when a process dies, so a restart
//! after `kill -9` need not wait for the old lease to lapse.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use crate::types::ids::NodeId;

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
        File::open(self.folder.join(node.to_string())).ok().map(|file| file.try_lock_shared().is_err())
    }

    pub fn remove(&self, node: NodeId) {
        let _ = fs::remove_file(self.folder.join(node.to_string()));
    }
}
