//! The tool runner. It supervises the children of one command, and applies no policy and keeps no ledger.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::logical::{self, STARTUP_TIMEOUT, StdioGateway};
use super::secrets::secrets_of;
use super::server::{Server, Source};
use crate::gateway::{Address, Gateways, McpServer, Upstream};
use crate::protocol::json::{Object, Raw};
use crate::types::principal::Principal;
use crate::types::tool::{Failure, Kind, Payload, Reply, Request, ToolServer};

const MAX_CHILDREN: usize = 129;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

pub enum RunnerError {
    /// The requested command is not the one that the runner is configured with.
    Forbidden(String),
    NotSent(String),
    Lost(String),
}

impl From<Failure> for RunnerError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotSent(why) => Self::NotSent(why),
            Failure::Lost(why) => Self::Lost(why),
        }
    }
}

/// The children by logical server name, each with the time of its last use.
type Children = HashMap<Option<String>, (Arc<McpServer>, Instant)>;

pub struct ToolRunner {
    gateway: StdioGateway,
    max_message_size: usize,
    supervisor: Gateways,
    children: Mutex<Children>,
}

impl ToolRunner {
    /// Creates the runner. Call this inside an actix system. Each child starts when it is first needed.
    pub fn start(gateway: StdioGateway, max_message_size: usize) -> Self {
        Self {
            gateway,
            max_message_size,
            supervisor: Gateways::start(&actix::Arbiter::current()),
            children: Mutex::default(),
        }
    }

    /// Returns the logical server that a command selects, if any. Rejects any command but the runner's own.
    fn server_of(&self, command: &[String]) -> Result<Option<String>, RunnerError> {
        let named = match command.strip_prefix(&*self.gateway.command) {
            Some([]) => return Ok(None),
            Some([flag, name]) if flag == "--servers" => Some(&**name),
            Some([joined]) => joined.strip_prefix("--servers="),
            _ => None,
        };
        match named.filter(|name| !self.gateway.chooses_servers() && logical::check_server_name(name).is_ok()) {
            Some(name) => Ok(Some(name.into())),
            None => Err(RunnerError::Forbidden("This runner runs only its own MCP_STDIO_CMD, with or without `--servers NAME`; give `serve` the same one".into())),
        }
    }

    async fn child(&self, command: Option<&[String]>) -> Result<Arc<McpServer>, RunnerError> {
        let server = command.map_or(Ok(None), |command| self.server_of(command))?;
        let mut children = self.children.lock().await;
        if let Some((child, used)) = children.get_mut(&server) {
            *used = Instant::now();
            return Ok(child.clone());
        }
        if children.len() >= MAX_CHILDREN {
            let oldest = children.iter().min_by_key(|(_, (_, used))| *used).map(|(name, _)| name.clone());
            oldest.and_then(|oldest| children.remove(&oldest));
        }
        let (name, program) =
            (server.as_ref().unwrap_or(&self.gateway.default_server), self.gateway.program(server.as_deref()));
        let config = Server {
            startup_timeout: STARTUP_TIMEOUT,
            max_pages: self.gateway.max_pages,
            ..Server::new(name, Source::Child(program.clone()))
        };
        let upstream =
            Upstream::new(name, config.settings(self.max_message_size), secrets_of(&config.source), None).into();
        let child = Arc::new(
            McpServer::new(&self.supervisor, upstream, Address::Child(program))
                .await
                .map_err(|error| RunnerError::NotSent(error.to_string()))?,
        );
        children.insert(server, (child.clone(), Instant::now()));
        Ok(child)
    }

    /// Returns the tools, deduplicated by name, and the server's instructions. A timeout does not stop a child that is
    /// still starting.
    pub async fn list(
        &self,
        command: Option<&[String]>,
        timeout: Option<Duration>,
        max_pages: Option<usize>,
    ) -> Result<(Vec<Raw>, Option<String>), RunnerError> {
        let (child, mut seen) = (self.child(command).await?, std::collections::HashSet::new());
        let timed_out =
            |_| RunnerError::NotSent("the gateway is still starting, perhaps pulling images; try again".into());
        let mut listing = tokio::time::timeout(
            timeout.unwrap_or(STARTUP_TIMEOUT),
            child.list_all(max_pages.unwrap_or(self.gateway.max_pages)),
        )
        .await
        .map_err(timed_out)??;
        listing.tools.retain(|tool| seen.insert(Object::open_or_empty(Some(tool)).read::<String>("name")));
        Ok((listing.tools, listing.instructions))
    }

    pub async fn call(
        &self,
        command: Option<&[String]>,
        tool: &str,
        payload: Payload,
        timeout: Option<Duration>,
    ) -> Result<Reply, RunnerError> {
        let (child, timeout) =
            (self.child(command).await?, timeout.or(self.gateway.timeout).unwrap_or(DEFAULT_TIMEOUT));
        let request = Request {
            kind: Kind::Tool,
            name: tool.into(),
            principal: Principal::agent("runner"),
            payload,
            round: None,
            observer: None,
        };
        let Ok(reply) = tokio::time::timeout(timeout, child.call(request)).await else {
            child.request_health_check(&Principal::agent("runner"));
            return Err(RunnerError::Lost(format!("it did not answer within {}", humantime::format_duration(timeout))));
        };
        Ok(reply?)
    }

    pub async fn stop(&self) {
        self.supervisor.stop_all().await;
    }
}
