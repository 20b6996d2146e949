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
    pub fn announce(folder: PathBuf, node: NodeId) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        // The file gets its name only once it is locked, or a neighbour could take this node for dead.
        let unnamed = folder.join(format!("{node}.new"));
        let held = File::create(&unnamed)?;
        held.lock()?;
        fs::rename(unnamed, folder.join(node.to_string()))?;
        Ok(Self { folder, _held: held })
    }

    /// `None` for a node without a file, which may be on another machine.
    pub fn is_alive(&self, node: NodeId) -> Option<bool> {
        File::open(self.folder.join(node.to_string())).ok().map(|file| file.try_lock_shared().is_err())
    }

    pub fn forget(&self, node: NodeId) {
        let _ = fs::remove_file(self.folder.join(node.to_string()));
    }
}
