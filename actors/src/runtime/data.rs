//! The data folder, which only its owner may enter.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use secrecy::SecretString;

use crate::types::error::{Error, Result};
use crate::util::random::random_token;

pub(super) fn create_folder(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.map_err(|error| {
        Error::Invalid(format!(
            "cannot create the data folder {}: {error}; set XDG_DATA_HOME to a place you can write",
            folder.display()
        ))
    })
}

/// The secret in a 0600 file, which is first made with a random one after `prefix` if it is missing.
pub fn secret_file(path: &Path, prefix: &str) -> Result<SecretString> {
    path.parent().into_iter().try_for_each(create_folder)?;
    let read = fs::read_to_string(path).or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => create(path, prefix).and_then(|()| fs::read_to_string(path)),
        _ => Err(error),
    });
    match read.as_deref().map(str::trim) {
        Ok("") => Err(Error::Invalid(format!("{} is empty; restore it from a backup", path.display()))),
        Ok(secret) => Ok(secret.into()),
        Err(error) => Err(Error::Invalid(format!("cannot read or make {}: {error}", path.display()))),
    }
}

/// The file appears whole or not at all, and of processes that start together one wins.
fn create(path: &Path, prefix: &str) -> io::Result<()> {
    let draft = path.with_extension(&random_token()[..12]);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{prefix}{}", random_token())
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(draft)?;
    linked.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
