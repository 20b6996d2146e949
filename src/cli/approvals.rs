//! `sentinel approvals`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sentinel_actors::CallStatus;
use sentinel_actors::json::{self, Object, Raw};

use super::Api;
use super::call::{DECISION, report, status};
use super::output::{print_fields, print_json, text_at};
use crate::terminal;

const CALL: &str = "id toolName door principal status detail argsRedacted result createdAt expiresAt approvedBy reviewer approvalNote \
                    decision { decision reason risk policyCitations controlRefs incidentRefs }";

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the calls that wait for a person
    List,
    /// Show a call, with its exact arguments while it waits
    Show { id: String },
    /// Approve a call, and print what came of it
    Approve(Review),
    /// Deny a call
    Deny(Review),
}

#[derive(clap::Args)]
pub struct Review {
    id: String,
    /// Goes into the record; the note of a denial also goes to the agent
    #[arg(long)]
    note: Option<String>,
}

pub async fn run(api: &Api, action: Action) -> Result<ExitCode> {
    match action {
        Action::List => {
            let pending = json::raw(&all_pending(api).await?);
            let columns = [
                ("ID", "id"),
                ("WHO", "principal"),
                ("TOOL", "toolName"),
                ("RISK", "decision.risk"),
                ("ARGUMENTS", "argsRedacted"),
            ];
            api.print_table(
                &pending,
                &columns,
                &format!("Nothing is waiting for approval. The ledger is at {}", api.place),
            );
            Ok(ExitCode::SUCCESS)
        }
        Action::Show { id } => show(api, &id).await,
        Action::Approve(review) => {
            decide(
                api,
                "approveToolCall",
                review,
                &[CallStatus::Executed, CallStatus::Approved, CallStatus::InputRequired],
            )
            .await
        }
        Action::Deny(review) => decide(api, "denyToolCall", review, &[CallStatus::Denied]).await,
    }
}

async fn all_pending(api: &Api) -> Result<Vec<Raw>> {
    let page = format!(r#"toolCalls(status: "PENDING", after: $after, limit: 500) {{ next calls {{ {CALL} }} }}"#);
    let (query, mut all, mut after) = (format!("query($after: String) {{ {page} }}"), Vec::new(), None::<String>);
    loop {
        let page = api.ask(&query, Object::new().with("after", &after)).await?;
        let page = Object::open_or_empty(Some(&page));
        all.extend(page.read::<Vec<Raw>>("calls").unwrap_or_default());
        after = page.read("next");
        if after.is_none() {
            return Ok(all);
        }
    }
}

async fn show(api: &Api, id: &str) -> Result<ExitCode> {
    let call = api
        .ask(&format!("query($id: String!) {{ toolCall(id: $id) {{ args {CALL} }} }}"), Object::new().with("id", id))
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
    print_fields(
        &fields,
        &[
            ("Call", "id"),
            ("Status", "status"),
            ("Detail", "detail"),
            ("Tool", "toolName"),
            ("Arguments", if is_script { "" } else { arguments }),
            ("Asked by", "principal"),
            ("Asked at", "createdAt"),
            ("Expires", if is_waiting { "expiresAt" } else { "" }),
            ("Reason", "decision.reason"),
            ("Rule", "decision.policyCitations"),
            ("Risk", "decision.risk"),
            ("Decided by", "reviewer"),
            ("Note", "approvalNote"),
            ("Result", "result"),
        ],
    );
    if is_script {
        print_session(&fields.child(arguments));
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints a sandbox session. Every line that the agent wrote is indented, so that it cannot imitate a heading.
fn print_session(session: &Object) {
    let quote = |text: &str| text.split_terminator('\n').for_each(|line| terminal::print(&format!("    {line}")));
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

async fn decide(api: &Api, mutation: &str, Review { id, note }: Review, wanted: &[CallStatus]) -> Result<ExitCode> {
    let query =
        format!("mutation($id: String!, $note: String) {{ {mutation}(toolCallId: $id, note: $note) {DECISION} }}");
    let decision = api.ask(&query, Object::new().with("id", &id).with("note", &note)).await?;
    let code = report(api, &decision, wanted);
    if status(&decision).is_none() && !api.wants_json {
        eprintln!("`sentinel approvals list` shows the calls that wait, with the whole id of each.");
    }
    Ok(code)
}
