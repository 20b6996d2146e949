//! Adds Sentinel's hook to an agent's settings, and removes it. Everything else in the file stays as it is written.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Value, json};

use super::agents::Format;
use super::program::{HOOK_PROGRAM, hook_command};
use super::{Agent, paths};
use crate::config::{Source, base_folder, home, variable};

const PLUGIN: &str = include_str!("opencode.js");
const PLUGIN_COMMAND: &str = "const COMMAND = ";
/// A missing program ends with another code, on which most agents would run the tool.
const FAIL_CLOSED: &str = " || exit 2";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    User,
    Project,
}

/// One settings file of one agent.
pub struct Installation {
    agent: Agent,
    pub file: PathBuf,
    /// The folder that the agent makes when it is first used.
    folder: PathBuf,
}

impl Installation {
    pub fn of(agent: Agent, scope: Scope) -> Result<Self> {
        let ((usual, own_variable), files) = (agent.adapter().folder, agent.adapter().files);
        let folder = match (own_variable.and_then(variable), usual.strip_prefix(".config/")) {
            (Some(named), _) => std::path::absolute(named)?,
            (None, Some(name)) => base_folder("XDG_CONFIG_HOME", ".config")?.join(name),
            (None, None) => home()?.join(usual),
        };
        let file = if scope == Scope::User { folder.join(files[0]) } else { std::path::absolute(files[1])? };
        Ok(Self { agent, file, folder })
    }

    pub fn is_agent_in_use(&self) -> bool {
        self.folder.is_dir()
    }

    fn source(&self) -> Result<Source> {
        if self.file.exists() { Source::read(&self.file) } else { Ok(Source::empty()) }
    }

    fn is_plugin(&self) -> bool {
        self.agent.adapter().format == Format::Plugin
    }

    /// Returns false if it was there already. `flags` go after the agent's name.
    pub fn install(&self, flags: &[String]) -> Result<bool> {
        let words = [&hook_command()?[..], &[self.agent.name().into()], flags].concat();
        let source = self.source()?;
        if self.is_plugin() {
            let is_foreign = !source.text.is_empty() && self.command()?.is_none();
            ensure!(!is_foreign, "{} is not Sentinel's plugin; move it away", self.file.display());
            return self.save(
                &source,
                &PLUGIN.replace(&format!("{PLUGIN_COMMAND}[]"), &format!("{PLUGIN_COMMAND}{}", json!(words))),
            );
        }
        let (earlier, line) =
            (self.line(&source)?.unwrap_or_default(), shlex::try_join(words.iter().map(String::as_str))?);
        self.save(&source, &self.with_hook(&source, &format!("{}{line}", split_variables(&earlier).0))?)
    }

    /// Whether every entry is there, and as `install` writes it.
    pub fn is_complete(&self) -> bool {
        let is_unchanged = || -> Result<bool> {
            let source = self.source()?;
            Ok(self.with_hook(&source, &self.line(&source)?.unwrap_or_default())? == source.text)
        };
        self.is_plugin() || is_unchanged().unwrap_or(false)
    }

    fn with_hook(&self, source: &Source, line: &str) -> Result<String> {
        let root = parse(source)?;
        let misshapen = |what: &str| format!("{}: {what}; mend that, and install again", self.file.display());
        let top = root.object_value_or_create().with_context(|| misshapen("it is not an object"))?;
        let adapter = self.agent.adapter();
        if adapter.format == Format::List && top.get("version").is_none() {
            top.append("version", CstInputValue::Number("1".into()));
        }
        let hooks = top.object_value_or_create("hooks").with_context(|| misshapen("`hooks` is not an object"))?;
        // The agent would read the last of two, and this would edit the first.
        if let Some(key) = repeated_key(&top).or_else(|| repeated_key(&hooks)) {
            bail!(misshapen(&format!("it has `{key}` twice")));
        }
        for (is_before, event) in [true, false]
            .into_iter()
            .zip(adapter.events)
            .flat_map(|(is_before, events)| events.iter().map(move |event| (is_before, event)))
        {
            let list =
                hooks.array_value_or_create(event).with_context(|| misshapen(&format!("`{event}` is not a list")))?;
            let entry = self.entry(line, is_before)?;
            if self.own_hooks(&list).len() != 1
                || !list.elements().iter().any(|it| it.to_serde_value().as_ref() == Some(&entry))
            {
                self.remove_own(&list);
                list.append(to_input(entry));
            }
        }
        Ok(root.to_string())
    }

    fn entry(&self, line: &str, is_before: bool) -> Result<Value> {
        let adapter = self.agent.adapter();
        let command = format!("{line}{}", if is_before { FAIL_CLOSED } else { "" });
        let mut hook = json!({"type": "command", "command": command, "timeout": adapter.timeout});
        if let Some((key, value)) = adapter.fail_closed.filter(|_| is_before) {
            hook[key] = serde_json::from_str(value)?;
        }
        Ok(if adapter.format == Format::Groups { json!({"hooks": [hook]}) } else { hook })
    }

    /// Returns false if it was not there.
    pub fn uninstall(&self) -> Result<bool> {
        if self.is_plugin() {
            let is_there = self.command()?.is_some();
            is_there
                .then(|| std::fs::remove_file(&self.file))
                .transpose()
                .with_context(|| format!("cannot remove {}", self.file.display()))?;
            return Ok(is_there);
        }
        let source = self.source()?;
        let root = parse(&source)?;
        let Some(hooks) = root.object_value().and_then(|top| top.get("hooks")) else { return Ok(false) };
        let events = || hooks.object_value().map(|events| events.properties()).unwrap_or_default();
        let mut was_there = false;
        for event in events() {
            if let Some(list) = event.array_value().filter(|list| self.remove_own(list)) {
                was_there = true;
                is_blank(&list.to_string()).then(|| event.remove());
            }
        }
        (was_there && hooks.object_value().is_some_and(|events| is_blank(&events.to_string())))
            .then(|| hooks.clone().remove());
        self.save(&source, &root.to_string())
    }

    /// The words of the command that runs before each tool, if Sentinel's hook is in the file.
    pub fn command(&self) -> Result<Option<Vec<String>>> {
        let source = self.source()?;
        if self.is_plugin() {
            let written =
                source.text.lines().find_map(|line| line.strip_prefix(PLUGIN_COMMAND)?.trim_end().strip_suffix(';'));
            return Ok(written.and_then(|words| serde_json::from_str(words).ok()));
        }
        Ok(self.line(&source)?.and_then(|line| shlex::split(split_variables(&line).1)))
    }

    fn line(&self, source: &Source) -> Result<Option<String>> {
        let root = parse(source)?;
        let list = root
            .object_value()
            .and_then(|top| top.object_value("hooks")?.array_value(self.agent.adapter().events[0][0]));
        Ok(list.and_then(|list| self.own_line(self.own_hooks(&list).first()?)))
    }

    /// The setting, in this file or in one beside it, that keeps the agent from running any hook.
    pub fn switched_off_by(&self) -> Option<(&'static str, PathBuf)> {
        let switch_in = |file: PathBuf| {
            let source = Source::read(&file).ok()?;
            let settings: Value = source.parse_toml().ok().or_else(|| parse(&source).ok()?.to_serde_value())?;
            let switches = [
                (settings["disableAllHooks"] == true, "disableAllHooks"),
                (settings["hooksConfig"]["enabled"] == false, "hooksConfig.enabled"),
                (settings["features"]["hooks"] == false, "features.hooks"),
            ];
            switches.into_iter().find(|(is_off, _)| *is_off).map(|(_, name)| (name, file))
        };
        let other = self.agent.adapter().other_settings.map(|name| self.file.with_file_name(name));
        [self.file.clone()].into_iter().chain(other).find_map(switch_in)
    }

    fn own_line(&self, hook: &CstNode) -> Option<String> {
        let line = hook.to_serde_value()?["command"].as_str()?.trim_end_matches(FAIL_CLOSED).to_owned();
        let words = shlex::split(split_variables(&line).1)?;
        let (program, arguments) = words.split_first()?;
        let name = Path::new(program).file_name()?.to_string_lossy();
        let is_ours = name.starts_with("sentinel")
            || std::env::current_exe().is_ok_and(|own| own == paths::real(Path::new(program)));
        let agent = match arguments {
            [agent, ..] if name == HOOK_PROGRAM => agent,
            [command, agent, ..] if is_ours && command == "hook" => agent,
            _ => return None,
        };
        (agent == self.agent.name()).then_some(line)
    }

    fn own_hooks(&self, list: &CstArray) -> Vec<CstNode> {
        let hooks = list
            .elements()
            .into_iter()
            .flat_map(|entry| group_of(&entry).map_or_else(|| vec![entry], |group| group.elements()));
        hooks.filter(|hook| self.own_line(hook).is_some()).collect()
    }

    /// A group goes too if Sentinel's hook was its last. Returns whether there was any.
    fn remove_own(&self, list: &CstArray) -> bool {
        let is_all_own = |group: CstArray| {
            !group.elements().is_empty() && group.elements().iter().all(|hook| self.own_line(hook).is_some())
        };
        let had_any = !self.own_hooks(list).is_empty();
        list.elements().into_iter().filter(|entry| group_of(entry).is_some_and(is_all_own)).for_each(CstNode::remove);
        self.own_hooks(list).into_iter().for_each(CstNode::remove);
        had_any
    }

    /// Replaces the file in one step, through any link to it, and with the permissions that it had.
    fn save(&self, before: &Source, text: &str) -> Result<bool> {
        let write = || {
            let file = paths::real(&self.file);
            let folder = file.parent().unwrap_or(Path::new("/"));
            std::fs::create_dir_all(folder)?;
            let mut new = tempfile::NamedTempFile::new_in(folder)?;
            let has_crlf = std::fs::read_to_string(&file).is_ok_and(|old| old.contains("\r\n"));
            new.write_all(text.replace('\n', if has_crlf { "\r\n" } else { "\n" }).as_bytes())?;
            file.metadata().iter().try_for_each(|old| new.as_file().set_permissions(old.permissions()))?;
            new.as_file().sync_all()?;
            new.persist(&file).map(drop).map_err(|failed| failed.error)
        };
        let differs = before.text != text;
        differs.then(write).transpose().with_context(|| format!("cannot write {}", self.file.display()))?;
        Ok(differs)
    }
}

/// Splits off the assignments that a user has put before the command, such as its key.
fn split_variables(line: &str) -> (&str, &str) {
    let is_assignment = |word: &&str| word.split_once('=').is_some_and(|(name, _)| !name.contains(['/', '\'', '"']));
    line.split_at(line.split_inclusive(' ').take_while(is_assignment).map(str::len).sum())
}

/// Whether a list or an object has nothing in it, not even a comment.
fn is_blank(text: &str) -> bool {
    text.chars().all(|letter| letter.is_whitespace() || "[]{}".contains(letter))
}

fn repeated_key(object: &CstObject) -> Option<String> {
    let mut seen = std::collections::HashSet::new();
    let mut keys = object.properties().into_iter().filter_map(|member| member.name()?.decoded_value().ok());
    keys.find(|key| !seen.insert(key.clone()))
}

/// An agent ignores a whole file that it cannot parse, so this takes no more than the most lenient of them.
fn parse(source: &Source) -> Result<CstRootNode> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    CstRootNode::parse(&source.text, &options).map_err(|error| {
        source.error_at(error.range().start..error.range().end, format!("{}; the file was not changed", error.kind()))
    })
}

fn group_of(entry: &CstNode) -> Option<CstArray> {
    entry.as_object()?.array_value("hooks")
}

fn to_input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(truth) => CstInputValue::Bool(truth),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(to_input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.into_iter().map(|(key, value)| (key, to_input(value))).collect())
        }
    }
}
