//! Uses the built-in file tools of a running `sentinel serve`: `SENTINEL_ADMIN_KEY=… remote URL`.

use sentinel_actors::{Arguments, CallStatus, Remote};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("usage: SENTINEL_ADMIN_KEY=… remote URL")?;
    let agent = Remote::new(&url)?;
    let approver = agent.clone().key(&std::env::var("SENTINEL_ADMIN_KEY")?)?;

    let held =
        agent.propose("fs.write_file", &Arguments::new(&json!({"path": "note.txt", "content": "Hello"}))?).await?;
    assert_eq!(held.status, CallStatus::Pending);
    for call in approver.pending(10).await? {
        println!("{} asks for {} {}", call.principal, call.tool, call.arguments.as_str());
    }
    approver.approve(held.id, Some("Looks fine")).await?;
    println!("{}", agent.wait(held.id).await?.result.unwrap_or_default());
    Ok(())
}
