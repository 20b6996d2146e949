//! Imports servers from MCP clients' own config files. Those files are never written.
//!
//! Each server becomes an [`Entry`] in the format of `sentinel.toml`, with its variable references unexpanded, so that
//! `import` and `sentinel init` always agree.

mod dialect;
mod entry;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde_json::Value;

use dialect::Dialect;
pub use entry::Entry;

use super::locate::{base_folder, home};
use super::source::Source;

/// Finds the clients' config files for the current user and the working folder.
pub fn discover() -> Result<Vec<PathBuf>> {
    let (home, here, config) = (home()?, std::env::current_dir()?, base_folder("XDG_CONFIG_HOME", ".config")?);
    let anywhere = [
        ".mcp.json",
        ".cursor/mcp.json",
        ".vscode/mcp.json",
        ".gemini/settings.json",
        ".codex/config.toml",
        "opencode.json",
        "opencode.jsonc",
    ];
    let per_user = [
        "Claude/claude_desktop_config.json",
        "Code/User/mcp.json",
        "opencode/opencode.json",
        "opencode/opencode.jsonc",
    ];
    let user_folders = [config, home.join(".config"), home.join("Library/Application Support")];
    let candidates = [&here, &home].into_iter().flat_map(|folder| anywhere.map(|file| folder.join(file)));
    let candidates = candidates
        .chain([home.join(".claude.json")])
        .chain(user_folders.iter().flat_map(|folder| per_user.map(|file| folder.join(file))));
    let mut found = Vec::new();
    for file in candidates.filter(|file| file.is_file()) {
        if !found.contains(&file) {
            found.push(file);
        }
    }
    Ok(found)
}

pub fn read(path: &Path) -> Result<Vec<Entry>> {
    let source = Source::read(&std::path::absolute(path)?)?;
    let is_toml = path.extension().is_some_and(|extension| extension == "toml");
    let document = if is_toml { source.parse_toml()? } else { parse_json(&source)? };
    entries(&source.path, &document)
}

/// Parses JSON with comments and trailing commas, which the clients' editors allow.
fn parse_json(source: &Source) -> Result<Value> {
    let parsed: Result<Option<Value>, _> =
        jsonc_parser::parse_to_serde_value(&source.text, &jsonc_parser::ParseOptions::default());
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        let hint = source.typography_hint(error.range().start).unwrap_or_default();
        source.error_at(error.range().start..error.range().end, format!("{}{hint}", error.kind()))
    })
}

/// Extracts the servers of a parsed file. `path` determines the dialect and the base of relative paths.
pub fn entries(path: &Path, document: &Value) -> Result<Vec<Entry>> {
    let dialect = Dialect::of(path, document);
    let is_server = |entry: &Value| ["command", "url", "httpUrl"].iter().any(|key| entry.get(key).is_some());
    let nested = document.pointer("/mcp/servers").filter(|servers| !is_server(servers));
    let named = ["servers", "mcpServers", "mcp_servers"].into_iter().filter_map(|key| document.get(key)).chain(nested);
    let own = document.get("mcp").filter(|_| dialect == Dialect::OpenCode);
    let bare = Some(document).filter(|root| root.as_object().is_some_and(|root| root.values().any(is_server)));
    let map = match named.chain(own).chain(bare).next() {
        Some(map) => {
            map.as_object().ok_or_else(|| anyhow!("{}: its servers must be an object of names", path.display()))?
        }
        None if document.is_object() || document.is_null() => return Ok(Vec::new()),
        None => return Err(anyhow!("{}: expected an object with \"mcpServers\" or \"servers\"", path.display())),
    };
    let others = map.iter().filter(|(name, written)| !entry::is_sentinel(name, written));
    Ok(others.map(|(name, written)| Entry::read(name, written, document, dialect, path)).collect())
}
