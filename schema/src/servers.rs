//! Servers and their tools.

use std::sync::Arc;

use juniper::{GraphQLObject, graphql_object};
use sentinel_actors::internal::{InstanceHealth, Item, ServerInfo, ToolChange};
use sentinel_actors::json::Object;

use crate::budget::Weight;
use crate::context::{Context, int};
use crate::scalar::{DateTime, Json, Scalar};

/// A server of tools.
#[derive(GraphQLObject)]
#[graphql(name = "MCPServerType", scalar = Scalar)]
pub(crate) struct ServerType {
    id: String,
    name: String,
    /// Its URL without the query, or what stands in for one.
    base_url: String,
    tool_prefix: String,
    created_at: DateTime,
    /// IDLE, STARTING, READY, DOWN or STOPPED.
    state: String,
    /// Why it is not ready.
    error: Option<String>,
    tool_count: i32,
    /// The process id of a stdio server.
    pid: Option<i32>,
    restarts: i32,
    /// How a stdio server last exited; 128 plus the signal, if it was killed.
    exit_code: Option<i32>,
    /// The end of a stdio server's error output, redacted.
    stderr_tail: String,
    /// The copies that run on this node for one principal or session each.
    instances: Vec<InstanceType>,
    /// The hosts that a confined server has asked this node for, and may not reach.
    refused_hosts: Vec<String>,
    /// Whether it is reached with OAuth logins.
    takes_logins: bool,
    /// Whether nobody has signed in to it yet.
    needs_login: bool,
}

/// A copy of a server that serves one caller. The other fields are as for the server.
#[derive(GraphQLObject)]
#[graphql(name = "MCPServerInstance", scalar = Scalar)]
struct InstanceType {
    principal: String,
    session: Option<String>,
    state: String,
    error: Option<String>,
    pid: Option<i32>,
    restarts: i32,
    exit_code: Option<i32>,
    stderr_tail: String,
}

impl From<InstanceHealth> for InstanceType {
    fn from(InstanceHealth { principal, session, health }: InstanceHealth) -> Self {
        Self {
            principal,
            session,
            state: health.state.to_string(),
            error: health.error,
            pid: health.pid.map(int),
            restarts: int(health.restarts),
            exit_code: health.exit_code,
            stderr_tail: health.stderr_tail,
        }
    }
}

impl From<ServerInfo> for ServerType {
    fn from(
        ServerInfo { id, name, location, prefix, created_at, health, tool_count, takes_logins, needs_login, .. }: ServerInfo,
    ) -> Self {
        Self {
            takes_logins,
            needs_login,
            id,
            name,
            base_url: location,
            tool_prefix: prefix,
            created_at: created_at.into(),
            state: health.state.to_string(),
            error: health.error,
            tool_count: int(tool_count),
            pid: health.pid.map(int),
            restarts: int(health.restarts),
            exit_code: health.exit_code,
            stderr_tail: health.stderr_tail,
            refused_hosts: health.refused_hosts,
            instances: health.instances.into_iter().map(Into::into).collect(),
        }
    }
}

impl Weight for ServerType {
    fn bytes(&self) -> usize {
        self.stderr_tail.len() + self.instances.iter().map(|instance| instance.stderr_tail.len()).sum::<usize>()
    }
}

pub(crate) struct ToolType(pub Arc<Item>);

impl Weight for ToolType {
    fn bytes(&self) -> usize {
        self.0.definition().get().len()
    }
}

impl ToolType {
    fn definition(&self) -> Object<'_> {
        Object::open_or_empty(Some(self.0.definition()))
    }
}

/// A tool that a server offers.
#[graphql_object(name = "MCPToolType", context = Context, scalar = Scalar)]
impl ToolType {
    fn id(&self) -> &str {
        self.0.id()
    }

    fn server_id(&self) -> &str {
        self.0.server_id()
    }

    fn server_name(&self) -> &str {
        self.0.server()
    }

    /// What policy and the ledger call it.
    fn name(&self) -> &str {
        &self.0.name
    }

    /// What MCP clients call it.
    fn mcp_name(&self) -> &str {
        &self.0.exposed
    }

    fn description(&self) -> Option<String> {
        self.definition().read("description")
    }

    fn input_schema(&self) -> Option<Json> {
        self.definition().get("inputSchema").map(Json::new)
    }

    fn annotations(&self) -> Option<Json> {
        self.definition().get("annotations").map(Json::new)
    }

    /// The arguments in which the matchers of rules look.
    fn target_arguments(&self, context: &Context) -> Vec<TargetArgumentType> {
        let found = context.runtime.policy().target_arguments(&self.0).into_iter();
        found.map(|argument| TargetArgumentType { kind: argument.kind.to_string(), name: argument.name }).collect()
    }

    fn created_at(&self) -> DateTime {
        self.0.first_seen().into()
    }
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct TargetArgumentType {
    /// path, url, command or sql.
    kind: String,
    /// Such as `files[*].path`.
    name: String,
}

#[derive(GraphQLObject)]
#[graphql(name = "MCPSyncResult", scalar = Scalar)]
pub(crate) struct SyncResult {
    pub server_name: String,
    pub tool_count: i32,
}

/// A tool that is withheld, because its server offers another definition than the pinned one.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct ToolChangeType {
    server_name: String,
    /// The server's own name for it.
    tool_name: String,
    /// The hash of the offered definition.
    pin: String,
    seen_at: DateTime,
    /// From the pinned definition to the offered one, in unified form.
    diff: String,
}

impl From<ToolChange> for ToolChangeType {
    fn from(change: ToolChange) -> Self {
        Self {
            pin: change.pin(),
            diff: change.diff(),
            seen_at: change.seen_at.into(),
            server_name: change.server,
            tool_name: change.tool,
        }
    }
}
