//! Defines a tool from a closure, adds policy rules, and approves or denies the calls that the rules hold.

use sentinel_actors::{
    Arguments, CallStatus, Decision, Policy, Principal, Proposal, Role, Rule, Ruling, Runtime, Server, Tool,
};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let transfer = Tool::new("transfer", "Moves money", |arguments| async move {
        Ok(format!("Moved {}", arguments.parse::<Value>()?["amount"]).into())
    });
    let policy = Policy::new(Decision::Block)
        .with(Rule::new(Decision::Allow).tool("bank.transfer").when("args.amount <= 100"))?
        .with(Rule::new(Decision::ApprovalRequired).prefix("bank.").reason("A large transfer"))?;
    let data = tempfile::tempdir()?;
    let sentinel =
        Runtime::builder(data.path()).server(Server::from_tools("bank", [transfer])).policy(policy).start().await?;

    let propose = async |amount: u32| -> Result<_, Box<dyn std::error::Error>> {
        let arguments = Arguments::new(&json!({"amount": amount}))?;
        Ok(sentinel.propose(Proposal::new(Principal::agent("clerk"), "bank.transfer", arguments)).await?)
    };
    assert_eq!(propose(20).await?.text().as_deref(), Some("Moved 20"));

    let (large, huge) = (propose(500).await?, propose(90_000).await?);
    let ops = Principal::new("ops", Role::Approver);
    for call in sentinel.pending(&ops, 10).await? {
        println!("waiting: {} {}", call.name(), call.arguments());
    }
    assert_eq!(sentinel.approve(large.id(), Ruling::by(ops.clone())).await?.text().as_deref(), Some("Moved 500"));
    assert_eq!(sentinel.deny(huge.id(), Ruling::by(ops).note("Too much")).await?.status(), CallStatus::Denied);
    sentinel.shutdown().await;
    Ok(())
}
