//! Turns an agent's own tool and arguments into those that policy sees.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::agents::Tool;
use super::paths::{real, spellings};
use super::{Event, Stage};

const OWN_SERVER: &str = "sentinel";
/// The agents' names for the same argument. A tool takes only one of each list.
const PATH_KEYS: &[&str] = &["file_path", "filePath", "notebook_path", "absolute_path", "path"];
const CONTENT_KEYS: &[&str] = &["content", "contents", "file_text"];
const OLD_KEYS: &[&str] = &["old_string", "oldString", "old_str"];
const NEW_KEYS: &[&str] = &["new_string", "newString", "new_str", "new_source"];
const PATCH_KEYS: &[&str] = &["command", "patchText", "patch", "input"];
const PATCH_HEADINGS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
/// The arguments that limit a search to some files.
const GLOB_KEYS: &[&str] = &["glob", "include", "include_pattern", "includePattern"];

/// The input of `releaseAgentCall` and `reportAgentCall`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentCall {
    tool: String,
    args: Value,
    agent: &'static str,
    session: String,
    use_id: Option<String>,
    signature: String,
    machine: String,
}

pub enum Mapped {
    Call(AgentCall),
    /// It is Sentinel's own tool of this name, if Sentinel has one. Otherwise it is this call.
    MaybeOwn(String, AgentCall),
    /// Another event about the same call says more.
    Skipped,
}

/// `is_own_url` says whether an MCP server's URL is Sentinel's.
pub fn map(event: &Event, is_own_url: impl Fn(&str) -> bool) -> Result<Mapped> {
    let (adapter, fields) = (event.agent.adapter(), &event.fields);
    let name = event.text(&["tool_name"]).context("the event has no `tool_name`")?;
    if name.starts_with("MCP:") {
        return Ok(Mapped::Skipped);
    }
    let input = match &fields["tool_input"] {
        // Some agents give the arguments as JSON text, and a patch as it is.
        Value::String(text) => {
            serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or_else(|| json!({"input": text}))
        }
        input @ Value::Object(_) => input.clone(),
        _ => bail!("the event has no `tool_input`"),
    };
    let mcp = mcp_tool(event, name, is_own_url);
    let known =
        adapter.tools.iter().copied().flatten().find(|(_, names)| names.split_whitespace().any(|known| known == name));
    let (tool, args) = match (&mcp, known) {
        (Some((server, tool)), _) => ("mcp", json!({"server": server, "tool": tool, "args": input})),
        (None, Some((tool, _))) => match (Input { event, name, members: &input }).arguments(*tool) {
            // An outcome is matched by its id or signature, so it can do without the mapped arguments.
            Err(_) if event.stage == Stage::AfterTool => ("other", json!({"name": name, "input": input})),
            mapped => mapped?,
        },
        (None, None) => ("other", json!({"name": name, "input": without_description(&input)})),
    };
    let call = AgentCall {
        tool: format!("agent.{tool}"),
        args,
        agent: adapter.name,
        session: event
            .text(&["session_id", "conversation_id", "sessionId"])
            .context("the event has no `session_id`")?
            .into(),
        use_id: event.text(&["tool_use_id"]).map(Into::into),
        signature: hex::encode(digest(&SHA256, json!([name, without_description(&input)]).to_string().as_bytes())),
        machine: rustix::system::uname().nodename().to_string_lossy().into_owned(),
    };
    Ok(match mcp {
        Some((server, tool)) if server == OWN_SERVER => Mapped::MaybeOwn(tool, call),
        _ => Mapped::Call(call),
    })
}

/// A model words it anew when it repeats a call.
fn without_description(input: &Value) -> Value {
    input
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "description")
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect::<Map<_, _>>()
        .into()
}

/// The server and the tool, if the event is about an MCP server's tool.
fn mcp_tool(event: &Event, name: &str, is_own_url: impl Fn(&str) -> bool) -> Option<(String, String)> {
    let context = &event.fields["mcp_context"];
    if let Some(server) = context["server_name"].as_str() {
        return Some((server.into(), context["tool_name"].as_str().unwrap_or(name).into()));
    }
    if event.name.ends_with("mcpexecution") {
        let host = |url: &str| {
            Some(if is_own_url(url) { OWN_SERVER.into() } else { url::Url::parse(url).ok()?.host_str()?.to_owned() })
        };
        let program =
            |line: &str| Some(Path::new(shlex::split(line)?.first()?).file_name()?.to_string_lossy().into_owned());
        let server = event.text(&["url"]).map_or_else(|| event.text(&["command"]).and_then(program), host);
        return Some((server.unwrap_or_default(), name.into()));
    }
    let own =
        || event.agent.adapter().own_prefixes.iter().find_map(|prefix| Some((OWN_SERVER, name.strip_prefix(prefix)?)));
    name.strip_prefix("mcp__")
        .and_then(|rest| rest.split_once("__"))
        .or_else(own)
        .map(|(server, tool)| (server.into(), tool.into()))
}

struct Input<'a> {
    event: &'a Event,
    name: &'a str,
    members: &'a Value,
}

impl Input<'_> {
    /// With two names for one argument, it is not known which the tool takes.
    fn optional(&self, keys: &[&str]) -> Result<Option<&str>> {
        let mut given = keys.iter().map(|key| (key, &self.members[key])).filter(|(_, value)| !value.is_null());
        let Some((key, value)) = given.next() else { return Ok(None) };
        ensure!(given.all(|(_, other)| other == value), "the call of {} has `{key}` under two names", self.name);
        value.as_str().map(Some).with_context(|| format!("`{key}` in the call of {} is not text", self.name))
    }

    fn required(&self, keys: &[&str]) -> Result<&str> {
        self.optional(keys)?.with_context(|| format!("the call of {} has no `{}`", self.name, keys[0]))
    }

    fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.members[key].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    fn absolute(&self, path: &str) -> Result<PathBuf> {
        let path = match path.strip_prefix("~/").or((path == "~").then_some("")) {
            Some(rest) => std::env::home_dir().context("there is no home folder")?.join(rest),
            None => path.into(),
        };
        let folder = self.event.text(&["cwd"]).or_else(|| self.event.fields["workspace_roots"][0].as_str());
        Some(Path::new(folder.unwrap_or_default()).join(path))
            .filter(|path| path.is_absolute())
            .context("the event has no `cwd`")
    }

    /// Puts the first in `path`, and all in `paths` if there are several.
    fn with_paths<'p>(&self, args: Value, paths: impl IntoIterator<Item = &'p str>) -> Result<Value> {
        let paths = paths.into_iter().map(|path| self.absolute(path)).collect::<Result<Vec<_>>>()?;
        let spellings = paths.iter().flat_map(|path| spellings(path)).map(|path| path.to_string_lossy().into_owned());
        self.with_list(args, "path", spellings.collect())
    }

    fn with_list(&self, mut args: Value, key: &str, mut values: Vec<String>) -> Result<Value> {
        let mut seen = std::collections::HashSet::new();
        values.retain(|value| seen.insert(value.clone()));
        args[key] = json!(values.first().with_context(|| format!("the call of {} names no {key}", self.name))?);
        if values.len() > 1 {
            args[format!("{key}s")] = json!(values);
        }
        Ok(args)
    }

    fn arguments(&self, tool: Tool) -> Result<(&'static str, Value)> {
        let [command_folder, search_folder] = self.event.agent.adapter().folder_keys;
        let file = |args| self.with_paths(args, [self.required(PATH_KEYS)?]);
        Ok(match tool {
            Tool::Shell => {
                let folder = self.absolute(self.optional(command_folder)?.unwrap_or_default())?;
                ("shell", json!({"command": self.required(&["command"])?, "cwd": real(&folder).to_string_lossy()}))
            }
            Tool::Read => ("read", file(json!({}))?),
            Tool::Write => ("write", file(json!({"content": self.required(CONTENT_KEYS)?}))?),
            Tool::Edit => {
                let is_all =
                    ["replace_all", "replaceAll", "allow_multiple"].iter().any(|key| self.members[key] == true);
                let (old, new) = (self.optional(OLD_KEYS)?, self.optional(NEW_KEYS)?);
                let all = [
                    ("old", json!(old)),
                    ("new", json!(new)),
                    ("all", json!(is_all.then_some(true))),
                    ("edits", self.members["edits"].clone()),
                ];
                ("edit", file(all.into_iter().filter(|(_, value)| !value.is_null()).collect())?)
            }
            Tool::Delete => ("edit", file(json!({"delete": true}))?),
            Tool::Patch => {
                let patch = self.required(PATCH_KEYS)?;
                let named = |line| {
                    PATCH_HEADINGS.iter().find_map(|heading| Some(str::trim(line).strip_prefix(heading)?.trim()))
                };
                ("edit", self.with_paths(json!({"patch": patch}), patch.lines().filter_map(named))?)
            }
            Tool::Search => {
                let folder = self.optional(search_folder)?;
                let mut paths = Vec::from_iter(self.texts("include").chain(self.texts("paths")).chain(folder));
                paths.extend(paths.is_empty().then_some(""));
                let globs =
                    GLOB_KEYS.iter().filter_map(|key| self.members[key].as_str()).flat_map(str::split_whitespace);
                let within = |glob: &str| format!("{}/{}", folder.unwrap_or("."), glob.replace("**", "*"));
                let globs = Vec::from_iter(globs.filter(|glob| !glob.starts_with('!')).map(within));
                paths.extend(globs.iter().map(String::as_str));
                let pattern = self.optional(&["pattern", "query"])?.unwrap_or_default();
                ("search", self.with_paths(json!({"pattern": pattern}), paths)?)
            }
            Tool::Fetch => {
                let mut urls = Vec::from_iter(self.optional(&["url"])?.into_iter().chain(self.texts("urls")));
                // Gemini CLI fetches the URLs in its prompt. Claude Code's prompt is only a question about the page.
                if urls.is_empty() || self.event.agent == super::Agent::Gemini {
                    urls.extend(
                        self.optional(&["prompt"])?
                            .unwrap_or_default()
                            .split_whitespace()
                            .filter(|word| word.contains("://")),
                    );
                }
                ("fetch", self.with_list(json!({}), "url", urls.into_iter().map(Into::into).collect())?)
            }
            Tool::WebSearch => ("web_search", json!({"query": self.required(&["query"])?})),
            Tool::Internal => ("internal", json!({"name": self.name})),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Agent;
    use super::*;

    fn mapped(agent: Agent, cwd: &Path, name: &str, input: Value) -> Result<(String, Value)> {
        let event = json!({"hook_event_name": "PreToolUse", "session_id": "s", "cwd": cwd, "tool_name": name, "tool_input": input});
        match map(&Event::read(agent, event.to_string().as_bytes())?, |_| false)? {
            Mapped::Call(call) => Ok((call.tool, call.args)),
            Mapped::MaybeOwn(tool, _) => Ok((tool, Value::Null)),
            Mapped::Skipped => bail!("skipped"),
        }
    }

    #[test]
    fn each_agents_tools_get_the_names_and_arguments_that_policy_sees() {
        use Agent::*;
        let patch = "*** Begin Patch\r\n*** Update File: a\r\n*** Move to: ../b\r\n+*** Add File: c\r\n*** End Patch";
        #[rustfmt::skip]
        let cases = [
            (Claude, "Bash", json!({"command": "ls", "description": "x", "workdir": "/"}), "agent.shell", json!({"command": "ls", "cwd": "/no/app"})),
            (Gemini, "run_shell_command", json!({"command": "ls", "dir_path": "x"}), "agent.shell", json!({"command": "ls", "cwd": "/no/app/x"})),
            (Opencode, "edit", json!({"filePath": "a", "oldString": "1", "newString": "2"}), "agent.edit", json!({"path": "/no/app/a", "old": "1", "new": "2"})),
            (Codex, "apply_patch", json!({"command": patch}), "agent.edit", json!({"patch": patch, "path": "/no/app/a", "paths": ["/no/app/a", "/no/b"]})),
            (Copilot, "create_file", json!({"filePath": "/x/../y", "content": ""}), "agent.write", json!({"path": "/y", "content": ""})),
            (Cursor, "Delete", json!({"file_path": "a"}), "agent.edit", json!({"path": "/no/app/a", "delete": true})),
            (Claude, "Grep", json!({"pattern": "x"}), "agent.search", json!({"path": "/no/app", "pattern": "x"})),
            (Gemini, "web_fetch", json!({"prompt": "read http://a.test and http://b.test"}), "agent.fetch", json!({"url": "http://a.test", "urls": ["http://a.test", "http://b.test"]})),
            (Claude, "TodoWrite", json!({"todos": []}), "agent.internal", json!({"name": "TodoWrite"})),
            (Claude, "mcp__db__a__b", json!({"n": 1}), "agent.mcp", json!({"server": "db", "tool": "a__b", "args": {"n": 1}})),
            (Opencode, "sentinel_fs__read", json!({}), "fs__read", Value::Null),
            (Claude, "sentinel_fs__read", json!({}), "agent.other", json!({"name": "sentinel_fs__read", "input": {}})),
        ];
        for (agent, name, input, tool, args) in cases {
            assert_eq!(mapped(agent, Path::new("/no/app"), name, input).unwrap(), (tool.into(), args));
        }
    }

    #[test]
    fn a_call_that_could_mean_two_things_or_nothing_is_refused() {
        let cases = [
            ("read_file", json!({"file_path": ".env", "path": "a"})),
            ("read_file", json!({})),
            ("web_fetch", json!({"prompt": "a.test"})),
        ];
        for (name, input) in cases {
            assert!(mapped(Agent::Gemini, Path::new("/"), name, input).is_err());
        }
        assert!(mapped(Agent::Claude, Path::new(""), "Read", json!({"file_path": "a"})).is_err());
    }

    #[test]
    fn a_link_is_judged_by_its_target_and_by_its_own_name() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("new/.env", top.join("notes")).unwrap();
        std::os::unix::fs::symlink("loop", top.join("loop")).unwrap();
        let read = |path| mapped(Agent::Claude, &top, "Read", json!({"file_path": path})).unwrap().1;
        assert_eq!(read("notes")["paths"], json!([top.join("new/.env"), top.join("notes")]));
        assert_eq!(read("loop")["path"], json!(top.join("loop")));
    }
}
