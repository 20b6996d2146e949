//! Approvals for a team: grants, named approvers, keys, and what approvers see.

mod approvers;
mod grants;
mod history;
mod keys;
mod review;

use serde_json::{Value, json};

use crate::support::{Home, Sentinel, data, id_of};

const DECISION: &str = "{ toolCallId finalStatus reason result grantId }";

/// Each key's secret is its name twice.
fn secret(name: &str) -> String {
    format!("{name}-{name}")
}

fn key(name: &str, role: &str, more: &str) -> String {
    format!("[keys.{name}]\nrole = '{role}'\nsecret = '{}'\n{more}\n", secret(name))
}

fn tools(description: &str) -> [Value; 3] {
    let tool = |name: &str, properties: Value| json!({"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties}});
    let text = json!({"type": "string"});
    [
        tool("write", json!({"path": text, "content": text})),
        tool("delete", json!({"path": text})),
        tool("send", json!({"text": text})),
    ]
}

/// A server `s`, two agents, three approvers, a viewer, and a rule that holds every call and has `terms`.
fn config(home: &Home, terms: &str) -> String {
    let server = format!("[servers.s]\ncommand = '/bin/sh'\nargs = {}\n", home.listing("s", &tools("A tool")));
    let dba = "groups = ['dba']";
    let keys = [
        ("bot", "agent", ""),
        ("bot2", "agent", ""),
        ("kim", "approver", dba),
        ("lee", "approver", dba),
        ("ann", "approver", ""),
        ("eye", "viewer", ""),
    ];
    let rules = "[[policy.rules]]\ntool = '*'\npaths = ['**/.env']\ndecision = 'BLOCK'\n\
                 [[policy.rules]]\nid = 'held'\ntool = 's.*'\ndecision = 'APPROVAL_REQUIRED'\n";
    format!("{server}{}{rules}{terms}\n", keys.map(|(name, role, more)| key(name, role, more)).concat())
}

fn home_with(terms: &str) -> Home {
    let home = Home::new();
    let config = config(&home, terms);
    home.config(config)
}

trait Team {
    fn ask(&self, who: &str, query: &str) -> Value;

    fn call(&self, who: &str, tool: &str, args: Value) -> Value {
        let call = format!("proposeToolCall(tool: \"s.{tool}\", args: {})", json!(args.to_string()));
        data(self.ask(who, &format!("mutation {{ {call} {DECISION} }}")))
    }

    fn write(&self, path: &str) -> Value {
        self.call("bot", "write", json!({"path": path, "content": "new"}))
    }

    #[track_caller]
    fn held(&self, path: &str) -> String {
        let decision = self.write(path);
        assert_eq!(decision["finalStatus"], "PENDING", "{path}: {decision}");
        id_of(&decision)
    }

    /// Returns the whole reply. `more` holds further arguments.
    fn decide(&self, who: &str, verb: &str, id: &str, more: &str) -> Value {
        self.ask(who, &format!("mutation {{ {verb}ToolCall(toolCallId: \"{id}\", {more}) {DECISION} }}"))
    }

    fn show(&self, who: &str, id: &str, fields: &str) -> Value {
        data(self.ask(who, &format!("{{ toolCall(id: \"{id}\") {{ {fields} }} }}")))
    }

    fn grants(&self) -> Value {
        data(self.ask("eye", "{ grants { id principal toolName rule grantedBy scope { paths summary } } }"))
    }
}

impl Team for Sentinel {
    fn ask(&self, who: &str, query: &str) -> Value {
        self.with_key(&if who == "admin" { self.admin_key.clone() } else { secret(who) }, query, json!({}))
    }
}
