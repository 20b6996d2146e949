//! What a client's settings switch off from outside a server's own entry.

use sentinel_actors::internal::{as_clients_spell, wildcard};
use serde_json::Value;

use super::dialect::Dialect;
use super::layers::{Layer, Layers};
use super::opencode;

#[derive(Default)]
pub(super) struct Switches {
    pub is_off: bool,
    /// Patterns for `except_tools`.
    pub except: Vec<String>,
    /// A tool must be in each of these lists.
    pub only: Vec<Vec<String>>,
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl Switches {
    pub fn of(name: &str, entry: &Value, dialect: Dialect, layers: &Layers) -> Self {
        let mut switches = Self::default();
        for layer in &layers.all {
            match dialect {
                Dialect::ClaudeCode => switches.claude(name, entry, &layer.document, layers),
                Dialect::Cursor => switches.cursor(name, &layer.document),
                // A file that does not name its client may have Gemini's switches or OpenCode's.
                Dialect::Gemini | Dialect::Unknown => switches.gemini(name, layer),
                _ => {}
            }
        }
        if matches!(dialect, Dialect::OpenCode | Dialect::Unknown) {
            switches.opencode(name, layers);
        }
        let allowed = layers.all.iter().filter_map(|layer| layer.document["allowedMcpServers"].as_array());
        switches.is_off |= !claude_allows(allowed.collect(), name, entry);
        switches.is_off |= switches
            .except
            .iter()
            .rfind(|pattern| pattern.starts_with('!') || *pattern == "*")
            .is_some_and(|last| last == "*");
        switches
    }

    /// Takes what a layer's own entry for the server switches off, and nothing else of it.
    pub fn narrow_by(&mut self, entry: &Value) {
        self.is_off |= entry["enabled"] == false || entry["disabled"] == true;
        self.except.extend(
            ["disabled_tools", "disabledTools", "excludeTools"]
                .iter()
                .flat_map(|key| texts(&entry[key]))
                .map(Into::into),
        );
        let lists = ["enabled_tools", "includeTools"].into_iter().filter(|key| entry[key].is_array());
        self.only.extend(lists.map(|key| texts(&entry[key]).map(Into::into).collect()));
    }

    /// Adds a client's rule, which is about tools whose names it begins with `stem`.
    fn add(&mut self, pattern: &str, stem: &str, is_denied: bool) {
        for rest in wildcard::remainders(pattern, stem).into_iter().filter(|rest| !rest.is_empty()) {
            match is_denied {
                true => self.except.push(rest.into()),
                false if rest == "*" => self.except.clear(),
                false if !self.except.is_empty() => self.except.push(format!("!{rest}")),
                false => {}
            }
        }
    }

    fn claude(&mut self, name: &str, entry: &Value, document: &Value, layers: &Layers) {
        let is_of_project = layers.all[layers.own].path.ends_with(".mcp.json");
        for settings in layers.claude_projects(document).into_iter().map(|(_, settings)| settings).chain([document]) {
            let lists =
                |key: &str| texts(&settings[key]).any(|listed| as_clients_spell(listed) == as_clients_spell(name));
            self.is_off |= lists("disabledMcpServers") || (is_of_project && lists("disabledMcpjsonServers"));
        }
        self.is_off |=
            document["deniedMcpServers"].as_array().into_iter().flatten().any(|rule| claude_matches(rule, name, entry));
        let server = format!("mcp__{}", as_clients_spell(name));
        for rule in texts(&document["permissions"]["deny"]).filter_map(|rule| rule.trim().split('(').next()) {
            self.is_off |= rule == server;
            self.add(rule, &format!("{server}__"), true);
        }
    }

    fn cursor(&mut self, name: &str, document: &Value) {
        for rule in
            texts(&document["permissions"]["deny"]).filter_map(|rule| rule.strip_prefix("Mcp(")?.strip_suffix(')'))
        {
            let (server, tool) = rule.split_once(':').unwrap_or((rule, "*"));
            self.except.extend(wildcard::matches(server.trim(), name).then(|| tool.trim().into()));
        }
    }

    fn gemini(&mut self, name: &str, Layer { path, document, .. }: &Layer) {
        let is_named = |other: &str| other.trim().to_lowercase() == name.trim().to_lowercase();
        if path.ends_with("mcp-server-enablement.json") {
            let mut states = document.as_object().into_iter().flatten();
            self.is_off |= states.any(|(server, state)| is_named(server) && state["enabled"] == false);
            return;
        }
        // The second of each pair is the older spelling.
        let lists = |list: &Value| list.is_array().then(|| texts(list).any(is_named));
        self.is_off |= [&document["mcp"]["excluded"], &document["excludeMCPServers"]].map(lists).contains(&Some(true));
        self.is_off |= [&document["mcp"]["allowed"], &document["allowMCPServers"]].map(lists).contains(&Some(false));
        for rule in texts(&document["tools"]["exclude"]).chain(texts(&document["excludeTools"])) {
            let before = self.except.len();
            for stem in [format!("mcp_{name}_"), format!("mcp_{}_", as_clients_spell(name)), format!("{name}__")] {
                self.add(rule, &stem, true);
            }
            // A bare name means that tool of any server. One with brackets is about the built-in shell's commands.
            if self.except.len() == before && !rule.contains(['(', '*']) {
                self.except.push(rule.into());
            }
        }
        self.except.dedup();
    }

    fn opencode(&mut self, name: &str, layers: &Layers) {
        for (pattern, is_denied) in opencode::rules(&layers.all) {
            self.add(pattern, &format!("{}_", as_clients_spell(name)), is_denied);
        }
    }
}

fn claude_matches(rule: &Value, name: &str, entry: &Value) -> bool {
    let command = entry["command"].as_str().into_iter().chain(texts(&entry["args"]));
    let url = rule["serverUrl"].as_str().zip(entry["url"].as_str());
    rule["serverName"] == name
        || (rule["serverCommand"].is_array() && texts(&rule["serverCommand"]).eq(command))
        || url.is_some_and(|(pattern, url)| wildcard::matches(pattern, url))
}

/// Without any list, every server is allowed. Where a list has commands or URLs, a server's name is not enough.
fn claude_allows(lists: Vec<&Vec<Value>>, name: &str, entry: &Value) -> bool {
    let key = if entry["url"].is_string() { "serverUrl" } else { "serverCommand" };
    let rules = || lists.iter().copied().flatten();
    let is_strict = rules().any(|rule| rule.get(key).is_some());
    lists.is_empty() || rules().any(|rule| (!is_strict || rule.get(key).is_some()) && claude_matches(rule, name, entry))
}
