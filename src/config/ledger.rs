//! Where the ledger is. Here the file comes before the environment, because a client that starts `sentinel mcp` passes
//! on few of the variables that the user's shell has.

use std::path::PathBuf;

use anyhow::Result;
use sentinel_actors::{Database, json};

use super::file::File;
use super::source::Source;
use super::{environment, expand, locate};

pub(super) fn folder(source: &Source, file: &File) -> Result<PathBuf> {
    file.ledger.folder.as_ref().map_or_else(locate::data_folder, |written| expand::path(source, written))
}

pub(super) fn database(source: &Source, file: &File) -> Result<Option<Database>> {
    let Some(written) = &file.ledger.url else { return environment::parsed("DATABASE_URL") };
    let read = || {
        let database: Database = expand::from_environment(written.get_ref())?.trim().parse()?;
        let file = database.file().map(|path| source.resolve(&path.to_string_lossy())).transpose()?;
        anyhow::Ok(file.map_or(database, Database::sqlite))
    };
    read().map(Some).map_err(|problem| source.error_at(written.span(), problem))
}

/// The `[ledger]` table for the place that the environment gives now.
pub fn table_for_environment() -> Result<String> {
    let line = |key: &str, value: &str| format!("{key} = {}\n", json::text(&expand::escape(value)));
    let url = match environment::parsed::<Database>("DATABASE_URL")?.as_ref().and_then(Database::file) {
        Some(path) => Some(std::path::absolute(path)?.display().to_string()),
        None => environment::variable("DATABASE_URL"),
    };
    let url = url.map(|url| line("url", url.trim())).unwrap_or_default();
    Ok(format!("[ledger]\n{}{url}", line("folder", &locate::data_folder()?.display().to_string())))
}
