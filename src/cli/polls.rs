//! `sentinel polls`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sentinel_actors::json::Object;

use super::Api;
use super::output::{print_fields, print_json};

const POLL: &str =
    "id status principal server tool until interval timeout pollCount result unmet error createdAt endedAt";

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the poll tasks, newest first
    List,
    /// Show a task and its last results
    Show { id: String },
    /// Stop a task
    Cancel { id: String },
}

pub async fn run(api: &Api, action: Action) -> Result<ExitCode> {
    let (operation, id) = match action {
        Action::List => {
            let polls = api.ask(&format!("{{ polls(limit: 200) {{ {POLL} }} }}"), Object::new()).await?;
            let columns = [
                ("ID", "id"),
                ("STATUS", "status"),
                ("WHO", "principal"),
                ("SERVER", "server"),
                ("TOOL", "tool"),
                ("POLLS", "pollCount"),
                ("NOT MET", "unmet"),
            ];
            api.print_table(&polls, &columns, "No poll tasks. An agent starts one with mcp_sentinel_poll.");
            return Ok(ExitCode::SUCCESS);
        }
        Action::Show { id } => ("query($id: String!) { poll", id),
        Action::Cancel { id } => ("mutation($id: String!) { cancelPoll", id),
    };
    let poll = api
        .ask(&format!("{operation}(id: $id) {{ {POLL} log {{ number at result }} }} }}"), Object::new().with("id", &id))
        .await?;
    let fields =
        Object::open(&poll).with_context(|| format!("there is no poll task {id}; `sentinel polls` lists them"))?;
    if api.wants_json {
        print_json(&poll);
        return Ok(ExitCode::SUCCESS);
    }
    let labels = [
        ("Task", "id"),
        ("Status", "status"),
        ("Started by", "principal"),
        ("Server", "server"),
        ("Tool", "tool"),
        ("Until", "until"),
    ];
    let progress = [
        ("Polls", "pollCount"),
        ("Not met", "unmet"),
        ("Error", "error"),
        ("Result", "result"),
        ("Started", "createdAt"),
        ("Ended", "endedAt"),
    ];
    print_fields(&fields, &[labels, progress].concat());
    fields
        .get("log")
        .inspect(|log| api.print_table(log, &[("POLL", "number"), ("AT", "at"), ("RESULT", "result")], ""));
    Ok(ExitCode::SUCCESS)
}
