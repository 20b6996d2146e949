//! Translates each client's syntax for variable references into that of `sentinel.toml`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::expand::{escape, is_variable_name};
use crate::config::locate::home;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Claude Desktop, which expands nothing.
    Literal,
    /// It expands nothing either.
    Codex,
    ClaudeCode,
    VsCode,
    Cursor,
    Gemini,
    OpenCode,
    Roo,
    /// The client could not be identified. Any `${…}` that one of the clients would expand is expanded.
    Unknown,
}

fn folder_name(path: &Path) -> &str {
    path.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap_or_default()
}

/// Returns the project folder that a client's file belongs to.
pub fn workspace(path: &Path) -> PathBuf {
    let levels =
        if [".cursor", ".vscode", ".gemini", ".codex", ".opencode", ".roo", ".kilocode"].contains(&folder_name(path)) {
            2
        } else {
            1
        };
    path.ancestors().nth(levels).unwrap_or(path).to_owned()
}

impl Dialect {
    /// Detects the dialect. The path is checked before the content, because several clients use the key `mcpServers`.
    pub fn of(path: &Path, document: &Value) -> Self {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        match (folder_name(path), name) {
            (_, "claude_desktop_config.json") => Self::Literal,
            (_, ".mcp.json" | ".claude.json") => Self::ClaudeCode,
            (".vscode" | "User", _) => Self::VsCode,
            (".cursor", _) => Self::Cursor,
            (".roo", _) | ("settings", "mcp_settings.json") => Self::Roo,
            (".gemini", _) => Self::Gemini,
            (_, "opencode.json" | "opencode.jsonc") | ("opencode", _) => Self::OpenCode,
            _ if document.get("mcp_servers").is_some() => Self::Codex,
            _ if document.get("mcp").is_some() && document.get("mcpServers").is_none() => Self::OpenCode,
            _ => Self::Unknown,
        }
    }

    /// Whether a project's entry adds to the user's entry of that name. Otherwise it replaces it.
    pub fn merges_entries(self) -> bool {
        matches!(self, Self::Codex | Self::OpenCode)
    }

    /// Converts the `timeout` of an entry in this file. Where the unit is in doubt, the longer reading is taken.
    pub fn timeout_in_millis(self, file: &Path, amount: f64) -> f64 {
        let is_of_cline = ["cline_mcp_settings.json", "mcp_settings.json", ".roo/mcp.json", ".kilocode/mcp.json"];
        let is_seconds = match self {
            _ if is_of_cline.iter().any(|name| file.ends_with(name)) => true,
            Self::Gemini | Self::OpenCode => false,
            Self::ClaudeCode => amount < 1000.0,
            // Cline and Roo allow at most an hour.
            _ => amount <= 3600.0,
        };
        if is_seconds { amount * 1000.0 } else { amount }
    }

    pub fn translate(self, text: &str, workspace: &Path) -> Result<String, String> {
        let (mut translated, mut literal, mut rest) = (String::new(), String::new(), text);
        while let Some(letter) = rest.chars().next() {
            match self.reference(rest, workspace)? {
                Some((Part::Text(text), length)) => {
                    literal.push_str(&text);
                    rest = &rest[length..];
                }
                Some((Part::Reference(reference), length)) => {
                    // A dollar sign just before a reference would read as its escape.
                    let before = literal.trim_end_matches('$');
                    translated.extend([
                        escape(before),
                        "${$}".repeat(literal.len() - before.len()),
                        format!("${{{reference}}}"),
                    ]);
                    literal.clear();
                    rest = &rest[length..];
                }
                None => {
                    literal.push(letter);
                    rest = &rest[letter.len_utf8()..];
                }
            }
        }
        Ok(translated + &escape(&literal))
    }

    /// Parses the reference at the start of `text`, if there is one, and returns it with its length in bytes.
    fn reference(self, text: &str, workspace: &Path) -> Result<Option<(Part, usize)>, String> {
        let opening = if self == Self::OpenCode { "{" } else { "${" };
        let Some((inside, _)) = text.strip_prefix(opening).and_then(|rest| rest.split_once('}')) else {
            let name = text.strip_prefix('$').filter(|_| self == Self::Gemini).unwrap_or_default();
            let name =
                name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next().unwrap_or_default();
            return Ok(is_variable_name(name).then(|| (Part::Reference(name.into()), name.len() + 1)));
        };
        let path = |path: &Path| Part::Text(path.to_string_lossy().into_owned());
        let is_editor = matches!(self, Self::VsCode | Self::Cursor | Self::Roo | Self::Unknown);
        let is_shell_like = matches!(self, Self::ClaudeCode | Self::Gemini | Self::Roo | Self::Unknown);
        let part = match inside.split_once(':').unwrap_or((inside, "")) {
            ("env", name) if (is_editor || self == Self::OpenCode) && is_variable_name(name) => {
                Part::Reference(name.into())
            }
            ("file", file) if self == Self::OpenCode && file.starts_with('~') => Part::Reference(inside.into()),
            ("file", file) if self == Self::OpenCode => {
                Part::Reference(format!("file:{}", workspace.join(file).display()))
            }
            ("input" | "command" | "config", _) if is_editor => {
                return Err(format!(
                    "it uses ${{{inside}}}, which only the editor can fill in; use ${{env:NAME}} instead"
                ));
            }
            ("userHome", "") if is_editor => path(&home().map_err(|error| error.to_string())?),
            ("workspaceFolder", "") if is_editor => path(workspace),
            ("workspaceFolderBasename", "") if is_editor => path(workspace.file_name().unwrap_or_default().as_ref()),
            ("pathSeparator" | "/", "") if is_editor => Part::Text("/".into()),
            (name, default)
                if is_shell_like && is_variable_name(name) && (inside == name || default.starts_with('-')) =>
            {
                Part::Reference(inside.into())
            }
            _ => return Ok(None),
        };
        Ok(Some((part, opening.len() + inside.len() + 1)))
    }
}

enum Part {
    Text(String),
    Reference(String),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::expand::expand;

    #[test]
    fn each_client_expands_only_its_own_references() {
        let text = "$A ${A} ${B:-b} ${env:A} {env:A} $${A} ${workspaceFolder}";
        let expanded = |dialect: Dialect| {
            let translated = dialect.translate(
                text.trim_end_matches(if dialect == Dialect::VsCode { "" } else { "${workspaceFolder}" }),
                Path::new("/w"),
            );
            expand(&translated.unwrap(), |name| (name == "A").then(|| "a".into())).unwrap()
        };
        assert_eq!(expanded(Dialect::Literal), "$A ${A} ${B:-b} ${env:A} {env:A} $${A} ");
        assert_eq!(expanded(Dialect::ClaudeCode), "$A a b ${env:A} {env:A} $a ");
        assert_eq!(expanded(Dialect::Gemini), "a a b ${env:A} {env:A} $a ");
        assert_eq!(expanded(Dialect::VsCode), "$A ${A} ${B:-b} a {env:A} $${A} /w");
        assert_eq!(expanded(Dialect::OpenCode), "$A ${A} ${B:-b} $a a $${A} ");
    }
}
