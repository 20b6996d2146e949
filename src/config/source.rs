//! Reads config files in UTF-8 or UTF-16, and reports errors with their line and column.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::de::DeserializeOwned;

pub struct Source {
    pub path: PathBuf,
    pub text: String,
    /// Whether the text was generated from the file, in which case its line numbers do not match the file's.
    pub is_derived: bool,
}

impl Source {
    pub fn empty() -> Self {
        Self { path: PathBuf::new(), text: String::new(), is_derived: false }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        // A byte order mark selects UTF-16, which PowerShell and Notepad write.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if let Some(at) = text.find(|letter| letter == '\0' || (is_malformed && letter == char::REPLACEMENT_CHARACTER))
        {
            let line = text[..at].matches('\n').count() + 1;
            bail!("{}:{line}: the text is not UTF-8; save the file as UTF-8", path.display());
        }
        Ok(Self { is_derived: false, path: path.to_owned(), text })
    }

    /// Builds an error that gives the position of `span`. It never quotes the line, which may hold a secret.
    pub fn error_at(&self, span: Range<usize>, problem: impl Display) -> Error {
        if self.is_derived {
            return anyhow!("{}: {problem}", self.path.display());
        }
        let before = &self.text[..self.text.floor_char_boundary(span.start)];
        let (line, column) =
            (before.matches('\n').count() + 1, before.chars().rev().take_while(|letter| *letter != '\n').count() + 1);
        anyhow!("{}:{line}:{column}: {problem}", self.path.display())
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let hint = self.typography_hint(span.start).unwrap_or_default();
            self.error_at(span, format!("{}{hint}", explain(error.message())))
        })
    }

    /// Returns a hint if the line at `at` has a pasted Markdown fence, curly quotes or an invisible space.
    pub fn typography_hint(&self, at: usize) -> Option<&'static str> {
        let at = self.text.floor_char_boundary(at);
        let line = self.text[self.text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next()?;
        if line.trim_start().starts_with("```") {
            return Some("; the line is a Markdown fence, so delete it");
        }
        let quotes = line
            .contains(['“', '”', '‘', '’'])
            .then_some("; the line has curly quotes, so retype them as straight ones");
        quotes.or_else(|| {
            line.contains(['\u{a0}', '\u{200b}'])
                .then_some("; the line has a no-break or zero-width space, so retype it")
        })
    }

    /// Resolves a path written in this file. It is relative to the file's folder, and `~` is the home folder.
    pub fn resolve(&self, path: &str) -> Result<PathBuf> {
        match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => Ok(super::locate::home()?.join(rest.trim_start_matches('/'))),
            None => Ok(std::path::absolute(self.path.parent().unwrap_or(Path::new("")).join(if path.is_empty() {
                "."
            } else {
                path
            }))?),
        }
    }
}

/// Rewrites serde's message in plainer words, suggests the nearest valid name, and drops a string of the wrong type,
/// which may be a secret.
pub fn explain(message: &str) -> String {
    let message = message.trim();
    if let Some((kind, rest)) =
        ["field", "variant"].iter().find_map(|kind| Some((*kind, message.strip_prefix(&format!("unknown {kind} "))?)))
    {
        let mut names = rest.split('`').skip(1).step_by(2);
        let (wrong, valid): (_, Vec<_>) = (names.next().unwrap_or_default(), names.collect());
        if kind == "field" && ["import", "search_path"].contains(&wrong) {
            return format!("`{wrong}` does not belong in this table; move it above the first [table]");
        }
        let what = if kind == "field" { "key" } else { "value" };
        return format!("unknown {what} `{wrong}`{}", suggest(wrong, &valid));
    }
    if message == "invalid type: map, expected a sequence" {
        return "found one table, expected a list; a list of tables has double brackets, as in [[policy.rules]]".into();
    }
    match message.strip_prefix("invalid type: string \"").and_then(|rest| rest.rsplit_once("\", expected")) {
        Some((_, expected)) => format!("found a string, expected{expected}"),
        None => message.replace("invalid type:", "found").replace("missing field", "missing key"),
    }
}

/// Formats a name as a key in a TOML table header, with quotes if it needs them.
pub fn toml_key(name: &str) -> String {
    let is_bare =
        !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
    if is_bare { name.to_owned() } else { sentinel_actors::json::text(name) }
}

pub fn suggest(wrong: &str, valid: &[&str]) -> String {
    let similarity = |name: &&&str| (strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase()) * 1000.0) as u32;
    match valid.iter().max_by_key(similarity) {
        Some(nearest) => format!("; did you mean `{nearest}`? (valid here: {})", valid.join(", ")),
        None => String::new(),
    }
}
