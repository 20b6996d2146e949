//! Finds the `serve` of this machine from a few keys of the config, so that a mistake elsewhere in it does not matter.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use secrecy::SecretString;
use sentinel_actors::Database;
use sentinel_actors::internal::{DATABASE_FILE, announced_url, serving_url};
use serde::Deserialize;
use toml::de::{DeTable, Deserializer};

use super::file::File;
use super::source::Source;
use super::{ADMIN_KEY_FILE, TlsFiles, ledger, locate};

pub struct Running {
    pub url: String,
    pub tls: Option<TlsFiles>,
    /// Where its ledger is, without any password.
    pub place: String,
}

/// Reads the tables with these names, and only those.
fn read_only(path: Option<&Path>, tables: &[&str]) -> Result<(Source, File)> {
    let source = path.map_or_else(|| Ok(Source::empty()), Source::read)?;
    let (mut document, mistakes) = DeTable::parse_recoverable(&source.text);
    let kept = std::mem::take(document.get_mut()).into_iter().filter(|(key, _)| tables.contains(&&**key.get_ref()));
    *document.get_mut() = kept.collect();
    // After a mistake, the table may be missing only because it could not be read.
    if !mistakes.is_empty() && document.get_ref().is_empty() && tables.iter().any(|name| source.text.contains(name)) {
        return Err(anyhow!("the config does not parse"));
    }
    let file = File::deserialize(Deserializer::from(document))?;
    Ok((source, file))
}

/// Where a `serve` with this config keeps its data.
struct Home {
    folder: PathBuf,
    database: Database,
    tls: Option<TlsFiles>,
}

impl Home {
    fn of(path: Option<&Path>) -> Option<Self> {
        let (source, file) = read_only(path, &["ledger", "tls"]).ok()?;
        let folder = ledger::folder(&source, &file).ok()?;
        let usual = Database::sqlite(folder.join(DATABASE_FILE));
        let database = ledger::database(&source, &file).ok()?.unwrap_or(usual);
        Some(Self { folder, database, tls: file.tls.map(|tls| tls.files(&source)).transpose().ok()? })
    }

    fn served_at(self, url: String) -> Running {
        Running { url, tls: self.tls, place: self.database.to_string() }
    }
}

/// Finds only the `serve` that started last, and does so without opening the database.
pub fn find_announced(path: Option<&Path>) -> Option<Running> {
    let home = Home::of(path)?;
    announced_url(&home.folder, &home.database).map(|url| home.served_at(url))
}

/// Returns `None` if no `serve` is running, or if the config does not say where to look.
pub async fn find_running(path: Option<&Path>) -> Option<Running> {
    let home = Home::of(path)?;
    if let Some(url) = announced_url(&home.folder, &home.database) {
        return Some(home.served_at(url));
    }
    let search = move || serving_url(&home.folder, home.database.clone()).map(|url| home.served_at(url));
    tokio::task::spawn_blocking(search).await.ok()?
}

/// The admin key of this machine's data folder, if it has one.
pub fn stored_admin_key(path: Option<&Path>) -> Option<SecretString> {
    let configured = read_only(path, &["ledger"]).and_then(|(source, file)| ledger::folder(&source, &file));
    std::fs::read_to_string(configured.or_else(|_| locate::data_folder()).ok()?.join(ADMIN_KEY_FILE))
        .ok()
        .map(Into::into)
}

pub fn has_hooks_on(path: &Path) -> bool {
    read_only(Some(path), &["builtins"]).is_ok_and(|(_, file)| file.builtins.hooks)
}
