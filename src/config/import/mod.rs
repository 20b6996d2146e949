//! Imports servers from MCP clients' own config files. Those files are never written.
//!
//! Each server becomes an [`Entry`] in the format of `sentinel.toml`, with its variable references unexpanded, so that
//! `import` and `sentinel init` always agree.

mod dialect;
mod document;
mod entry;
mod layers;
mod opencode;
mod switches;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use dialect::Dialect;
pub use entry::Entry;
use layers::{Layer, Layers};
use switches::Switches;

use super::locate::home;

pub struct Imported {
    pub entries: Vec<Entry>,
    /// The files that the entries depend on. Some may not exist yet.
    pub files: Vec<PathBuf>,
}

/// Finds the clients' config files for the current user and the working folder.
pub fn discover() -> Result<Vec<PathBuf>> {
    let (home, here) = (home()?, std::env::current_dir()?);
    let anywhere = [
        ".mcp.json",
        ".cursor/mcp.json",
        ".vscode/mcp.json",
        ".gemini/settings.json",
        ".codex/config.toml",
        "opencode.json",
        "opencode.jsonc",
        ".opencode/opencode.json",
        ".opencode/opencode.jsonc",
        ".roo/mcp.json",
    ];
    let per_user = [
        "Claude/claude_desktop_config.json",
        "Code/User/mcp.json",
        "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
        layers::ROO_USER_FILE,
        "opencode/opencode.json",
        "opencode/opencode.jsonc",
    ];
    let user_folders = layers::application_folders()?;
    let candidates = [&here, &home].into_iter().flat_map(|folder| anywhere.map(|file| folder.join(file)));
    let candidates = candidates
        .chain([home.join(".claude.json")])
        .chain(user_folders.iter().flat_map(|folder| per_user.map(|file| folder.join(file))));
    // A variable may have moved a client's own folder.
    let moved = [Dialect::ClaudeCode, Dialect::Codex, Dialect::Gemini, Dialect::OpenCode].map(layers::user_files);
    let has_servers =
        |file: &PathBuf| !file.ends_with("mcp-server-enablement.json") && !file.ends_with(".claude/settings.json");
    let mut found = Vec::new();
    for file in
        candidates.chain(moved.into_iter().flatten().flatten().filter(has_servers)).filter(|file| file.is_file())
    {
        if !found.contains(&file) {
            found.push(file);
        }
    }
    Ok(found)
}

/// Reads the servers of one of the `imported` files, as its client would when started in the working folder or beside
/// the `config`.
pub fn read(path: &Path, imported: &[PathBuf], config: Option<&Path>) -> Result<Imported> {
    let path = std::path::absolute(path)?;
    let (own, imported) =
        (document::read(&path)?, imported.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?);
    let dialect = Dialect::of(&path, &own);
    let folders: Vec<_> =
        std::env::current_dir().into_iter().chain(config.and_then(Path::parent).map(Into::into)).collect();
    let layers = Layers::around(&path, own, dialect, &imported, &folders)?;
    Ok(Imported {
        entries: entries_in(&layers, dialect, &imported)?,
        files: layers.all.into_iter().map(|layer| layer.path).filter(|path| path.is_absolute()).collect(),
    })
}

/// Extracts the servers of settings that a client has merged itself. `path` determines the dialect and the base of
/// relative paths.
pub fn entries(path: &Path, document: Value) -> Result<Vec<Entry>> {
    let dialect = Dialect::of(path, &document);
    entries_in(&Layers::alone(path, document), dialect, &[])
}

fn entries_in(layers: &Layers, dialect: Dialect, imported: &[PathBuf]) -> Result<Vec<Entry>> {
    let (earlier, [own, later @ ..]) = layers.all.split_at(layers.own) else { return Ok(Vec::new()) };
    let workspace = dialect::workspace(&own.path);
    // Claude Code keeps the servers that a user has added for one project in the user's own file.
    let for_projects = layers.claude_projects(&own.document).into_iter().flat_map(|(folder, settings)| {
        settings["mcpServers"].as_object().into_iter().flatten().map(move |server| (server, Path::new(folder)))
    });
    let for_all =
        document::servers(&own.path, &own.document, dialect)?.into_iter().flatten().map(|server| (server, &*workspace));
    let mut entries: Vec<Entry> = Vec::new();
    for ((name, written), workspace) in for_projects.chain(for_all) {
        let entry_in =
            |layer: &Layer| document::servers(&layer.path, &layer.document, dialect).ok()??.get(name).cloned();
        let is_imported = |layer: &&Layer| imported.iter().any(|file| layers::real(file) == layers::real(&layer.path));
        // Such an entry for one project comes before the project's own.
        let has_local = |layer: &Layer| {
            layers
                .claude_projects(&layer.document)
                .iter()
                .any(|(_, settings)| settings["mcpServers"].get(name).is_some())
        };
        let is_overridden = earlier.iter().filter(is_imported).any(has_local)
            || (!has_local(own) && later.iter().filter(is_imported).any(|layer| entry_in(layer).is_some()));
        if is_overridden || entries.iter().any(|entry| entry.name == *name) {
            continue;
        }
        let mut whole = Value::Null;
        let inherited = earlier.iter().filter(|_| dialect.merges_entries()).filter_map(entry_in);
        inherited.chain([written.clone()]).for_each(|part| document::merge(&mut whole, &part));
        let mut switches = Switches::of(name, &whole, dialect, layers);
        later.iter().filter_map(entry_in).for_each(|entry| switches.narrow_by(&entry));
        if !entry::is_sentinel(name, &whole) {
            entries.push(Entry::read(name, &whole, switches, dialect, &own.path, workspace));
        }
    }
    Ok(entries)
}
