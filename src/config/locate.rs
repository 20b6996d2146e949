//! Where the config file and the data are.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::variable;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    Everywhere,
    /// Skips `./sentinel.toml`. A client launches the stdio commands inside whatever repository is open, and that
    /// repository must not choose the policy.
    SkipWorkingFolder,
}

/// Finds the config file. `None` means that there is none, so the defaults apply.
pub fn locate(flag: Option<PathBuf>, search: Search) -> Option<PathBuf> {
    let skipped = usize::from(search == Search::SkipWorkingFolder);
    let found = || usual_places().into_iter().skip(skipped).find(|candidate| candidate.exists());
    let path = flag.or_else(|| variable("SENTINEL_CONFIG").map(PathBuf::from)).or_else(found)?;
    Some(std::path::absolute(&path).unwrap_or(path))
}

/// The first is in the working folder.
pub fn usual_places() -> Vec<PathBuf> {
    [PathBuf::from("sentinel.toml")].into_iter().chain(user_config_file().ok()).collect()
}

pub fn home() -> Result<PathBuf> {
    std::env::home_dir().context("there is no home folder; set HOME")
}

/// Returns an XDG base folder. A relative path in the variable is ignored, as the XDG specification requires.
pub fn base_folder(name: &str, default: &str) -> Result<PathBuf> {
    variable(name)
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .map_or_else(|| Ok(home()?.join(default)), Ok)
}

fn user_config_file() -> Result<PathBuf> {
    Ok(base_folder("XDG_CONFIG_HOME", ".config")?.join("sentinel/sentinel.toml"))
}

pub fn data_folder() -> Result<PathBuf> {
    Ok(base_folder("XDG_DATA_HOME", ".local/share")?.join("sentinel"))
}
