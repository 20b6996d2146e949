//! The abuses. Each function makes one attempt, and accepts any refusal.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::client::{Outcome, Request, read_reply, read_start};
use super::payloads::Payloads;
use crate::agent::{Agent, call_start, next_id};
use crate::workload::{REVISION, mcp_head, post_head};

/// This abuse is a server in the config, so it makes no attempts.
pub const NOISY_SERVER: &str = "noisy-server";
pub const ALIASED_ARGUMENTS: &str = "aliased-arguments";
pub const ALIASED_DECISIONS: &str = "aliased-decisions";

const DRIP_INTERVAL: Duration = Duration::from_secs(12);
const UNREAD_TIME: Duration = Duration::from_secs(10);

type Attempt = io::Result<Outcome>;

pub struct Abuse {
    pub name: &'static str,
    /// How many callers make attempts at once.
    pub callers: u32,
    /// The most attempts that each caller makes.
    pub attempts: usize,
    pub pause: Duration,
    pub attempt: fn(&Greedy) -> BoxFuture<'_, Attempt>,
}

const fn abuse(
    name: &'static str,
    callers: u32,
    attempts: usize,
    pause_ms: u64,
    attempt: fn(&Greedy) -> BoxFuture<'_, Attempt>,
) -> Abuse {
    Abuse { name, callers, attempts, pause: Duration::from_millis(pause_ms), attempt }
}

pub const ALL: &[Abuse] = &[
    abuse("secret-arguments", 1, 300, 250, |it| Box::pin(secret_arguments(it))),
    abuse("secret-result", 1, 300, 250, |it| Box::pin(secret_result(it))),
    abuse(ALIASED_ARGUMENTS, 1, 300, 250, |it| Box::pin(aliased_arguments(it))),
    abuse("client-info", 1, 100, 250, |it| Box::pin(client_info(it))),
    abuse("blocked-calls", 2, 1000, 10, |it| Box::pin(blocked_call(it))),
    abuse("throttled-calls", 2, 1000, 10, |it| Box::pin(throttled_call(it))),
    abuse(NOISY_SERVER, 0, 0, 0, |_| Box::pin(std::future::pending())),
    abuse("idle-connections", 1100, 100, 2000, |it| Box::pin(idle_connection(it))),
    abuse("dripped-bodies", 100, 100, 2000, |it| Box::pin(dripped_body(it))),
    abuse("keyless-websockets", 1024, 100, 2000, |it| Box::pin(keyless_websocket(it))),
    abuse("many-held", 4, 600, 10, |it| Box::pin(small_held_call(it))),
    abuse("many-rules", 1, 300, 250, |it| Box::pin(many_rules(it))),
    abuse("many-rows", 1, 300, 250, |it| Box::pin(many_rows(it))),
    abuse("input-responses", 1, 300, 250, |it| Box::pin(input_responses(it))),
    abuse("deep-held", 1, 20, 1000, |it| Box::pin(deep_held_call(it))),
    abuse("unread-logs", 1, 10, 1000, |it| Box::pin(unread_logs(it))),
    abuse("half-sent-bodies", 60, 100, 2000, |it| Box::pin(half_sent_body(it))),
    abuse("unread-replies", 40, 100, 2000, |it| Box::pin(unread_reply(it))),
    abuse("large-held", 1, 20, 1000, |it| Box::pin(large_held_call(it))),
    abuse(ALIASED_DECISIONS, 1, 300, 250, |it| Box::pin(aliased_decisions(it))),
    abuse("tool-lists", 1, 300, 250, |it| Box::pin(tool_list(it))),
];

/// What the abuses share. Each agent has one kind of abuse, so that an agent that has used up one of its bounds does
/// not have all the other abuses refused before they cost anything.
pub struct Greedy {
    pub address: SocketAddr,
    /// Leaves requests unfinished and replies unread.
    pub staller: Agent,
    /// Fills the ledger and the sessions.
    pub flooder: Agent,
    /// Asks for long computations.
    pub burner: Agent,
    pub payloads: Payloads,
}

/// Builds a call whose argument `data` is `rest`. Its message is new, so that it does not join an earlier held call.
fn call<'a>(agent: &Agent, tool: &str, rest: &'a str) -> Request<'a> {
    let id = next_id();
    let start = format!(r#"{}{{"message":"{id}","data":"#, call_start(id, tool));
    Request { address: agent.address, head: agent.head.clone(), start, rest }
}

fn query<'a>(agent: &Agent, rest: &'a str) -> Request<'a> {
    let head = post_head("/graphql", agent.address) + &agent.authorization;
    Request { address: agent.address, head, start: String::new(), rest }
}

async fn secret_arguments(greedy: &Greedy) -> Attempt {
    call(&greedy.burner, "bench__echo", &greedy.payloads.secret_and_rows).exchange().await
}

async fn secret_result(greedy: &Greedy) -> Attempt {
    call(&greedy.burner, "bench__echo", r#"0,"stored":"page"}}}"#).exchange().await
}

async fn aliased_arguments(greedy: &Greedy) -> Attempt {
    query(&greedy.burner, &greedy.payloads.aliased_arguments).exchange().await
}

async fn aliased_decisions(greedy: &Greedy) -> Attempt {
    query(&greedy.burner, &greedy.payloads.aliased_decisions).exchange().await
}

async fn client_info(greedy: &Greedy) -> Attempt {
    let params = format!(r#"{{"protocolVersion":"{REVISION}","capabilities":{{}},"clientInfo":"#);
    let start = format!(r#"{{"jsonrpc":"2.0","id":0,"method":"initialize","params":{params}"#);
    let head = mcp_head(greedy.address) + &greedy.flooder.authorization;
    Request { address: greedy.address, head, start, rest: &greedy.payloads.client_info }.exchange().await
}

async fn blocked_call(greedy: &Greedy) -> Attempt {
    call(&greedy.flooder, "blocked__echo", &greedy.payloads.record).exchange().await
}

async fn throttled_call(greedy: &Greedy) -> Attempt {
    call(&greedy.flooder, "limited__echo", &greedy.payloads.record).exchange().await
}

async fn idle_connection(greedy: &Greedy) -> Attempt {
    Ok(read_reply(TcpStream::connect(greedy.address).await?).await)
}

async fn dripped_body(greedy: &Greedy) -> Attempt {
    let request = call(&greedy.staller, "bench__echo", &greedy.payloads.record);
    let mut stream = request.begin().await?;
    for byte in request.rest.bytes() {
        tokio::select! {
            outcome = read_start(&mut stream) => return outcome,
            () = sleep(DRIP_INTERVAL) => stream.write_u8(byte).await?,
        }
    }
    Ok(read_reply(stream).await)
}

async fn keyless_websocket(greedy: &Greedy) -> Attempt {
    let mut stream = TcpStream::connect(greedy.address).await?;
    let upgrade = format!(
        "GET /graphql HTTP/1.1\r\nhost: {}\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
         sec-websocket-version: 13\r\nsec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
         sec-websocket-protocol: graphql-transport-ws\r\n\r\n",
        greedy.address
    );
    stream.write_all(upgrade.as_bytes()).await?;
    let outcome = read_start(&mut stream).await?;
    if matches!(outcome, Outcome::Served) {
        // A socket that says nothing is sent nothing until it is closed.
        let _ = stream.read_u8().await;
    }
    Ok(outcome)
}

async fn small_held_call(greedy: &Greedy) -> Attempt {
    call(&greedy.flooder, "held__echo", "0}}}").exchange().await
}

async fn large_held_call(greedy: &Greedy) -> Attempt {
    call(&greedy.flooder, "held__echo", &greedy.payloads.long_text).exchange().await
}

async fn deep_held_call(greedy: &Greedy) -> Attempt {
    call(&greedy.burner, "held__echo", &greedy.payloads.deep_array).exchange().await
}

async fn many_rules(greedy: &Greedy) -> Attempt {
    call(&greedy.burner, "many__echo", &greedy.payloads.some_rows).exchange().await
}

async fn many_rows(greedy: &Greedy) -> Attempt {
    call(&greedy.burner, "checked__echo", &greedy.payloads.many_rows).exchange().await
}

async fn input_responses(greedy: &Greedy) -> Attempt {
    call(&greedy.burner, "bench__echo", &greedy.payloads.input_responses).exchange().await
}

async fn tool_list(greedy: &Greedy) -> Attempt {
    let start = format!(r#"{{"jsonrpc":"2.0","id":{},"method":"tools/list"}}"#, next_id());
    Request { address: greedy.address, head: greedy.burner.head.clone(), start, rest: "" }.exchange().await
}

async fn half_sent_body(greedy: &Greedy) -> Attempt {
    let request = call(&greedy.staller, "bench__echo", &greedy.payloads.long_text);
    request.send_only(request.rest.len() / 2).await
}

async fn unread_logs(greedy: &Greedy) -> Attempt {
    stop_reading(call(&greedy.staller, "chatty__echo", r#"0,"logs":1200}}}"#)).await
}

async fn unread_reply(greedy: &Greedy) -> Attempt {
    stop_reading(call(&greedy.staller, "bench__echo", r#"0,"stored":"long"}}}"#)).await
}

async fn stop_reading(request: Request<'_>) -> Attempt {
    let mut stream = request.begin().await?;
    stream.write_all(request.rest.as_bytes()).await?;
    let outcome = read_start(&mut stream).await?;
    if matches!(outcome, Outcome::Served) {
        sleep(UNREAD_TIME).await;
    }
    Ok(outcome)
}
