//! Matchers, masks, a policy's own tests, and the protection of Sentinel's files.

mod checking;
mod masks;
mod matchers;
mod protection;

use serde_json::{Value, json};

use crate::support::Home;

/// A tool whose arguments are all text, or lists of text if their names end in `s`.
fn tool(name: &str, arguments: &[&str]) -> Value {
    let text = json!({"type": "string"});
    let schema = |name: &str| if name.ends_with('s') { json!({"type": "array", "items": text}) } else { text.clone() };
    let properties = serde_json::Map::from_iter(arguments.iter().map(|name| ((*name).into(), schema(name))));
    json!({"name": name, "inputSchema": {"type": "object", "properties": properties}})
}

/// The table of a server `s` with a tool for each kind of target. It takes three lines.
fn server(home: &Home) -> String {
    let tools = [
        tool("read", &["path"]),
        tool("read_many", &["paths"]),
        tool("move", &["source", "destination"]),
        tool("fetch", &["url"]),
        tool("run", &["command"]),
        tool("ask", &["text"]),
    ];
    format!("[servers.s]\ncommand = \"/bin/sh\"\nargs = {}\n", home.listing("s", &tools))
}

/// An installation whose config is the table of [`server`], and then `toml`.
fn home_with(toml: &str) -> Home {
    let home = Home::new();
    let config = server(&home) + toml;
    home.config(config)
}

fn rule(keys: &str, decision: &str) -> String {
    format!("[[policy.rules]]\n{keys}\ndecision = \"{decision}\"\n")
}

fn no_secrets() -> String {
    rule("id = 'no-secrets'\ntool = '*'\npaths = ['**/.env*']", "BLOCK")
}
