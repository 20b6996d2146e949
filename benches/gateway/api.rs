//! A GraphQL client, for setting a scenario up and reading its results.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::sentinel;
use crate::wire::Connection;
use crate::workload::Workload;

pub struct Api {
    connection: Connection,
    head: String,
}

impl Api {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let mut connection = Connection::new(TcpStream::connect(address).await?)?;
        let head = Workload::GraphQl { tool: sentinel::TOOL }.open(&mut connection, address, "").await?;
        Ok(Self { connection, head })
    }

    pub fn with_key(self, key: &str) -> Self {
        Self { head: format!("{}authorization: Bearer {key}\r\n", self.head), ..self }
    }

    /// Runs an operation, and returns its field with the alias `it`, or null if there is none.
    pub async fn ask(&mut self, query: &str, variables: Value) -> Result<Value> {
        self.connection.send(&self.head, &json!({"query": query, "variables": variables}).to_string()).await?;
        let mut reply: Value = serde_json::from_str(self.connection.receive().await?.body)?;
        ensure!(reply["errors"].is_null(), "{reply}");
        Ok(reply["data"]["it"].take())
    }

    /// Approves a held call, and checks that it then runs.
    pub async fn approve(&mut self, id: &str) -> Result<()> {
        let query = "mutation($id: String!) { it: approveToolCall(toolCallId: $id) { finalStatus reason } }";
        let decision = self.ask(query, json!({"id": id})).await?;
        ensure!(decision["finalStatus"] == "EXECUTED", "an approved call did not run: {decision}");
        Ok(())
    }
}
