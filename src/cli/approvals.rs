//! `sentinel approvals`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use sentinel_actors::CallStatus;
use sentinel_actors::json::{self, Object, Raw};

use super::call::{DECISION, report, status};
use super::output::text_at;
use super::show_call::{CALL, show};
use super::{Api, ids};
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the calls that wait for a person, by caller and session
    List,
    /// Show a call; while it waits, with its exact arguments and what it would change
    Show {
        /// Any unique part of its id
        id: String,
    },
    /// Approve calls, and print what came of each
    Approve {
        #[command(flatten)]
        review: Review,
        #[command(flatten)]
        grant: GrantOptions,
    },
    /// Deny calls
    Deny(Review),
}

#[derive(clap::Args)]
pub struct Review {
    /// Any unique part of each call's id
    #[arg(required = true)]
    id: Vec<String>,
    /// Goes into the record; the note of a denial also goes to the agent
    #[arg(long)]
    note: Option<String>,
}

#[derive(clap::Args, Default)]
pub struct GrantOptions {
    /// Also approve this caller's later calls of the same tool, for a time such as 1h
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// The paths that those calls may have; by default, only this call's own
    #[arg(long, value_name = "PATTERN", num_args = 1.., requires = "duration")]
    paths: Vec<String>,
    /// The hosts that they may have
    #[arg(long, value_name = "PATTERN", num_args = 1.., requires = "duration")]
    hosts: Vec<String>,
    /// The commands that they may have
    #[arg(long, value_name = "PATTERN", num_args = 1.., requires = "duration")]
    commands: Vec<String>,
}

pub async fn run(api: &Api, action: Action) -> Result<ExitCode> {
    match action {
        Action::List => list(api).await,
        Action::Show { id } => show(api, &ids::call(api, &id).await?).await,
        Action::Approve { review, grant } => {
            let wanted = [CallStatus::Executed, CallStatus::Approved, CallStatus::InputRequired, CallStatus::Pending];
            decide(api, "approveToolCall", review, &grant, &wanted).await
        }
        Action::Deny(review) => {
            decide(api, "denyToolCall", review, &GrantOptions::default(), &[CallStatus::Denied]).await
        }
    }
}

async fn list(api: &Api) -> Result<ExitCode> {
    let mut pending = all_pending(api).await?;
    let of = |call: &Raw, key| text_at(&Object::open_or_empty(Some(call)), key);
    let mut columns = vec![("ID", "id"), ("WHO", "principal"), ("TOOL", "toolName"), ("RISK", "decision.risk")];
    columns.extend(pending.iter().any(|call| !of(call, "session").is_empty()).then_some(("SESSION", "session")));
    columns.extend(pending.iter().any(|call| of(call, "approvals") != "[]").then_some(("APPROVED BY", "approvals")));
    columns.push(("ARGUMENTS", "argsRedacted"));
    if !api.wants_json {
        pending.sort_by_cached_key(|call| (of(call, "principal"), of(call, "session")));
    }
    api.print_table(
        &json::raw(&pending),
        &columns,
        &format!("Nothing is waiting for approval. The ledger is at {}", api.place),
    );
    Ok(ExitCode::SUCCESS)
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

async fn decide(
    api: &Api,
    mutation: &str,
    review: Review,
    grant: &GrantOptions,
    wanted: &[CallStatus],
) -> Result<ExitCode> {
    // Every id is found first, so that a mistake in one decides none.
    let mut calls = std::collections::BTreeSet::new();
    for part in &review.id {
        calls.insert(ids::call(api, part).await?);
    }
    let (mut declared, mut passed, mut variables) = ("", "", Object::new().with("note", &review.note));
    if let Some(duration) = grant.duration {
        (declared, passed) = (", $seconds: Int, $scope: JSON", ", grantSeconds: $seconds, grantScope: $scope");
        let scope = serde_json::json!({"paths": grant.paths, "hosts": grant.hosts, "commands": grant.commands});
        variables =
            variables.with("seconds", &duration.as_secs().min(i32::MAX.unsigned_abs().into())).with("scope", &scope);
    }
    let query = format!(
        "mutation($id: String!, $note: String{declared}) {{ {mutation}(toolCallId: $id, note: $note{passed}) {DECISION} }}"
    );
    let (mut code, mut given) = (ExitCode::SUCCESS, Vec::new());
    // Ids sort by time, so the calls run in the order in which they were made.
    for id in &calls {
        let decision = match covered(api, id, &given).await? {
            Some(outcome) => Ok(outcome),
            None => api.ask(&query, variables.clone().with("id", id)).await,
        };
        let decision = match decision {
            Err(error) if calls.len() > 1 => {
                eprintln!("sentinel: {id}: {}", terminal::visible(&format!("{error:#}")));
                code = ExitCode::FAILURE;
                continue;
            }
            other => other?,
        };
        if report(api, &decision, wanted) != ExitCode::SUCCESS {
            code = ExitCode::FAILURE;
        }
        let grant_id = text_at(&Object::open_or_empty(Some(&decision)), "grantId");
        match status(&decision) {
            _ if api.wants_json || given.contains(&grant_id) => {}
            None => eprintln!("`sentinel approvals list` shows the calls that wait."),
            Some(_) if !grant_id.is_empty() => describe_grant(api, &grant_id).await?,
            Some(CallStatus::Pending) => {}
            Some(_) if grant.duration.is_some() => {
                eprintln!("No grant was given, since not every approver asked for this one.")
            }
            Some(_) => {}
        }
        given.extend(Some(grant_id).filter(|id| !id.is_empty()));
    }
    Ok(code)
}

/// The outcome of a call that one of these grants has approved already.
async fn covered(api: &Api, id: &str, grants: &[String]) -> Result<Option<Raw>> {
    if grants.is_empty() {
        return Ok(None);
    }
    let ask =
        async |field: &str| api.ask(&format!("query($id: String!) {{ {field} }}"), Object::new().with("id", id)).await;
    let call = ask("toolCall(id: $id) { grantId }").await?;
    match grants.contains(&text_at(&Object::open_or_empty(Some(&call)), "grantId")) {
        true => ask(&format!("awaitToolCall(toolCallId: $id) {DECISION}")).await.map(Some),
        false => Ok(None),
    }
}

async fn describe_grant(api: &Api, id: &str) -> Result<()> {
    let grants = api.ask("{ grants { id principal toolName expiresAt scope { summary } } }", Object::new()).await?;
    for grant in json::read::<Vec<Object>>(&grants).into_iter().flatten().filter(|grant| text_at(grant, "id") == id) {
        let [who, tool, until, scope] =
            ["principal", "toolName", "expiresAt", "scope.summary"].map(|key| text_at(&grant, key));
        terminal::print(&terminal::visible(&format!("Grant {id}: until {until}, {who} may call {tool} with {scope}")));
    }
    Ok(())
}
