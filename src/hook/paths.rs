//! The files that a path may mean on this machine.

use std::path::{Component, Path, PathBuf};

const MAX_LINKS_FOLLOWED: usize = 40;

/// Follows links as far as the path exists, and also a link to a file that does not exist yet.
pub(super) fn real(path: &Path) -> PathBuf {
    follow(path, 0)
}

fn follow(path: &Path, links_followed: usize) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let mut real = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = real.pop(),
            part => real.push(part),
        }
        if let Some(target) = real.read_link().ok().filter(|_| links_followed < MAX_LINKS_FOLLOWED) {
            let target = real.with_file_name("").join(target);
            real = follow(&target, links_followed + 1);
        }
    }
    real
}

/// Every file that a path may mean. An agent may drop `..` before it follows links, and a rule may be about a link's
/// own name.
pub(super) fn spellings(path: &Path) -> impl Iterator<Item = PathBuf> {
    let mut plain = PathBuf::new();
    path.components().for_each(|part| {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    });
    let own_name = plain.parent().zip(plain.file_name()).map(|(folder, name)| real(folder).join(name));
    [real(path), real(&plain)].into_iter().chain(own_name)
}
