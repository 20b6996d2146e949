//! Builds a live [`Mount`] from a [`Server`] configuration.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use actix::{Arbiter, ArbiterHandle};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::secrets::secrets_of;
use super::server::{Provenance, Source};
use super::{Lifespan, Server};
use crate::builtin::agent_tools::{self, AgentTools};
use crate::builtin::files::{self, Files};
use crate::builtin::mock::Mock;
use crate::builtin::pets::{self, Pets};
use crate::builtin::poll::{self, PollTools};
use crate::builtin::sandbox::{self, Sandbox};
use crate::call::Calls;
use crate::catalog::{Mount, StartMode, docker};
use crate::gateway::{
    Address, Gateways, Instances, Jailer, McpServer, OAuth, OAuthServices, PlainServer, RunnerServer, Sharing,
    SoleClient, Upstream,
};
use crate::ledger::StoredServer;
use crate::ledger::keyring::Keyring;
use crate::policy::{FileSystem, RuleSet};
use crate::poll::Polls;
use crate::protocol::json;
use crate::protocol::mcp::MAX_MESSAGE_SIZE;
use crate::types::error::{Error, Result};
use crate::types::tool::{Failure, Listing, Reply, Request, ToolServer};
use crate::util::net::{Endpoint, is_loopback};

pub(super) struct MountFactory {
    gateways: Gateways,
    calls: Calls,
    polls: Polls,
    arbiter: ArbiterHandle,
    lifespan: Lifespan,
    pub max_message_size: usize,
    pub hidden: Arc<[PathBuf]>,
    sole_client: Option<SoleClient>,
    pub oauth: Arc<OAuthServices>,
    /// Logical servers with the same command share one child.
    shared_children: HashMap<String, Weak<McpServer>>,
}

impl MountFactory {
    pub fn new(
        gateways: Gateways,
        calls: Calls,
        polls: Polls,
        lifespan: Lifespan,
        sole_client: Option<SoleClient>,
        oauth: Arc<OAuthServices>,
    ) -> Self {
        Self {
            oauth,
            gateways,
            calls,
            polls,
            arbiter: Arbiter::current(),
            lifespan,
            max_message_size: MAX_MESSAGE_SIZE,
            hidden: Arc::default(),
            sole_client,
            shared_children: HashMap::new(),
        }
    }

    pub async fn mount(&mut self, server: &Server, stored: StoredServer, keys: &Keyring) -> Result<Mount> {
        let secrets = secrets_of(&server.source);
        let oauth = match &server.source {
            Source::Http { url, headers, .. }
                if !headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")) =>
            {
                Some(OAuth::new(self.oauth.clone(), &server.name, url, server.oauth.clone()))
            }
            _ => None,
        };
        let upstream = Upstream::new(
            &server.name,
            server.settings(self.max_message_size),
            secrets.clone(),
            self.sole_client.clone(),
        )
        .confined_by(
            server
                .is_confined()
                .then(|| Jailer::new(&server.name, self.hidden.clone(), self.calls.pipeline.ledger.clone())),
        )
        .signed_in(oauth.as_ref(), None);
        let is_senteniel_style = matches!(server.provenance, Provenance::Implied | Provenance::Registered);
        let is_files = server.provenance == Provenance::Implied && server.prefix == "fs.";
        let known_tools = if is_files { files::definitions() } else { Vec::new() };
        let mut rules = if is_files { files::default_rules() } else { Vec::new() };
        let mut accepts_unlisted = server.prefix.is_empty();
        let mut speaks_mcp = matches!(server.source, Source::Child(_) | Source::Runner(..) | Source::Http { .. });
        let (tools, location, identity): (Arc<dyn ToolServer>, String, String) = match &server.source {
            Source::Child(program) => (
                self.mcp(server, Address::Child(program.clone()), upstream, None).await?,
                format!("stdio:{}", program.command),
                json::text(program),
            ),
            Source::Http { url, headers, sse } => {
                match Endpoint::new(url, headers.iter().map(|(name, value)| (&**name, &**value))) {
                    Ok(endpoint) if !is_senteniel_style || endpoint.uri.path().starts_with("/mcp") => {
                        let remote =
                            self.mcp(server, Address::Http(endpoint.clone(), *sse), upstream, oauth.clone()).await?;
                        // A held call must not run as another kind of account than it was approved for.
                        let is_per_principal = oauth.as_ref().is_some_and(|oauth| oauth.is_per_principal());
                        (
                            remote,
                            endpoint.shown(),
                            format!("{url}{}", if is_per_principal { " per principal" } else { "" }),
                        )
                    }
                    Ok(base) => {
                        (accepts_unlisted, speaks_mcp) = (true, false);
                        let endpoint = base.join("tools").map_err(Error::Invalid)?;
                        let plain =
                            PlainServer { upstream, endpoint, prefix: server.prefix.clone(), tools: known_tools };
                        (Arc::new(plain), base.shown().trim_end_matches('/').into(), url.clone())
                    }
                    Err(why) => (Arc::new(Broken(why)), String::new(), String::new()),
                }
            }
            Source::Runner(command, (url, token)) => {
                let runner = token
                    .iter()
                    .try_fold(Endpoint::new(url, []).map_err(Error::Invalid)?, |runner, token| runner.bearer(token))
                    .map_err(Error::Invalid)?;
                // The identity omits the URL, because each replica may have its own runner.
                (
                    Arc::new(RunnerServer::new(upstream, runner, command.clone(), server.timeout)),
                    String::new(),
                    format!("runner {command}"),
                )
            }
            Source::Files(folder) => {
                let folder: Arc<Path> = std::path::absolute(folder).unwrap_or_else(|_| folder.clone()).into();
                (
                    Arc::new(Files { folder: folder.clone(), hidden: self.hidden.clone() }),
                    "builtin:files".into(),
                    folder.display().to_string(),
                )
            }
            Source::Mock => {
                accepts_unlisted = true;
                (
                    Arc::new(Mock { prefix: if is_files { "fs." } else { "" }, tools: known_tools }),
                    "builtin:mock".into(),
                    "mock".into(),
                )
            }
            Source::Hosted(hosted) => {
                accepts_unlisted = hosted.fallback.is_some();
                (Arc::new(hosted.clone()), "library".into(), server.name.clone())
            }
            Source::AgentTools => {
                rules = agent_tools::default_rules();
                (Arc::new(AgentTools), "builtin:hooks".into(), "hooks".into())
            }
            Source::Polls => {
                (accepts_unlisted, rules) = (false, poll::default_rules());
                (Arc::new(PollTools(self.polls.clone())), "builtin:poll".into(), "poll".into())
            }
            Source::Sandbox(settings) => {
                (accepts_unlisted, rules) = (false, sandbox::default_rules());
                // A session belongs to one machine. The host name in the identity stops other machines from adopting
                // it.
                let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
                (
                    Arc::new(Sandbox::new(self.calls.clone(), settings, self.hidden.clone())),
                    "builtin:sandbox".into(),
                    format!("sandbox on {machine}"),
                )
            }
            Source::Pets(settings) => {
                (accepts_unlisted, rules) = (false, pets::default_rules());
                (
                    Arc::new(Pets::new(settings, self.calls.clone(), self.polls.clone(), self.arbiter.clone())),
                    "builtin:pets".into(),
                    "pets".into(),
                )
            }
            Source::Broken(why) => (Arc::new(Broken(why.clone())), String::new(), String::new()),
        };
        let is_on_demand = self.lifespan == Lifespan::Short || server.instances.sharing != Sharing::Shared;
        Ok(Mount {
            name: (&*server.name).into(),
            prefix: server.prefix.clone(),
            dedups_prefix: is_senteniel_style,
            aliases: server.aliases.clone(),
            server: tools,
            location: if let Provenance::Logical(placeholder) = &server.provenance {
                placeholder.clone()
            } else {
                location
            },
            fingerprint: keys.digest("server", &[&server.prefix, &identity]),
            stored,
            start: if is_on_demand && server.start == StartMode::Eager { StartMode::OnDemand } else { server.start },
            selection: server.selection.clone(),
            is_built_in: !speaks_mcp && !matches!(server.source, Source::Hosted(_)),
            is_docker_gateway: match &server.source {
                Source::Child(program) => docker::is_gateway(std::iter::once(&program.command).chain(&program.args)),
                Source::Runner(command, _) => docker::is_gateway([command]),
                _ => false,
            },
            accepts_unlisted,
            timeout: server.timeout,
            max_in_flight: server.max_in_flight,
            slots: Arc::new(Semaphore::new(server.max_in_flight.min(Semaphore::MAX_PERMITS))),
            default_rules: (!rules.is_empty()).then(|| RuleSet::of(rules)).transpose()?,
            max_wait: server.is_sandbox().then_some(sandbox::SESSION_TTL),
            internal_tool: server.is_sandbox().then_some(sandbox::SESSION_TOOL),
            is_run_by_caller: server.is_agent_tools(),
            is_pollable: server.source != Source::Polls,
            // Only MCP servers are pinned. The built-in ones are part of Sentinel or of the program that embeds it.
            pins: server.pins && speaks_mcp,
            empty_hint: matches!(server.provenance, Provenance::Logical(_)).then(|| {
                format!(
                    "the gateway offers no tools for {}; check the name, and MCP_STDIO_SERVER_TOOL_MARKERS",
                    server.name
                )
            }),
            base_folder: is_files.then_some(files::ROOT),
            files: file_system(server, is_files),
            config_version: 0,
            oauth: oauth.filter(|_| speaks_mcp),
            secrets,
        })
    }

    async fn mcp(
        &mut self,
        server: &Server,
        address: Address,
        upstream: Arc<Upstream>,
        oauth: Option<Arc<OAuth>>,
    ) -> Result<Arc<dyn ToolServer>> {
        if server.instances.sharing != Sharing::Shared {
            return Ok(Arc::new(Instances::new(self.gateways.clone(), upstream, address, server.instances, oauth)));
        }
        let key = match (&address, &server.provenance) {
            (Address::Child(program), Provenance::Logical(_)) => {
                Some(json::text(&(program, &program.private_variables)))
            }
            _ => None,
        };
        if let Some(shared) = key.as_ref().and_then(|key| self.shared_children.get(key)?.upgrade()) {
            return Ok(shared);
        }
        let child = Arc::new(McpServer::new(&self.gateways, upstream, address).await?);
        self.shared_children.extend(key.map(|key| (key, Arc::downgrade(&child))));
        Ok(child)
    }
}

/// Where a server's paths lead. The built-in file tools see a folder of their own under another name.
fn file_system(server: &Server, is_files: bool) -> FileSystem {
    let text = |path: PathBuf| path.to_string_lossy().into_owned();
    let root = server.root.clone().or_else(|| is_files.then(|| files::ROOT.into()));
    let mut files = FileSystem { root, home: std::env::home_dir().map(text), ..FileSystem::default() };
    match &server.source {
        Source::Child(program) => {
            files.home = program.env.get("HOME").filter(|home| home.starts_with('/')).cloned().or(files.home);
            let cwd = std::path::absolute(program.cwd.as_deref().unwrap_or(Path::new("."))).unwrap_or_default();
            // A file server takes relative paths from the folders that it was started with.
            let given = program.args.iter().filter_map(|word| {
                let value = word.rsplit('=').next()?;
                let in_home =
                    value.strip_prefix('~').zip(files.home.as_ref()).map(|(rest, home)| format!("{home}{rest}"));
                Some(cwd.join(in_home.as_deref().unwrap_or(value)))
                    .filter(|folder| !value.is_empty() && folder.is_dir())
            });
            files.likely_roots = given.chain([cwd.clone()]).map(text).collect();
            files.likely_roots.dedup();
            files.is_local = true;
        }
        Source::Http { url, .. } | Source::Runner(_, (url, _)) => {
            files.is_local = !is_files && url::Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_loopback));
        }
        // A server that could not be configured runs nothing, but tests and explanations still ask about it.
        Source::Hosted(_) | Source::Broken(_) | Source::AgentTools => files.is_local = true,
        Source::Files(folder) => files.real_root = Some(folder.to_path_buf()),
        Source::Mock | Source::Polls | Source::Sandbox(_) | Source::Pets(_) => {}
    }
    files
}

/// A placeholder for a server that cannot be started. Every listing and call fails with the reason.
struct Broken(String);

impl ToolServer for Broken {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(async { Err(Failure::NotSent(self.0.clone())) })
    }

    fn call(&self, _: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async { Err(Failure::NotSent(self.0.clone())) })
    }
}
