//! Calls one tool of a supervised MCP server: `mcp_server TOOL ARGUMENTS COMMAND [ARG…]`.

use sentinel_actors::{Decision, Policy, Principal, Proposal, Rule, Runtime, Server};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [tool, arguments, command, args @ ..] = &words[..] else {
        return Err("usage: mcp_server TOOL ARGUMENTS COMMAND [ARG…]".into());
    };
    let (data, policy) =
        (tempfile::tempdir()?, Policy::new(Decision::Block).with(Rule::new(Decision::Allow).prefix("child."))?);
    let sentinel =
        Runtime::builder(data.path()).server(Server::stdio("child", command, args)).policy(policy).start().await?;
    println!("It offers {} tools.", sentinel.sync("child").await?);

    let outcome = sentinel
        .propose(Proposal::new(Principal::agent("example"), format!("child.{tool}"), arguments.parse()?))
        .await?;
    println!("{}: {}", outcome.status(), outcome.text().unwrap_or_else(|| outcome.reason()));
    sentinel.shutdown().await;
    Ok(())
}
