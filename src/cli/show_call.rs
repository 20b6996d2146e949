//! `sentinel approvals show`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sentinel_actors::json::Object;

use super::Api;
use super::output::{print_fields, print_json, text_at};
use crate::terminal;

pub const CALL: &str = "id toolName door principal client session status detail argsRedacted result createdAt expiresAt approvedBy \
                        reviewer approvals grantId approvalNote \
                        decision { decision reason risk target approvers quorum policyCitations controlRefs incidentRefs }";
const CONTEXT: &str = "context { labels vouched prompted sources { label toolName toolCallId at } }";
const EXACT: &str = "args preview { diffs { path diff note } targets { kind argument text decides } maxGrantSeconds grantScope { summary } }";

pub async fn show(api: &Api, id: &str) -> Result<ExitCode> {
    let role = text_at(&Object::open_or_empty(Some(&api.ask("{ viewer { role } }", Object::new()).await?)), "role");
    let exact = if ["approver", "admin"].contains(&&*role) { EXACT } else { "" };
    let call = api
        .ask(
            &format!("query($id: String!) {{ toolCall(id: $id) {{ {exact} {CALL} {CONTEXT} }} }}"),
            Object::new().with("id", id),
        )
        .await?;
    let fields = Object::open(&call)
        .with_context(|| format!("there is no call {id}; `sentinel approvals list` shows those that wait"))?;
    if api.wants_json {
        print_json(&call);
        return Ok(ExitCode::SUCCESS);
    }
    let is_waiting = fields.get("args").is_some_and(|exact| exact.get() != "null");
    let is_script = fields.string("door").as_deref() == Some("sandbox");
    let arguments = if is_waiting { "args" } else { "argsRedacted" };
    let has_quorum = text_at(&fields, "decision.quorum") != "1";
    print_fields(
        &fields,
        &[
            ("Call", "id"),
            ("Status", "status"),
            ("Detail", "detail"),
            ("Tool", "toolName"),
            ("Arguments", if is_script { "" } else { arguments }),
            ("Asked by", "principal"),
            ("Client", "client"),
            ("Session", "session"),
            ("Asked at", "createdAt"),
            ("Expires", if is_waiting { "expiresAt" } else { "" }),
            ("Reason", "decision.reason"),
            ("Rule", "decision.policyCitations"),
            ("Risk", "decision.risk"),
            ("Approvers", "decision.approvers"),
            ("Quorum", if has_quorum { "decision.quorum" } else { "" }),
            ("Approvals", if has_quorum { "approvals" } else { "" }),
            ("Decided by", "approvedBy"),
            ("Grant", "grantId"),
            ("A grant would cover", "preview.grantScope.summary"),
            ("Note", "approvalNote"),
            ("Result", "result"),
        ],
    );
    super::context::print_values(&fields.child("context"));
    print_preview(&fields.child("preview"));
    if is_script {
        print_session(&fields.child(arguments));
    }
    Ok(ExitCode::SUCCESS)
}

/// Every line that the agent wrote is indented, so that it cannot imitate a heading.
fn quote(text: &str) {
    text.split_terminator('\n').for_each(|line| terminal::print(&format!("    {line}")));
}

fn print_preview(preview: &Object) {
    for target in preview.read::<Vec<Object>>("targets").unwrap_or_default() {
        let [kind, argument, text] = ["kind", "argument", "text"].map(|key| text_at(&target, key));
        let start = if target.is_true("decides") { "The rule matched this" } else { "It has this" };
        if target.is_true("decides") || ["command", "sql"].contains(&&*kind) {
            terminal::print(&format!("\n{start} {kind}, in the argument {}:", terminal::visible(&argument)));
            quote(&text);
        }
    }
    for file in preview.read::<Vec<Object>>("diffs").unwrap_or_default() {
        terminal::print(&format!(
            "\nChanges to {}. {}",
            terminal::visible(&text_at(&file, "path")),
            text_at(&file, "note")
        ));
        quote(&text_at(&file, "diff"));
    }
}

fn print_session(session: &Object) {
    if session.read::<Vec<Object>>("operations").is_none() {
        return terminal::print("\nThe script's changes are not shown: they were too large for the record.");
    }
    terminal::print(&format!("\nScript {}:", terminal::visible(&text_at(session, "name"))));
    quote(&text_at(session, "script"));
    for (number, operation) in (1..).zip(session.read::<Vec<Object>>("operations").unwrap_or_default()) {
        let [kind, path, to, folder, input] =
            ["kind", "path", "to", "folder", "input"].map(|key| text_at(&operation, key));
        let heading = match &*kind {
            "command" => format!("run in {folder}"),
            "rename" => format!("rename {path} to {to}"),
            "chmod" => format!("chmod {:o} {path}", operation.read::<u32>("mode").unwrap_or_default()),
            _ => format!("{kind} {path}"),
        };
        terminal::print(&format!("\n{number}. {}", terminal::visible(&heading)));
        ["line", "diff"].into_iter().for_each(|key| quote(&text_at(&operation, key)));
        if !input.is_empty() {
            terminal::print("   with the input:");
            quote(&input);
        }
    }
}
