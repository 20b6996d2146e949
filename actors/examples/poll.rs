//! Polls a tool until its result meets a condition.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use sentinel_actors::{Decision, Policy, PollRequest, PollStatus, Principal, Runtime, Server, Tool};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let looks = AtomicU32::new(0);
    let status = Tool::new("status", "How the build is going", move |_| {
        let state = if looks.fetch_add(1, Ordering::Relaxed) == 0 { "running" } else { "done" };
        async move { Ok(json!({"state": state})) }
    });
    let data = tempfile::tempdir()?;
    let sentinel = Runtime::builder(data.path())
        .server(Server::from_tools("build", [status]))
        .policy(Policy::new(Decision::Allow))
        .start()
        .await?;

    let (agent, until) = (Principal::agent("builder"), json!({"path": "state", "is": "eq", "value": "done"}));
    let poll = sentinel
        .start_poll(PollRequest::new(agent.clone(), "build", "status", &until).interval(Duration::from_secs(1)))
        .await?;
    let ended = sentinel.wait_for_poll(&agent, poll.id()).await?;
    println!("{} after {} calls: {:?}", ended.status(), ended.count(), ended.result());
    assert_eq!((ended.status(), ended.count()), (PollStatus::Completed, 2));
    sentinel.shutdown().await;
    Ok(())
}
