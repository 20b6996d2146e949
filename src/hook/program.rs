//! Chooses the program that an agent's settings start as the hook.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::paths;

pub const HOOK_PROGRAM: &str = "sentinel-hook";

/// The words before the agent's name. They are `sentinel-hook` if that was installed along with this program.
pub(super) fn hook_command() -> Result<Vec<String>> {
    let own = std::env::current_exe()?;
    let quick = paths::real(&own).with_file_name(HOOK_PROGRAM);
    let (linked, quick_linked) = (link_on_path("sentinel", &own), link_on_path(HOOK_PROGRAM, &quick));
    let has_quick =
        quick.is_file() && sentinel_beside(&quick).is_file() && (quick_linked.is_some() || linked.is_none());
    let (program, command) = match has_quick {
        true => (quick_linked.unwrap_or(quick), None),
        false => (linked.unwrap_or(own), Some("hook")),
    };
    let program = program.to_str().context("the path of this program is not UTF-8")?;
    Ok([program].into_iter().chain(command).map(Into::into).collect())
}

/// The program that takes over from `sentinel-hook` when no `serve` is running.
pub fn sentinel_beside(hook_program: &Path) -> PathBuf {
    paths::real(hook_program).with_file_name("sentinel")
}

/// A link on the PATH outlasts an upgrade, and the versioned folder that it leads to may not.
fn link_on_path(name: &str, program: &Path) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut links = std::env::split_paths(&folders).map(|folder| folder.join(name));
    links.find(|link| link.is_absolute() && paths::real(link) == paths::real(program))
}
