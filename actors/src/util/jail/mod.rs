//! What the script sandbox and confined servers share: bubblewrap, a seccomp filter, and the paths that stay hidden.

pub(crate) mod filter;
mod hidden;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub(crate) use hidden::{HiddenPaths, real_entry, real_path};

/// The arguments of bubblewrap that take away the network, other processes' shared memory, and every privilege.
pub(crate) const ISOLATION: [&str; 5] = ["--unshare-user", "--unshare-net", "--unshare-ipc", "--cap-drop", "ALL"];

/// Looks for a program in the absolute folders of a `PATH`.
pub(crate) fn find_in(path: &OsStr, name: &str) -> Option<PathBuf> {
    std::env::split_paths(path).map(|folder| folder.join(name)).find(|file| file.is_absolute() && file.is_file())
}

/// Looks for a program on Sentinel's own `PATH`.
pub(crate) fn find_program(name: &str) -> Result<PathBuf, String> {
    find_in(&std::env::var_os("PATH").unwrap_or_default(), name).ok_or_else(|| format!("{name} was not found"))
}

/// The arguments of bubblewrap that cover a file or folder, which must exist.
pub(crate) fn hiding(path: &Path) -> Vec<OsString> {
    match path.is_dir() {
        true => {
            vec!["--perms".into(), "0000".into(), "--tmpfs".into(), path.into(), "--remount-ro".into(), path.into()]
        }
        false => vec!["--ro-bind".into(), "/dev/null".into(), path.into()],
    }
}
