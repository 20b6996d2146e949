//! The changes that a script would make to the machine: recording them for review, and applying them.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::{fmt, fs};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::util::diff::hunks;
use crate::util::jail::{HiddenPaths, real_entry, real_path};

pub(super) const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;

/// A change that a script requests. The shim sends this format too, but omits the fields that have defaults.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Action {
    Command {
        line: String,
        folder: PathBuf,
        /// The command's standard input.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        input: String,
    },
    Write {
        path: PathBuf,
    },
    Delete {
        path: PathBuf,
    },
    Rename {
        path: PathBuf,
        to: PathBuf,
    },
    Chmod {
        path: PathBuf,
        mode: u32,
    },
    Mkdir {
        path: PathBuf,
    },
    Rmdir {
        path: PathBuf,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Operation {
    #[serde(flatten)]
    pub action: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// A digest of the written content, or of the command's input.
    pub content: String,
    /// A digest of the file that the operation replaces or removes, taken when the operation was recorded.
    pub before: Option<String>,
    /// A digest of the renamed file, if the diff shows its content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved: Option<String>,
}

impl Operation {
    /// Returns the files in the diff, each with the digest that it must still have (`None` if it must not exist).
    pub fn preconditions(&self) -> impl Iterator<Item = (&Path, Option<&str>)> {
        let source = match (&self.action, self.moved.as_deref()) {
            (Action::Rename { path, .. }, Some(digest)) => Some((&**path, Some(digest))),
            _ => None,
        };
        self.action.overwritten_path().map(|path| (path, self.before.as_deref())).into_iter().chain(source)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.action {
            Action::Command { line, .. } => formatter.write_str(line),
            Action::Write { path } => write!(formatter, "write {}", path.display()),
            Action::Delete { path } => write!(formatter, "delete {}", path.display()),
            Action::Rename { path, to } => write!(formatter, "rename {} to {}", path.display(), to.display()),
            Action::Chmod { path, mode } => write!(formatter, "chmod {mode:o} {}", path.display()),
            Action::Mkdir { path } => write!(formatter, "mkdir {}", path.display()),
            Action::Rmdir { path } => write!(formatter, "rmdir {}", path.display()),
        }
    }
}

pub(super) fn digest(content: &[u8]) -> String {
    blake3::hash(content).to_hex()[..32].to_owned()
}

impl Action {
    /// Resolves symbolic links, so that the reviewer sees the real paths. Fails if a path is not allowed.
    pub fn resolved(mut self, content: &[u8], hidden: &HiddenPaths) -> io::Result<Self> {
        let admit = |path: &mut PathBuf, resolve: fn(&Path) -> PathBuf| {
            *path = resolve(path);
            let is_special = ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder));
            let is_plain = path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
            match is_plain && !is_special && !hidden.covers(path) && !hidden.any_under(path) {
                true => Ok(()),
                false => Err(io::Error::from(Errno::ACCESS)),
            }
        };
        match &mut self {
            Self::Command { input, .. } => *input = String::from_utf8_lossy(content).into_owned(),
            // A path that is still a link after resolving is a dangling link. Writing would create its target.
            Self::Write { path } if real_path(path).is_symlink() => return Err(Errno::LOOP.into()),
            Self::Write { path } | Self::Chmod { path, .. } => admit(path, real_path)?,
            Self::Mkdir { path } if path.exists() => return Err(Errno::EXIST.into()),
            Self::Delete { path } | Self::Mkdir { path } | Self::Rmdir { path } => admit(path, real_entry)?,
            Self::Rename { path, to } => admit(path, real_entry).and_then(|()| admit(to, real_entry))?,
        }
        Ok(self)
    }

    /// Returns the file whose current content this action replaces or removes.
    pub fn overwritten_path(&self) -> Option<&Path> {
        match self {
            Self::Write { path } | Self::Delete { path } | Self::Rename { to: path, .. } => Some(path),
            _ => None,
        }
    }

    /// Applies a file action. Does nothing for a command, which the `jail` module runs.
    pub fn change_files(&self, content: &[u8]) -> io::Result<()> {
        match self {
            Self::Command { .. } => Ok(()),
            Self::Write { path } => fs::write(path, content),
            Self::Delete { path } => fs::remove_file(path),
            Self::Rename { path, to } => fs::rename(path, to),
            Self::Chmod { path, mode } => fs::set_permissions(path, fs::Permissions::from_mode(*mode)),
            Self::Mkdir { path } => fs::create_dir(path),
            Self::Rmdir { path } => fs::remove_dir(path),
        }
    }
}

/// The state of a file, either on disk or as the operations recorded so far would leave it.
#[derive(Clone)]
pub(super) struct Snapshot {
    pub digest: String,
    /// `None` if the file is not text, is too large, or may not be read by the script.
    text: Option<String>,
}

impl Snapshot {
    fn of(content: &[u8]) -> Self {
        Self { digest: digest(content), text: std::str::from_utf8(content).ok().map(str::to_owned) }
    }

    pub fn take(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok()?;
        let mut content = Vec::new();
        let is_plain = found.is_file() && found.len() <= MAX_FILE_BYTES && is_readable_without_privilege(path);
        if is_plain && fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut content)).is_ok()
        {
            return Some(Self::of(&content));
        }
        Some(Self {
            digest: digest(format!("{:?}", (found.ino(), found.len(), found.modified().ok())).as_bytes()),
            text: None,
        })
    }
}

/// The diff is returned to the agent, so it must not include a file that only root's privileges make readable.
fn is_readable_without_privilege(path: &Path) -> bool {
    let user = rustix::process::geteuid();
    let permits = |(depth, step): (usize, &Path)| {
        step.metadata().is_ok_and(|found| {
            found.uid() == user.as_raw() || found.mode() & if depth == 0 { 0o004 } else { 0o001 } != 0
        })
    };
    !user.is_root() || path.ancestors().enumerate().all(permits)
}

/// Turns actions into operations. Each is diffed against the files as the earlier operations would leave them.
#[derive(Default)]
pub(super) struct Recorder(HashMap<PathBuf, Option<Snapshot>>);

impl Recorder {
    fn state(&self, path: &Path) -> Option<Snapshot> {
        self.0.get(path).cloned().unwrap_or_else(|| Snapshot::take(path))
    }

    pub fn record(&mut self, action: Action, content: &[u8]) -> io::Result<Operation> {
        let before = action.overwritten_path().and_then(|path| self.state(path));
        let after = match &action {
            Action::Write { path } | Action::Delete { path } if path.is_dir() && !path.is_symlink() => {
                return Err(Errno::ISDIR.into());
            }
            Action::Write { path } if path.exists() && !path.is_file() => return Err(Errno::ACCESS.into()),
            Action::Write { .. } => Some(Snapshot::of(content)),
            Action::Delete { .. } if before.is_none() => return Err(Errno::NOENT.into()),
            Action::Rename { path, .. } => {
                let moved = self.state(path).ok_or(Errno::NOENT)?;
                self.0.insert(path.clone(), None);
                Some(moved)
            }
            _ => None,
        };
        let diff = action.overwritten_path().map(|path| diff(path, before.as_ref(), after.as_ref()));
        let is_text_rename = |file: &&Snapshot| matches!(action, Action::Rename { .. }) && file.text.is_some();
        let moved = after.as_ref().filter(is_text_rename).map(|file| file.digest.clone());
        self.0.extend(action.overwritten_path().map(|path| (path.to_owned(), after)));
        Ok(Operation { action, diff, content: digest(content), before: before.map(|file| file.digest), moved })
    }
}

/// A side that cannot be shown is not compared, since the diff would then make it look empty.
fn diff(path: &Path, before: Option<&Snapshot>, after: Option<&Snapshot>) -> String {
    const WHY: &str = "it is not UTF-8 text, or is a folder, too large or private";
    let [(old_name, old), (new_name, new)] = [before, after].map(|file| match file {
        None => ("/dev/null".to_owned(), Some("")),
        Some(file) => (path.display().to_string(), file.text.as_deref()),
    });
    let changes = match (old, new) {
        (Some(old), Some(new)) => hunks(old, new),
        (None, _) if after.is_none() => format!("\\ What is deleted is not shown: {WHY}.\n"),
        (None, Some(new)) => {
            format!("\\ The present content is not shown: {WHY}. All of it is replaced by:\n{}", hunks("", new))
        }
        (_, None) if before.is_none() => format!("\\ The new content is not shown: {WHY}.\n"),
        (_, None) => format!("\\ The new content is not shown: {WHY}. It replaces all that is there.\n"),
    };
    format!("--- {old_name}\n+++ {new_name}\n{changes}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_text_is_never_shown_as_empty() {
        let (text, other) = (Snapshot::of(b"a\n"), Snapshot::of(b"\xe9\n"));
        let replaced = diff(Path::new("/f"), Some(&text), Some(&other));
        assert!(replaced.contains("new content is not shown") && !replaced.contains("\n-a"), "{replaced}");
        assert!(
            diff(Path::new("/f"), Some(&other), Some(&text)).contains("All of it is replaced by:\n@@ -0,0 +1 @@\n+a")
        );
    }
}
