//! Holds edits for two approvers of a group, who then grant a folder for an hour.

use std::time::Duration;

use sentinel_actors::{
    Arguments, CallStatus, Decision, GrantRequest, Policy, Principal, Proposal, Role, Rule, Ruling, Runtime, Server,
};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hour = Duration::from_hours(1);
    let rule =
        Rule::new(Decision::ApprovalRequired).tool("fs.write_file").approvers(["group:ops"]).quorum(2).max_grant(hour);
    let folder = tempfile::tempdir()?;
    let sentinel = Runtime::builder(folder.path().join("data"))
        .server(Server::files(folder.path().join("files")))
        .policy(Policy::new(Decision::Block).with(rule)?)
        .group("ops", ["day", "night"])
        .start()
        .await?;

    let write = async |path: &str| -> Result<_, Box<dyn std::error::Error>> {
        let arguments = Arguments::new(&json!({"path": path, "content": "Hello\n"}))?;
        Ok(sentinel.propose(Proposal::new(Principal::agent("writer"), "fs.write_file", arguments)).await?)
    };
    let (held, [day, night]) =
        (write("a.txt").await?, ["day", "night"].map(|name| Principal::new(name, Role::Approver)));
    for file in sentinel.diffs(&day, held.id()).await? {
        println!("{}: {}\n{}", file.path, file.note, file.diff);
    }
    let with_grant =
        |by: &Principal| Ruling::by(by.clone()).grant(GrantRequest::lasting(hour).paths(["/sandbox/*.txt"]));
    assert_eq!(sentinel.approve(held.id(), with_grant(&day)).await?.status(), CallStatus::Pending);
    assert_eq!(sentinel.approve(held.id(), with_grant(&night)).await?.status(), CallStatus::Executed);
    println!("{}", write("b.txt").await?.reason());

    for grant in sentinel.grants(&day).await? {
        sentinel.revoke_grant(&day, grant.id()).await?;
    }
    assert_eq!(write("c.txt").await?.status(), CallStatus::Pending);
    sentinel.shutdown().await;
    Ok(())
}
