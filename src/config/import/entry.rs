//! One server of a client's config file, as a `[servers.NAME]` table.

use std::path::{Path, PathBuf};

use serde_json::Value;
use toml::Table;
use toml::Value::Array;

use super::dialect::Dialect;
use super::switches::Switches;
use crate::config::expand::escape;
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
    pub(super) fn read(
        name: &str,
        written: &Value,
        outer: Switches,
        dialect: Dialect,
        file: &Path,
        workspace: &Path,
    ) -> Self {
        let reader = Reader { written, dialect, file, workspace };
        let switches = [("enabled", false), ("disabled", true)].map(|(key, off)| Ok(reader.switch(key)? == Some(off)));
        let is_enabled = !outer.is_off && !switches.contains(&Ok(true));
        let table = switches.into_iter().find_map(Result::<_, String>::err).map_or_else(|| reader.table(outer), Err);
        Self { name: name.into(), file: file.into(), table, is_enabled }
    }

    /// Adds the keys of a `[servers]` table in `config`. It cannot bring back a tool that the client has switched off.
    pub fn adjusted(mut self, config: &Path, own: &Table) -> Self {
        if let Ok(table) = &mut self.table {
            for (key, value) in own {
                match (&**key, table.get_mut(key), value) {
                    ("only_tools", Some(Array(only)), Array(own)) => only.retain(|tool| own.contains(tool)),
                    ("except_tools", Some(Array(except)), Array(own)) => {
                        except.extend(
                            own.iter().filter(|tool| tool.as_str().is_none_or(|tool| !tool.starts_with('!'))).cloned(),
                        );
                    }
                    (_, Some(toml::Value::Table(members)), toml::Value::Table(own)) => members.extend(own.clone()),
                    _ => _ = table.insert(key.clone(), value.clone()),
                }
            }
        }
        // The entry's own paths are absolute already, and the added ones are relative to the config.
        Self { file: config.into(), ..self }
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

struct Reader<'a> {
    written: &'a Value,
    dialect: Dialect,
    file: &'a Path,
    workspace: &'a Path,
}

impl Reader<'_> {
    fn first(&self, keys: &[&'static str]) -> Option<(&'static str, &Value)> {
        keys.iter().find_map(|key| Some((*key, self.written.get(key).filter(|value| !value.is_null())?)))
    }

    fn text(&self, key: &str, value: &Value) -> Result<String, String> {
        match value {
            Value::String(text) => self.dialect.translate(text, self.workspace),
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
            let (folder, path) = (escape(&self.workspace.to_string_lossy()), path.trim_start_matches("./"));
            if path.is_empty() { folder } else { format!("{folder}/{path}") }
        }
    }

    fn table(&self, Switches { mut except, mut only, .. }: Switches) -> Result<Table, String> {
        let mut table = match (self.first(&["command"]), self.first(&["httpUrl", "url", "serverUrl"])) {
            (Some((_, command)), _) => self.child(command)?,
            (None, Some((key, url))) => self.remote(self.text(key, url)?)?,
            (None, None) => return Err("it has neither \"command\" nor \"url\"".into()),
        };
        table.retain(|_, value| {
            !value.as_table().is_some_and(Table::is_empty) && !value.as_array().is_some_and(Vec::is_empty)
        });
        except.extend(self.list(&["excludeTools", "disabled_tools", "disabledTools"])?.unwrap_or_default());
        table.extend((!except.is_empty()).then(|| ("except_tools".into(), except.into())));
        only.extend(self.list(&["includeTools", "enabled_tools"])?);
        // Gemini CLI also takes a tool's name with its parameters in brackets.
        only.iter_mut().flatten().for_each(|tool| tool.truncate(tool.find('(').unwrap_or(tool.len())));
        let only = only.into_iter().reduce(|all, next| all.into_iter().filter(|tool| next.contains(tool)).collect());
        table.extend(only.map(|only| ("only_tools".into(), only.into())));
        let own_timeout = if self.dialect == Dialect::OpenCode { "startup_timeout" } else { "timeout" };
        let from_seconds = |seconds| seconds * 1000.0;
        let limits = [
            (own_timeout, self.number("timeout")?.map(|amount| self.dialect.timeout_in_millis(self.file, amount))),
            ("timeout", self.number("tool_timeout_sec")?.map(from_seconds)),
            ("startup_timeout", self.number("startup_timeout_ms")?),
            ("startup_timeout", self.number("startup_timeout_sec")?.map(from_seconds)),
        ];
        for (ours, millis) in limits {
            let millis = millis.map(|millis| millis as u64).filter(|millis| *millis > 0);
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
            // Codex passes such a variable on only if it is set, and the entry's own `env` comes first.
            let name = passed.as_str().or(passed["name"].as_str()).ok_or("its \"env_vars\" must hold names")?;
            env.entry(name).or_insert(format!("${{{name}?}}").into());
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
        for (header, name) in self.map(&["env_http_headers"])? {
            let name = name.as_str().unwrap_or_default();
            // A variable that is unset leaves the header as `http_headers` has it.
            let fixed = headers.get(&header).and_then(toml::Value::as_str).filter(|fixed| !fixed.contains('}'));
            let otherwise = fixed.map_or("?".into(), |fixed| format!(":-{fixed}"));
            headers.insert(header, format!("${{{name}{otherwise}}}").into());
        }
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
