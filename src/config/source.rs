//! Reads config files in UTF-8 or UTF-16, and reports errors with their line and column.

use std::cell::OnceCell;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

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
        anyhow!("{}: {problem}", self.position(span.start))
    }

    /// The file, line and column of a place in the text.
    pub fn position(&self, at: usize) -> String {
        if self.is_derived {
            return self.path.display().to_string();
        }
        let before = &self.text[..self.text.floor_char_boundary(at)];
        let (line, column) =
            (before.matches('\n').count() + 1, before.chars().rev().take_while(|letter| *letter != '\n').count() + 1);
        format!("{}:{line}:{column}", self.path.display())
    }

    pub fn places(&self) -> Places<'_> {
        Places { text: &self.text, document: OnceCell::new() }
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

/// Finds where a value is written. The text is parsed again only if that is asked.
pub struct Places<'a> {
    text: &'a str,
    document: OnceCell<Option<Spanned<DeValue<'a>>>>,
}

impl Places<'_> {
    /// Follows the keys, of which a number is a position in a list, as far as the file has them.
    pub fn span_of(&self, keys: &[String]) -> Range<usize> {
        self.follow(keys).last().map(Spanned::span).unwrap_or_default()
    }

    /// How many of the keys the file has.
    pub fn depth_of(&self, keys: &[String]) -> usize {
        self.follow(keys).count()
    }

    fn follow<'s>(&'s self, keys: &'s [String]) -> impl Iterator<Item = &'s Spanned<DeValue<'s>>> {
        let parse = || {
            DeTable::parse(self.text).ok().map(|table| Spanned::new(table.span(), DeValue::Table(table.into_inner())))
        };
        keys.iter().scan(self.document.get_or_init(parse).as_ref(), |outer, key| {
            let value = outer.as_ref()?.get_ref();
            *outer = value.get(key.as_str()).or_else(|| value.get(key.parse::<usize>().ok()?));
            *outer
        })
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
        if kind == "field" && ["import", "search_path", "public_url"].contains(&wrong) {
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
    match sentinel_actors::internal::nearest(wrong, valid.iter().copied()) {
        Some(nearest) => format!("; did you mean `{nearest}`? (valid here: {})", valid.join(", ")),
        None => String::new(),
    }
}
