//! The tool runner's side: supervised children of one command, with no policy and no ledger in front of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::logical::{self, STARTUP_TIMEOUT, StdioGateway};
use super::secrets::secrets_of;
use super::server::{Server, Source};
use crate::gateway::{Gateways, McpServer, Upstream};
use crate::protocol::json::{Object, Raw};
use crate::types::principal::Principal;
use crate::types::tool::{Failure, Kind, Payload, Reply, Request, ToolServer};

const MAX_CHILDREN: usize = 129;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

pub enum RunnerError {
    /// It is not the runner's own command.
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

/// By logical server, each with when it was last used.
type Children = HashMap<Option<String>, (Arc<McpServer>, Instant)>;

pub struct ToolRunner {
    gateway: StdioGateway,
    max_message_size: usize,
    supervisor: Gateways,
    children: Mutex<Children>,
}

impl ToolRunner {
    /// Call it inside an actix system. Each child starts when it is first needed.
    pub fn start(gateway: StdioGateway, max_message_size: usize) -> Self {
        Self {
            gateway,
            max_message_size,
            supervisor: Gateways::start(&actix::Arbiter::current()),
            children: Mutex::default(),
        }
    }

    /// The logical server that a command names.
    fn server_of(&self, command: &[String]) -> Result<Option<String>, RunnerError> {
        let named = match command.strip_prefix(&*self.gateway.command) {
            Some([]) => return Ok(None),
            Some([flag, name]) if flag == "--servers" => Some(&**name),
            Some([joined]) => joined.strip_prefix("--servers="),
            _ => None,
        };
        match named.filter(|name| !self.gateway.chooses_servers() && logical::check_plain(name).is_ok()) {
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
        let like = Server {
            startup_timeout: STARTUP_TIMEOUT,
            max_pages: self.gateway.max_pages,
            ..Server::new(name, Source::Child(program.clone()))
        };
        let upstream = Upstream::new(name, like.settings(self.max_message_size), secrets_of(&like.source));
        let child = Arc::new(
            McpServer::child(&self.supervisor, upstream, program)
                .await
                .map_err(|error| RunnerError::NotSent(error.to_string()))?,
        );
        children.insert(server, (child.clone(), Instant::now()));
        Ok(child)
    }

    /// The tools, each name once, and the server's instructions. A child that is still starting goes on after a time-out.
    pub async fn list(
        &self,
        command: Option<&[String]>,
        timeout: Option<Duration>,
    ) -> Result<(Vec<Raw>, Option<String>), RunnerError> {
        let (child, mut seen) = (self.child(command).await?, std::collections::HashSet::new());
        let late = |_| RunnerError::NotSent("the gateway is still starting, perhaps pulling images; try again".into());
        let mut listing =
            tokio::time::timeout(timeout.unwrap_or(STARTUP_TIMEOUT), child.list()).await.map_err(late)??;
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
            child.suspect();
            return Err(RunnerError::Lost(format!("it did not answer within {}", humantime::format_duration(timeout))));
        };
        Ok(reply?)
    }

    pub async fn stop(&self) {
        self.supervisor.stop_all().await;
    }
}
