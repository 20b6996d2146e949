//! A client reads its settings from several files, in which later ones override earlier ones. These are its *layers*.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use super::dialect::{self, Dialect};
use super::document;
use crate::config::locate::{base_folder, home};
use crate::config::variable;

pub(super) const ROO_USER_FILE: &str = "Code/User/globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json";

pub(super) struct Layer {
    /// Empty for settings that come from a variable.
    pub path: PathBuf,
    /// Null if the file does not exist.
    pub document: Value,
    /// It belongs to a project that nobody asked to import. Such a file may switch things off, and nothing else.
    pub only_narrows: bool,
}

/// The layers around one imported file, which is among them.
pub(super) struct Layers {
    pub all: Vec<Layer>,
    pub own: usize,
    /// The folders that the client may be started in.
    pub projects: Vec<PathBuf>,
}

pub(super) fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn folder_from(name: &str) -> Option<PathBuf> {
    variable(name).and_then(|folder| std::path::absolute(folder).ok())
}

fn below(folder: &Path, names: &[&str]) -> Vec<PathBuf> {
    names.iter().map(|name| folder.join(name)).collect()
}

/// The folders in which desktop programs keep their settings.
pub(super) fn application_folders() -> Result<[PathBuf; 3]> {
    Ok([
        base_folder("XDG_CONFIG_HOME", ".config")?,
        home()?.join(".config"),
        home()?.join("Library/Application Support"),
    ])
}

/// The client's files that hold for every project.
pub(super) fn user_files(dialect: Dialect) -> Result<Vec<PathBuf>> {
    let home = home()?;
    Ok(match dialect {
        Dialect::ClaudeCode => match folder_from("CLAUDE_CONFIG_DIR") {
            Some(folder) => below(&folder, &["settings.json", ".claude.json"]),
            None => below(&home, &[".claude/settings.json", ".claude.json"]),
        },
        Dialect::Codex => {
            vec![
                "/etc/codex/config.toml".into(),
                folder_from("CODEX_HOME").unwrap_or(home.join(".codex")).join("config.toml"),
            ]
        }
        Dialect::Gemini => below(&folder_from("GEMINI_CLI_HOME").unwrap_or(home), project_files(dialect)),
        Dialect::OpenCode => {
            let folder = base_folder("XDG_CONFIG_HOME", ".config")?.join("opencode");
            let usual = below(&folder, &["config.json", "opencode.json", "opencode.jsonc"]);
            let others = [home.join(".opencode")].into_iter().chain(folder_from("OPENCODE_CONFIG_DIR"));
            let others = others.flat_map(|folder| below(&folder, &["opencode.json", "opencode.jsonc"]));
            usual.into_iter().chain(folder_from("OPENCODE_CONFIG")).chain(others).collect()
        }
        Dialect::Roo => application_folders()?.map(|folder| folder.join(ROO_USER_FILE)).into(),
        Dialect::Cursor => below(&home, &[".cursor/cli-config.json", ".cursor/mcp.json"]),
        _ => Vec::new(),
    })
}

pub(super) fn project_files(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::ClaudeCode => &[".claude/settings.json", ".claude/settings.local.json", ".mcp.json"],
        Dialect::Codex => &[".codex/config.toml"],
        Dialect::Gemini => &[".gemini/mcp-server-enablement.json", ".gemini/settings.json"],
        Dialect::OpenCode => {
            &["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"]
        }
        Dialect::Roo => &[".roo/mcp.json"],
        Dialect::Cursor => &[".cursor/cli.json", ".cursor/mcp.json"],
        _ => &[],
    }
}

/// The files by which an administrator overrides all others.
fn managed_files(dialect: Dialect) -> Vec<PathBuf> {
    let of_system = |linux: &str, mac: &str| match cfg!(target_os = "macos") {
        true => Path::new("/Library/Application Support").join(mac),
        false => Path::new("/etc").join(linux),
    };
    match dialect {
        Dialect::ClaudeCode => {
            let folder = of_system("claude-code", "ClaudeCode");
            let parts = std::fs::read_dir(folder.join("managed-settings.d")).into_iter().flatten().flatten();
            let parts =
                parts.map(|part| part.path()).filter(|part| part.extension().is_some_and(|kind| kind == "json"));
            parts.chain([folder.join("managed-settings.json")]).collect()
        }
        Dialect::Codex => vec!["/etc/codex/managed_config.toml".into()],
        Dialect::Gemini => {
            let usual = of_system("gemini-cli", "GeminiCli").join("settings.json");
            vec![folder_from("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or(usual)]
        }
        Dialect::OpenCode => below(&of_system("opencode", "opencode"), &["opencode.json", "opencode.jsonc"]),
        _ => Vec::new(),
    }
}

/// The settings that OpenCode takes from variables.
fn opencode_variables() -> Result<Vec<Layer>> {
    let read = |name: &str| {
        let parsed = jsonc_parser::parse_to_serde_value(&variable(name).unwrap_or_default(), &Default::default());
        parsed
            .map(Option::<Value>::unwrap_or_default)
            .map_err(|error| anyhow!("{name} is not valid JSON: {}", error.kind()))
    };
    let documents = [read("OPENCODE_CONFIG_CONTENT")?, json!({"permission": read("OPENCODE_PERMISSION")?})];
    Ok(documents.map(|document| Layer { path: PathBuf::new(), document, only_narrows: true }).into())
}

/// A folder, after those above it in its Git repository.
fn from_repository_root(folder: &Path) -> Vec<PathBuf> {
    let levels = folder.ancestors().position(|above| above.join(".git").exists()).unwrap_or(0);
    folder.ancestors().take(levels + 1).map(Path::to_owned).collect::<Vec<_>>().into_iter().rev().collect()
}

impl Layers {
    pub fn alone(path: &Path, document: Value) -> Self {
        Self { all: vec![Layer { path: path.into(), document, only_narrows: false }], own: 0, projects: Vec::new() }
    }

    /// Reads the layers of the file at `path`. `imported` are all the files that are asked for. A user's file holds in
    /// any project, so it is read with those of `folders`.
    pub fn around(
        path: &Path,
        own: Value,
        dialect: Dialect,
        imported: &[PathBuf],
        folders: &[PathBuf],
    ) -> Result<Self> {
        let (mut of_user, this) = (user_files(dialect)?, real(path));
        if path.ends_with(".claude.json") && !of_user.iter().any(|file| real(file) == this) {
            of_user = below(&dialect::workspace(path), &[".claude/settings.json", ".claude.json"]);
        }
        let is_users = of_user.iter().any(|file| real(file) == this);
        let workspace = real(&dialect::workspace(path));
        let starts: Vec<_> = match is_users {
            true => folders.iter().cloned().chain(imported.iter().map(|file| dialect::workspace(file))).collect(),
            false => {
                [&workspace].into_iter().chain(folders).filter(|it| real(it).starts_with(&workspace)).cloned().collect()
            }
        };
        let projects: Vec<_> = starts.iter().flat_map(|folder| from_repository_root(&real(folder))).collect();
        let is_asked_for = |file: &Path| {
            (!is_users && workspace.starts_with(dialect::workspace(file)))
                || imported.iter().any(|other| real(other) == real(file))
        };
        let of_projects = projects.iter().flat_map(|folder| below(folder, project_files(dialect)));
        let mut places: Vec<(PathBuf, bool)> = Vec::new();
        for (file, only_narrows) in (of_user.into_iter().map(|file| (file, false)))
            .chain(of_projects.map(|file| (file.clone(), !is_asked_for(&file))))
            .chain(managed_files(dialect).into_iter().map(|file| (file, true)))
        {
            if places.iter().all(|(known, _)| real(known) != real(&file)) {
                places.push((file, only_narrows));
            }
        }
        let Some(position) = places.iter().position(|(file, _)| real(file) == this) else {
            return Ok(Self::alone(path, own));
        };
        let read = |(path, only_narrows): (PathBuf, bool)| {
            let is_missing = path
                .metadata()
                .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory));
            // Such a file only lists servers, so nothing is switched on by passing over it.
            let has_no_switches = path.ends_with(".mcp.json") || path.ends_with("mcp.json");
            let document = match document::read(&path) {
                Err(_) if is_missing || has_no_switches => Value::Null,
                read => read?,
            };
            Ok(Layer { document, path, only_narrows })
        };
        let mut all = places.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        all[position] = Layer { path: path.into(), document: own, only_narrows: false };
        if dialect == Dialect::OpenCode {
            all.extend(opencode_variables()?);
        }
        Ok(Self { all, own: position, projects })
    }

    /// The members of `~/.claude.json` for the projects, the innermost first.
    pub fn claude_projects<'a>(&self, document: &'a Value) -> Vec<(&'a str, &'a Value)> {
        let all = document["projects"].as_object().into_iter().flatten();
        let mut found: Vec<_> = all.filter(|(folder, _)| self.projects.contains(&real(folder.as_ref()))).collect();
        found.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
        found.into_iter().map(|(folder, settings)| (&**folder, settings)).collect()
    }
}
