//! Defines a custom orchestrator. Its run waits for approval and resumes after the runtime restarts.

use sentinel_actors::{
    Arguments, CallStatus, Move, Orchestrator, Principal, Role, Ruling, RunRequest, RunStatus, RunStep, Runtime, Server,
};
use serde_json::json;

/// Writes the task to a file, and reads it back.
struct Scribe;

impl Orchestrator for Scribe {
    fn next(&self, task: &str, steps: &[RunStep]) -> Move {
        let call = |tool, arguments| {
            Arguments::new(&arguments)
                .map_or_else(|error| Move::fail(error.to_string()), |arguments| Move::call("scribe", tool, arguments))
        };
        match steps.last() {
            None => call("fs.write_file", json!({"path": "note.txt", "content": task})),
            Some(step) if step.status() != Some(CallStatus::Executed) => Move::fail(step.text()),
            Some(step) if step.tool() == Some("fs.write_file") => call("fs.read_file", json!({"path": "note.txt"})),
            Some(step) => Move::finish(step.text()),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (folder, agent) = (tempfile::tempdir()?, Principal::agent("writer"));
    let start = || {
        Runtime::builder(folder.path().join("data"))
            .server(Server::files(folder.path().join("workspace")))
            .orchestrator("scribe", Scribe)
            .start()
    };

    let sentinel = start().await?;
    let run = sentinel.start_run(RunRequest::new(agent.clone(), "Buy milk").orchestrator("scribe")).await?;
    let run = sentinel.wait_for_run_to_pause(&agent, run.id()).await?;
    assert_eq!(run.status(), RunStatus::Suspended);
    sentinel.shutdown().await;

    let sentinel = start().await?;
    sentinel.approve(run.held_calls()[0], Ruling::by(Principal::new("ops", Role::Approver))).await?;
    let run = sentinel.wait_for_run(&agent, run.id()).await?;
    println!("{}: {:?}", run.status(), run.answer());
    assert_eq!(run.answer(), Some("Buy milk"));
    sentinel.shutdown().await;
    Ok(())
}
