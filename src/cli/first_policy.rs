//! The policy that `sentinel init` writes.

use sentinel_actors::internal::{Item, TargetArgument, TargetKind, escape_glob, words};
use sentinel_actors::json::{self, Object};
use serde_json::{Value, json};

use super::first_flow;

const START: &str = r#"
# The first rule that matches decides, and a call that matches none is blocked.
[policy]
default = "BLOCK"

# This finds a path in any argument of any tool, and among the words of a shell command.
[[policy.rules]]
id = "no-secrets"
tool = "*"
prompt = "*"
resource = "*"
paths = [
    "**/.env*", "!**/.env.{example,sample,template}", "**/*.{env,pem,key,p12,pfx}", "**/id_{rsa,dsa,ecdsa,ed25519}*",
    "**/ssh_host_*_key", "**/.{ssh,gnupg,aws,azure,kube}/**", "**/.{netrc,npmrc,pypirc,pgpass,git-credentials,vault-token}",
    "**/.{docker,copilot}/config.json", "**/.config/{gh,gcloud,github-copilot}/**", "**/.cargo/credentials*",
    "**/.claude/.credentials.json", "**/.codex/auth.json", "**/.gemini/oauth_creds.json", "**/share/opencode/auth.json",
]
decision = "BLOCK"
reason = "Secret files stay private"
"#;

const END: &str = r#"
# A server fetches such a resource from the web.
[[policy.rules]]
id = "web-resources"
resource = "*"
hosts = ["*"]
decision = "APPROVAL_REQUIRED"
reason = "This resource is on the web"

# Other resources, and prompts, only read.
[[policy.rules]]
id = "prompts-and-resources"
prompt = "*"
resource = "*"
decision = "ALLOW"
"#;

const AGENT_RULES: &str = include_str!("agent_rules.toml");
const TESTS_HEADING: &str =
    "\n# `sentinel policy test` runs these, and a change to this file that fails one is not put in force.";

/// Servers call tools read-only that have one of these words in their names.
#[rustfmt::skip]
const CHANGING_WORDS: &[&str] = &[
    "add", "append", "apply", "click", "commit", "create", "delete", "drop", "edit", "evaluate", "exec", "execute", "insert",
    "install", "merge", "move", "post", "push", "put", "remove", "rename", "reset", "run", "save", "send", "set", "toggle",
    "trigger", "update", "upload", "write",
];
const WEB_WORDS: &[&str] =
    &["browse", "browser", "crawl", "download", "fetch", "http", "navigate", "scrape", "url", "web"];
const OUTPUT_WORDS: &[&str] = &["dest", "destination", "dst", "out", "output", "save"];

pub struct Tool<'a> {
    pub item: &'a Item,
    pub targets: Vec<TargetArgument>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// It only reads, and stays on its own server.
    Reads,
    /// It reads if its SQL does.
    Queries,
    Other,
}

impl Tool<'_> {
    /// What a server says of a tool is believed only if the tool's name and arguments agree.
    fn access(&self) -> Access {
        let definition = Object::open_or_empty(Some(self.item.definition()));
        let (hints, name) = (definition.child("annotations"), definition.string("name").unwrap_or_default());
        let has_word = |name: &str, list: &[&str]| words(name).any(|word| list.contains(&&*word.to_lowercase()));
        let takes = |kind| self.targets.iter().any(|target| target.kind == kind);
        let is_closed = hints.read::<bool>("openWorldHint").map_or(self.item.is_local(), |is_open| !is_open);
        let is_local = is_closed && !takes(TargetKind::Url) && !has_word(&name, WEB_WORDS);
        let may_change = takes(TargetKind::Command)
            || self.targets.iter().any(|target| has_word(&target.name, OUTPUT_WORDS))
            || hints.is_true("destructiveHint")
            || has_word(&name, CHANGING_WORDS);
        match () {
            () if !is_local || may_change => Access::Other,
            () if takes(TargetKind::Sql) => Access::Queries,
            () if hints.is_true("readOnlyHint") => Access::Reads,
            () => Access::Other,
        }
    }

    /// Arguments that put this path in the tool's first path argument.
    fn arguments_with(&self, path: &str) -> Option<Value> {
        let argument =
            self.targets.iter().find(|target| target.kind == TargetKind::Path && !target.name.contains('.'))?;
        Some(
            argument
                .name
                .strip_suffix("[*]")
                .map_or_else(|| json!({&argument.name: path}), |name| json!({name: [path]})),
        )
    }
}

/// `servers` holds each server's name and tools.
pub fn write(servers: &[(&str, Vec<Tool>)]) -> String {
    let rules: String = servers.iter().map(|(server, tools)| rules_for(server, tools)).collect();
    let tools = || servers.iter().flat_map(|(_, tools)| tools);
    let first = |access| tools().find(|tool| tool.access() == access);
    let with_path = |tool: &'_ Tool, path| Some((tool.item.name.clone(), tool.arguments_with(path)?));
    let reader =
        tools().filter(|tool| tool.access() == Access::Reads).chain(tools()).find(|it| it.arguments_with("").is_some());
    let mut tests = Vec::new();
    for path in ["/srv/app/.env", "~/.ssh/id_ed25519"] {
        tests.extend(
            reader
                .and_then(|tool| with_path(tool, path))
                .map(|(name, args)| test(&name, &args, "BLOCK", "rule = \"no-secrets\"\n")),
        );
    }
    for (access, expect) in [(Access::Reads, "ALLOW"), (Access::Other, "APPROVAL_REQUIRED")] {
        let arguments = |tool: &Tool| tool.arguments_with("/srv/app/README.md").unwrap_or_else(|| json!({}));
        tests.extend(first(access).map(|tool| test(&tool.item.name, &arguments(tool), expect, "")));
    }
    let heading = if tests.is_empty() { "" } else { TESTS_HEADING };
    // The hooks' tools are named `agent.*`, so they cannot stand beside a server of that name.
    let agents = if servers.iter().any(|(name, _)| *name == "agent") { "" } else { AGENT_RULES };
    format!("{START}{rules}{END}{agents}{}{heading}{}", first_flow::HEADING, tests.concat())
}

fn rules_for(server: &str, tools: &[Tool]) -> String {
    let id = |suffix| json::text(&format!("{server}-{suffix}"));
    let allowed = |access, comment, suffix, matcher| {
        let names =
            tools.iter().filter(|tool| tool.access() == access).map(|tool| json::text(&escape_glob(&tool.item.name)));
        let names: String = names.map(|name| format!("    {name},\n")).collect();
        let rule = format!(
            "\n# {comment}\n[[policy.rules]]\nid = {}\ntool = [\n{names}]\n{matcher}decision = \"ALLOW\"\n",
            id(suffix)
        );
        if names.is_empty() { String::new() } else { rule }
    };
    format!(
        "{}{}{}\n# Whatever else this server does may write or reach the web, so it waits for a person.\n[[policy.rules]]\n\
         id = {}\ntool = {}\ndecision = \"APPROVAL_REQUIRED\"\nreason = \"This tool may change something, or reach the web\"\n",
        allowed(Access::Reads, "These only read, and do not reach the web.", "reads", ""),
        allowed(Access::Queries, "These run SQL, which is free if it only reads.", "queries", "sql = [\"read\"]\n"),
        first_flow::for_server(server, tools),
        id("changes"),
        json::text(&format!("{}.*", escape_glob(server)))
    )
}

fn test(tool: &str, arguments: &Value, expect: &str, rule: &str) -> String {
    let members = arguments.as_object().into_iter().flatten();
    let members: String =
        members.map(|(key, value)| format!("args = {{ {} = {value} }}\n", crate::config::toml_key(key))).collect();
    format!("\n[[policy.tests]]\ntool = {}\n{members}expect = \"{expect}\"\n{rule}", json::text(tool))
}
