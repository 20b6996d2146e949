//! The requests that a caller sends, and the checks on their replies.

use std::fmt::Write;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wire::{self, Connection, Message};

pub const REVISION: &str = "2025-06-18";
/// A folder that exists, so that Sentinel has every step of a path in it to look up.
pub const FOLDER: &str = env!("CARGO_MANIFEST_DIR");

const PROPOSAL: &str = "mutation Propose($tool: String!, $args: JSON!) \
    { proposeToolCall(tool: $tool, args: $args) { toolCallId decision reason result finalStatus } }";

#[derive(Clone, Copy)]
pub enum Workload {
    Mcp {
        tool: &'static str,
    },
    /// A call to a server that has its endpoint at `/`.
    McpAtRoot {
        tool: &'static str,
    },
    /// A call that also names a file.
    McpWithPath {
        tool: &'static str,
    },
    GraphQl {
        tool: &'static str,
    },
    /// A sandbox script that prints the message.
    Script,
}

impl Workload {
    /// The sandbox refuses more than 16 scripts at once.
    pub fn max_callers(self) -> u16 {
        if matches!(self, Self::Script) { 4 } else { u16::MAX }
    }

    /// Performs the protocol's handshake, if it has one, and returns the HTTP head for all later requests.
    pub async fn open(self, connection: &mut Connection, address: SocketAddr, headers: &str) -> Result<String> {
        match self {
            Self::Mcp { .. } | Self::McpWithPath { .. } | Self::Script => {
                initialize(connection, mcp_head(address) + headers).await
            }
            Self::McpAtRoot { .. } => initialize(connection, mcp_head(address).replacen("/mcp", "/", 1)).await,
            Self::GraphQl { .. } => Ok(post_head("/graphql", address) + headers),
        }
    }

    /// `message` must need no escaping in JSON.
    pub fn write_call(self, body: &mut String, id: u64, message: &str) -> std::fmt::Result {
        match self {
            Self::Mcp { tool } | Self::McpAtRoot { tool } => {
                write!(body, r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","#)?;
                write!(body, r#""params":{{"name":"{tool}","arguments":{{"message":"{message}"}}}}}}"#)
            }
            Self::McpWithPath { tool } => {
                write!(body, r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","#)?;
                write!(body, r#""arguments":{{"message":"{message}","path":"{FOLDER}/src/config/file.rs"}}}}}}"#)
            }
            Self::Script => {
                write!(body, r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","#)?;
                write!(body, r#""params":{{"name":"sandbox_run","arguments":{{"script":"print(end='{message}')"}}}}}}"#)
            }
            Self::GraphQl { tool } => {
                write!(body, r#"{{"query":"{PROPOSAL}","#)?;
                write!(body, r#""variables":{{"tool":"{tool}","args":{{"message":"{message}"}}}}}}"#)
            }
        }
    }

    pub fn check(self, reply: &Message, id: u64, message: &str) -> Result<()> {
        let is_echo = match self {
            Self::Mcp { .. } | Self::McpAtRoot { .. } | Self::McpWithPath { .. } => {
                serde_json::from_str::<McpReply>(last_event(reply.body)).is_ok_and(|reply| {
                    reply.id == id && !reply.result.is_error && reply.result.content[0].text == message
                })
            }
            Self::Script => serde_json::from_str::<Value>(last_event(reply.body)).is_ok_and(|reply| {
                let text = reply["result"]["content"][0]["text"].as_str().unwrap_or_default();
                reply["id"] == id && serde_json::from_str::<Value>(text).is_ok_and(|run| run["stdout"] == message)
            }),
            Self::GraphQl { .. } => serde_json::from_str::<GraphQlReply>(reply.body)
                .is_ok_and(|reply| reply.data.call.final_status == "EXECUTED" && reply.data.call.result == message),
        };
        ensure!(is_success(reply) && is_echo, "call {id} got the wrong reply:\n{}{}", reply.head, reply.body);
        Ok(())
    }
}

pub fn post_head(path: &str, address: SocketAddr) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: {address}\r\ncontent-type: application/json\r\n")
}

pub fn mcp_head(address: SocketAddr) -> String {
    post_head("/mcp", address) + "accept: application/json, text/event-stream\r\n"
}

/// Starts a session, and returns `head` with the session's headers added.
pub async fn initialize(connection: &mut Connection, mut head: String) -> Result<String> {
    let client = json!({"name": "load", "version": "1"});
    let params = json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client});
    let request = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
    connection.send(&head, &request.to_string()).await?;
    let reply = connection.receive().await?;
    let result: Value = serde_json::from_str(last_event(reply.body)).unwrap_or_default();
    let agreed = result["result"]["protocolVersion"].as_str().filter(|_| is_success(&reply));
    let agreed = agreed.with_context(|| format!("initialize got:\n{}{}", reply.head, reply.body))?;
    write!(head, "mcp-protocol-version: {agreed}\r\n")?;
    if let Some(session) = wire::header(reply.head, "mcp-session-id") {
        write!(head, "mcp-session-id: {session}\r\n")?;
    }
    connection.send(&head, r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await?;
    let reply = connection.receive().await?;
    ensure!(is_success(&reply), "notifications/initialized got:\n{}{}", reply.head, reply.body);
    Ok(head)
}

fn is_success(reply: &Message) -> bool {
    reply.head.starts_with("HTTP/1.1 2")
}

/// A server may answer with JSON, or with an event stream that ends in the answer.
pub fn last_event(body: &str) -> &str {
    body.lines().rev().find_map(|line| line.strip_prefix("data:")).unwrap_or(body)
}

#[derive(Deserialize)]
struct McpReply<'a> {
    id: u64,
    #[serde(borrow)]
    result: ToolResult<'a>,
}

#[derive(Deserialize)]
struct ToolResult<'a> {
    #[serde(borrow)]
    content: [Text<'a>; 1],
    #[serde(default, rename = "isError")]
    is_error: bool,
}

#[derive(Deserialize)]
struct Text<'a> {
    text: &'a str,
}

#[derive(Deserialize)]
struct GraphQlReply<'a> {
    #[serde(borrow)]
    data: Proposed<'a>,
}

#[derive(Deserialize)]
struct Proposed<'a> {
    #[serde(borrow, rename = "proposeToolCall")]
    call: ToolDecision<'a>,
}

#[derive(Deserialize)]
struct ToolDecision<'a> {
    result: &'a str,
    #[serde(rename = "finalStatus")]
    final_status: &'a str,
}
