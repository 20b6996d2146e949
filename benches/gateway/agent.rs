//! An MCP session with a key, which any number of connections can share.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::net::TcpStream;

use crate::sentinel;
use crate::wire::Connection;
use crate::workload::{self, Workload};

#[derive(Clone)]
pub struct Agent {
    pub address: SocketAddr,
    /// The header that carries the key.
    pub authorization: String,
    /// The HTTP head of a request in the session.
    pub head: String,
}

/// Returns a new request id, since the requests in flight in one session must not share one.
pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Returns a `tools/call` request up to its arguments, which two closing braces must follow.
pub fn call_start(id: u64, tool: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":"#)
}

impl Agent {
    pub async fn start(address: SocketAddr, name: &str) -> Result<Self> {
        let authorization = format!("authorization: Bearer {}\r\n", sentinel::key(name));
        let mut connection = Connection::new(TcpStream::connect(address).await?)?;
        let head = workload::initialize(&mut connection, workload::mcp_head(address) + &authorization).await?;
        Ok(Self { address, authorization, head })
    }

    pub async fn connect(&self) -> Result<Connection> {
        Ok(Connection::new(TcpStream::connect(self.address).await?)?)
    }

    /// Returns the reply's JSON without parsing it.
    pub async fn call<'a>(&self, connection: &'a mut Connection, tool: &str, arguments: &str) -> Result<&'a str> {
        connection.send(&self.head, &[&call_start(next_id(), tool), arguments, "}}"].concat()).await?;
        Ok(workload::last_event(connection.receive().await?.body))
    }

    /// Makes a small call, and checks its reply.
    pub async fn echo(&self, connection: &mut Connection, tool: &'static str) -> Result<()> {
        let (id, workload, mut body) = (next_id(), Workload::Mcp { tool }, String::new());
        let message = format!("call {id}");
        workload.write_call(&mut body, id, &message)?;
        connection.send(&self.head, &body).await?;
        workload.check(&connection.receive().await?, id, &message)
    }

    /// Makes a call that policy holds, and returns its id.
    pub async fn hold(&self, connection: &mut Connection, tool: &str, arguments: &str) -> Result<String> {
        let text = self.call(connection, tool, arguments).await?;
        let reply: Value = serde_json::from_str(text).with_context(|| format!("a held call got {text:.300}"))?;
        let call = &reply["result"]["_meta"]["sentinel/call"];
        ensure!(call["status"] == "PENDING", "a call was not held: {text:.500}");
        Ok(call["id"].as_str().context("a held call has no id")?.into())
    }
}
