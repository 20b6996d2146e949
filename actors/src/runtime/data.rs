//! Creates the data folder and its secret files, which only their owner can access.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use secrecy::{ExposeSecret, SecretString};

use crate::ledger::keyring::SecretKey;
use crate::ledger::{Database, Ledger};
use crate::types::error::{Error, Result};
use crate::util::random::random_token;

/// The name of the ledger in the data folder, unless another database is given.
pub const DATABASE_FILE: &str = "sentinel.db";

pub(super) fn create_folder(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.map_err(|error| {
        Error::Invalid(format!(
            "cannot create the data folder {}: {error}; set XDG_DATA_HOME or ledger.folder to a place you can write",
            folder.display()
        ))
    })
}

/// Reads the key in the data folder. One is made only for a database that has never been written with a key.
pub(super) fn secret_key(folder: &Path, database: &Database) -> Result<SecretKey> {
    let file = folder.join("secret.key");
    // The second look is for a process that has made both the key and the database in the meantime.
    if !file.exists() && Ledger::has_key(database)? && !file.exists() {
        return Err(Error::Invalid(format!(
            "the database was written with a secret key, and {} is missing; restore that file, or set SENTINEL_SECRET_KEY to the key",
            file.display()
        )));
    }
    secret_file(&file, "")?
        .expose_secret()
        .parse()
        .map_err(|error| Error::Invalid(format!("{}: {error}", file.display())))
}

/// Reads the secret in a file. A missing file is first created with mode 0600, holding `prefix` and a random token.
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

/// Creates the file atomically. If several processes race, one wins and the others use its file.
fn create(path: &Path, prefix: &str) -> io::Result<()> {
    let temp_path = path.with_extension(&random_token()[..12]);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&temp_path)?;
    let linked = writeln!(file, "{prefix}{}", random_token())
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&temp_path, path));
    fs::remove_file(temp_path)?;
    linked.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
