//! One server of a client's config file, as a `[servers.NAME]` table.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toml::Table;

use super::dialect::{self, Dialect};
use crate::config::source::toml_key;

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub file: PathBuf,
    /// The server's table, or the reason why the entry cannot be used.
    pub table: Result<Table, String>,
    pub is_enabled: bool,
}

impl Entry {
    pub(super) fn read(name: &str, written: &Value, document: &Value, dialect: Dialect, file: &Path) -> Self {
        let reader = Reader { written, dialect, workspace: dialect::workspace(file) };
        let (is_off, hidden) = switched_off(name, document);
        let switches = [("enabled", false), ("disabled", true)].map(|(key, off)| Ok(reader.switch(key)? == Some(off)));
        let is_enabled = !is_off && !switches.contains(&Ok(true));
        let table = switches.into_iter().find_map(Result::<_, String>::err).map_or_else(|| reader.table(hidden), Err);
        Self { name: name.into(), file: file.into(), table, is_enabled }
    }

    /// The table as text, with one line for each key.
    pub fn to_toml(&self) -> Result<String, String> {
        const FIRST: [&str; 3] = ["command", "url", "args"];
        let mut keys: Vec<_> = self.table.as_ref()?.iter().collect();
        keys.sort_by_key(|(key, _)| FIRST.iter().position(|first| first == key).unwrap_or(FIRST.len()));
        let name = toml_key(&self.name);
        Ok(keys.iter().fold(format!("[servers.{name}]\n"), |text, (key, value)| format!("{text}{key} = {value}\n")))
    }
}

/// Whether the entry is Sentinel itself. A client that uses Sentinel lists it, and Sentinel must not start itself.
pub(super) fn is_sentinel(name: &str, written: &Value) -> bool {
    const WRAPPERS: [&str; 6] = ["env", "sh", "bash", "zsh", "fish", "nice"];
    let listed = |key| written[key].as_array().map_or(std::slice::from_ref(&written[key]), Vec::as_slice);
    let words: Vec<_> = ["command", "args"].into_iter().flat_map(listed).filter_map(Value::as_str).collect();
    let Some((program, args)) = words.split_first() else { return name.eq_ignore_ascii_case("sentinel") };
    let file_name = |word: &str| word.rsplit('/').next().unwrap_or(word).trim_matches(['"', '\'']).to_owned();
    let is_own = |word: &str| {
        let file = file_name(word);
        file == "sentinel" || (!file.is_empty() && std::env::current_exe().is_ok_and(|own| own.ends_with(file)))
    };
    if WRAPPERS.contains(&&*file_name(program)) {
        let mut from_own = args.iter().flat_map(|arg| arg.split_whitespace()).skip_while(|word| !is_own(word));
        return from_own.any(|word| word == "mcp");
    }
    is_own(program) && args.contains(&"mcp")
}

/// Reads the Gemini and OpenCode settings outside a server's own entry. Returns whether the server is disabled, and the
/// names of its disabled tools.
fn switched_off(name: &str, document: &Value) -> (bool, Vec<String>) {
    let lists = |list: &Value| list.as_array().map(|names| names.iter().any(|listed| listed == name));
    let mut is_off =
        lists(&document["mcp"]["excluded"]) == Some(true) || lists(&document["mcp"]["allowed"]) == Some(false);
    let mut hidden = Vec::new();
    for (pattern, _) in document["tools"].as_object().into_iter().flatten().filter(|(_, on)| **on == false) {
        let stem = format!("{name}_");
        match pattern.split_once('*') {
            // A wildcard cannot become a list of names, and ignoring it would widen access, so it disables the server.
            Some((start, _)) => is_off |= stem.starts_with(start) || start.starts_with(&stem),
            None => hidden.extend(pattern.strip_prefix(&stem).map(str::to_owned)),
        }
    }
    (is_off, hidden)
}

struct Reader<'a> {
    written: &'a Value,
    dialect: Dialect,
    workspace: PathBuf,
}

impl Reader<'_> {
    fn first(&self, keys: &[&'static str]) -> Option<(&'static str, &Value)> {
        keys.iter().find_map(|key| Some((*key, self.written.get(key).filter(|value| !value.is_null())?)))
    }

    fn text(&self, key: &str, value: &Value) -> Result<String, String> {
        match value {
            Value::String(text) => self.dialect.translate(text, &self.workspace),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(format!("its \"{key}\" must hold strings")),
        }
    }

    /// A flag that cannot be read is an error, since ignoring it could switch a server on.
    fn switch(&self, key: &'static str) -> Result<Option<bool>, String> {
        let Some((_, value)) = self.first(&[key]) else { return Ok(None) };
        match &*self.text(key, value).unwrap_or_default().trim().to_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(Some(true)),
            "false" | "no" | "off" | "0" => Ok(Some(false)),
            _ => Err(format!("its \"{key}\" must be true or false")),
        }
    }

    fn number(&self, key: &'static str) -> Result<Option<f64>, String> {
        let Some((_, value)) = self.first(&[key]) else { return Ok(None) };
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        number.map(Some).ok_or_else(|| format!("its \"{key}\" must be a number"))
    }

    fn list(&self, keys: &[&'static str]) -> Result<Option<Vec<String>>, String> {
        let Some((key, value)) = self.first(keys) else { return Ok(None) };
        let items = value.as_array().ok_or_else(|| format!("its \"{key}\" must be a list"))?;
        items.iter().map(|item| self.text(key, item)).collect::<Result<_, _>>().map(Some)
    }

    fn map(&self, keys: &[&'static str]) -> Result<Table, String> {
        let Some((key, value)) = self.first(keys) else { return Ok(Table::new()) };
        let members = value.as_object().ok_or_else(|| format!("its \"{key}\" must be an object"))?;
        members
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| Ok((name.clone(), self.text(key, value)?.into())))
            .collect()
    }

    /// Makes a relative path absolute, because the table may be written to a file in another folder.
    fn path(&self, path: &str) -> String {
        if path.starts_with(['/', '~', '$']) {
            path.into()
        } else {
            let (folder, path) = (dialect::escape(&self.workspace.to_string_lossy()), path.trim_start_matches("./"));
            if path.is_empty() { folder } else { format!("{folder}/{path}") }
        }
    }

    fn table(&self, mut hidden: Vec<String>) -> Result<Table, String> {
        let mut table = match (self.first(&["command"]), self.first(&["httpUrl", "url", "serverUrl"])) {
            (Some((_, command)), _) => self.child(command)?,
            (None, Some((key, url))) => self.remote(self.text(key, url)?)?,
            (None, None) => return Err("it has neither \"command\" nor \"url\"".into()),
        };
        table.retain(|_, value| {
            !value.as_table().is_some_and(Table::is_empty) && !value.as_array().is_some_and(Vec::is_empty)
        });
        hidden.extend(self.list(&["excludeTools", "disabled_tools", "disabledTools"])?.unwrap_or_default());
        table.extend(self.list(&["includeTools", "enabled_tools"])?.map(|only| ("only_tools".into(), only.into())));
        table.extend((!hidden.is_empty()).then(|| ("except_tools".into(), hidden.into())));
        let own_timeout = if self.dialect == Dialect::OpenCode { "startup_timeout" } else { "timeout" };
        let limits = [
            ("timeout", own_timeout, 1.0),
            ("tool_timeout_sec", "timeout", 1000.0),
            ("startup_timeout_ms", "startup_timeout", 1.0),
            ("startup_timeout_sec", "startup_timeout", 1000.0),
        ];
        for (key, ours, scale) in limits {
            let millis = self.number(key)?.map(|amount| (amount * scale) as u64).filter(|millis| *millis > 0);
            table.extend(millis.map(|millis| {
                (ours.into(), humantime::format_duration(std::time::Duration::from_millis(millis)).to_string().into())
            }));
        }
        Ok(table)
    }

    fn child(&self, command: &Value) -> Result<Table, String> {
        let mut words = if command.is_array() {
            self.list(&["command"])?.unwrap_or_default()
        } else {
            vec![self.text("command", command)?]
        };
        words.extend(self.list(&["args"])?.unwrap_or_default());
        let (program, args) = words.split_first().ok_or("its \"command\" is empty")?;
        let mut env = self.map(&["env", "environment"])?;
        for passed in
            self.written["env_vars"].as_array().into_iter().flatten().filter(|passed| passed["source"] != "remote")
        {
            // Codex passes such a variable on only if it is set, and it then overrides the value in the entry's `env`.
            let name = passed.as_str().or(passed["name"].as_str()).ok_or("its \"env_vars\" must hold names")?;
            let own = env.get(name).and_then(toml::Value::as_str).map(|own| format!(":-{own}")).unwrap_or_default();
            if !own.contains('}') {
                env.insert(name.into(), format!("${{{name}{own}}}").into());
            }
        }
        let folder = self.first(&["cwd"]).map_or(Ok(String::new()), |(key, folder)| self.text(key, folder))?;
        let mut table = Table::from_iter([
            ("command".into(), if program.contains('/') { self.path(program) } else { program.clone() }.into()),
            ("args".into(), args.to_vec().into()),
            ("env".into(), env.into()),
            ("cwd".into(), self.path(&folder).into()),
        ]);
        if let Some((key, file)) = self.first(&["envFile"]) {
            table.insert("env_file".into(), self.path(&self.text(key, file)?).into());
        }
        Ok(table)
    }

    fn remote(&self, url: String) -> Result<Table, String> {
        let mut headers = self.map(&["headers", "http_headers"])?;
        headers.extend(
            self.map(&["env_http_headers"])?
                .into_iter()
                .filter_map(|(header, name)| Some((header, format!("${{{}}}", name.as_str()?).into()))),
        );
        headers.extend(
            self.written["bearer_token_env_var"]
                .as_str()
                .map(|name| ("Authorization".into(), format!("Bearer ${{{name}}}").into())),
        );
        let mut table = Table::from_iter([("url".into(), url.into()), ("headers".into(), headers.into())]);
        table.extend((self.written["type"] == "sse").then(|| ("transport".into(), "sse".into())));
        Ok(table)
    }
}
