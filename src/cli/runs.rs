//! `sentinel runs`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use sentinel_actors::json::Object;

use super::Api;
use super::output::{print_fields, print_json};
use super::run::{RUN, STEP, step_lines};
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the agent runs, newest first
    List,
    /// Show a run and its steps
    Show { id: String },
    /// Stop a run, and withdraw its held calls
    Cancel { id: String },
}

pub async fn run(api: &Api, action: Action) -> Result<ExitCode> {
    let (operation, id) = match action {
        Action::List => {
            let runs = api
                .ask(
                    "{ agentRuns(limit: 200) { id status principal orchestrator stepCount task createdAt } }",
                    Object::new(),
                )
                .await?;
            let columns = [
                ("ID", "id"),
                ("STATUS", "status"),
                ("WHO", "principal"),
                ("STYLE", "orchestrator"),
                ("STEPS", "stepCount"),
                ("TASK", "task"),
            ];
            api.print_table(&runs, &columns, "No agent runs. `sentinel run TASK` starts one.");
            return Ok(ExitCode::SUCCESS);
        }
        Action::Show { id } => ("query($id: String!) { run", id),
        Action::Cancel { id } => ("mutation($id: String!) { cancelRun", id),
    };
    let query = format!("{operation}(id: $id) {{ {RUN} principal task createdAt endedAt steps {{ {STEP} }} }} }}");
    let run = api.ask(&query, Object::new().with("id", &id)).await?;
    let fields = Object::open(&run).with_context(|| format!("there is no run {id}; `sentinel runs` lists them"))?;
    if api.wants_json {
        print_json(&run);
        return Ok(ExitCode::SUCCESS);
    }
    let labels = [
        ("Run", "id"),
        ("Status", "status"),
        ("Started by", "principal"),
        ("Style", "orchestrator"),
        ("Task", "task"),
        ("Waits for", "heldCallIds"),
        ("Answer", "answer"),
        ("Warning", "warning"),
        ("Error", "error"),
        ("Started", "createdAt"),
        ("Ended", "endedAt"),
    ];
    print_fields(&fields, &labels);
    fields.read::<Vec<Object>>("steps").iter().flatten().flat_map(step_lines).for_each(|line| terminal::print(&line));
    Ok(ExitCode::SUCCESS)
}
