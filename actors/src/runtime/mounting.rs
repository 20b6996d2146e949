//! Turning the description of a server into a live one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use actix::{Arbiter, ArbiterHandle};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::server::{Provenance, Source};
use super::{Lifespan, Server};
use crate::builtin::files::{self, Files};
use crate::builtin::mock::Mock;
use crate::builtin::pets::{self, Pets};
use crate::builtin::poll::{self, PollTools};
use crate::builtin::sandbox::{self, Sandbox};
use crate::call::Calls;
use crate::catalog::{Mount, Start};
use crate::error::{Error, Result};
use crate::gateway::RunnerServer;
use crate::gateway::{Gateways, McpServer, PlainServer, Upstream};
use crate::json;
use crate::keyring::Keyring;
use crate::ledger::StoredServer;
use crate::mcp::MAX_MESSAGE_SIZE;
use crate::net::Endpoint;
use crate::policy::RuleSet;
use crate::poll::Polls;
use crate::process::Program;
use crate::redact::{Secrets, is_secret_name};
use crate::tool::{Failure, Listing, Reply, Request, ToolServer};

pub(super) struct Workshop {
    gateways: Gateways,
    calls: Calls,
    polls: Polls,
    arbiter: ArbiterHandle,
    lifespan: Lifespan,
    pub max_message_size: usize,
    pub hidden: Arc<[PathBuf]>,
    /// Logical servers with one command share one child.
    shared_children: HashMap<String, Weak<McpServer>>,
}

impl Workshop {
    pub fn new(gateways: Gateways, calls: Calls, polls: Polls, lifespan: Lifespan) -> Self {
        Self {
            gateways,
            calls,
            polls,
            arbiter: Arbiter::current(),
            lifespan,
            max_message_size: MAX_MESSAGE_SIZE,
            hidden: Arc::default(),
            shared_children: HashMap::new(),
        }
    }

    pub async fn mount(&mut self, server: &Server, stored: StoredServer, keys: &Keyring) -> Result<Mount> {
        let secrets = secrets_of(&server.source);
        let upstream = Upstream::new(&server.name, server.tuning(self.max_message_size), secrets.clone());
        let is_senteniel_style = matches!(server.provenance, Provenance::Implied | Provenance::Registered);
        let is_files = server.provenance == Provenance::Implied && server.prefix == "fs.";
        let known_tools = if is_files { files::definitions() } else { Vec::new() };
        let mut rules = if is_files { files::default_rules() } else { Vec::new() };
        let mut takes_unlisted = server.prefix.is_empty();
        let mut speaks_mcp = matches!(server.source, Source::Child(_) | Source::Runner(..) | Source::Http { .. });
        let (tools, location, identity): (Arc<dyn ToolServer>, String, String) = match &server.source {
            Source::Child(program) => (
                self.child(server, program, upstream).await?,
                format!("stdio:{}", program.command),
                json::text(program),
            ),
            Source::Http { url, headers, sse } => {
                match Endpoint::new(url, headers.iter().map(|(name, value)| (&**name, &**value))) {
                    Ok(endpoint) if !is_senteniel_style || endpoint.uri.path().starts_with("/mcp") => {
                        (Arc::new(McpServer::remote(upstream, endpoint.clone(), *sse)), endpoint.shown(), url.clone())
                    }
                    Ok(base) => {
                        (takes_unlisted, speaks_mcp) = (true, false);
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
                // Without the URL, since each replica may have a runner of its own.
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
                takes_unlisted = true;
                (
                    Arc::new(Mock { prefix: if is_files { "fs." } else { "" }, tools: known_tools }),
                    "builtin:mock".into(),
                    "mock".into(),
                )
            }
            Source::Hosted(hosted) => {
                takes_unlisted = hosted.fallback.is_some();
                (Arc::new(hosted.clone()), "library".into(), server.name.clone())
            }
            Source::Polls => {
                (takes_unlisted, rules) = (false, poll::default_rules());
                (Arc::new(PollTools(self.polls.clone())), "builtin:poll".into(), "poll".into())
            }
            Source::Sandbox(settings) => {
                (takes_unlisted, rules) = (false, sandbox::default_rules());
                // A session is about one machine, so no other may adopt it.
                let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
                (
                    Arc::new(Sandbox::new(self.calls.clone(), settings, self.hidden.clone())),
                    "builtin:sandbox".into(),
                    format!("sandbox on {machine}"),
                )
            }
            Source::Pets(settings) => {
                (takes_unlisted, rules) = (false, pets::default_rules());
                (
                    Arc::new(Pets::new(settings, self.calls.clone(), self.polls.clone(), self.arbiter.clone())),
                    "builtin:pets".into(),
                    "pets".into(),
                )
            }
            Source::Broken(why) => (Arc::new(Broken(why.clone())), String::new(), String::new()),
        };
        Ok(Mount {
            name: (&*server.name).into(),
            prefix: server.prefix.clone(),
            absorbs_prefix: is_senteniel_style,
            aliases: server.aliases.clone(),
            server: tools,
            location: if let Provenance::Logical(placeholder) = &server.provenance {
                placeholder.clone()
            } else {
                location
            },
            fingerprint: keys.digest("server", &[&server.prefix, &identity]),
            stored,
            start: if self.lifespan == Lifespan::Short && server.start == Start::AtOnce {
                Start::OnDemand
            } else {
                server.start
            },
            selection: server.selection.clone(),
            takes_unlisted,
            timeout: server.timeout,
            most_in_flight: server.most_in_flight,
            slots: Arc::new(Semaphore::new(server.most_in_flight.min(Semaphore::MAX_PERMITS))),
            default_rules: (!rules.is_empty()).then(|| RuleSet::of(rules)).transpose()?,
            longest_wait: server.is_sandbox().then_some(sandbox::SESSION_LIFE),
            own_tool: server.is_sandbox().then_some(sandbox::SESSION_TOOL),
            is_pollable: server.source != Source::Polls,
            // The rest are part of Sentinel, or of the program that embeds it.
            pins: server.pins && speaks_mcp,
            when_empty: matches!(server.provenance, Provenance::Logical(_)).then(|| {
                format!(
                    "the gateway offers no tools for {}; check the name, and MCP_STDIO_SERVER_TOOL_MARKERS",
                    server.name
                )
            }),
            base_folder: is_files.then_some(files::ROOT),
            secrets,
        })
    }

    async fn child(&mut self, server: &Server, program: &Program, upstream: Arc<Upstream>) -> Result<Arc<McpServer>> {
        let key = matches!(server.provenance, Provenance::Logical(_)).then(|| json::text(program));
        if let Some(shared) = key.as_ref().and_then(|key| self.shared_children.get(key)?.upgrade()) {
            return Ok(shared);
        }
        let child = Arc::new(McpServer::child(&self.gateways, upstream, program.clone()).await?);
        self.shared_children.extend(key.map(|key| (key, Arc::downgrade(&child))));
        Ok(child)
    }
}

/// The values in a server's description that could be secret, so that what it prints can be scrubbed of them.
pub(super) fn secrets_of(source: &Source) -> Secrets {
    let mut secrets = Secrets::default();
    let mut consider = |name: &str, value: &str| {
        let is_plain_word = value.chars().all(|letter| letter.is_ascii_lowercase());
        let is_innocent = value.len() < 6 || is_plain_word || value.starts_with(['/', '.', '~', '@', '-']);
        if is_secret_name(name) || !is_innocent {
            // A multi-line key, or `Bearer TOKEN`, may be repeated in part.
            value
                .split_whitespace()
                .filter(|part| part.len() >= 8)
                .chain([value])
                .for_each(|secret| secrets.add(secret));
        }
    };
    match source {
        Source::Child(program) => {
            program.env.iter().for_each(|(name, value)| consider(name, value));
            let is_inherited_secret = |name: &str| is_secret_name(name) && !name.ends_with("PWD");
            program
                .inherited_environment()
                .filter(|(name, _)| is_inherited_secret(name))
                .for_each(|(name, value)| consider(&name, &value));
            // The first word after a launcher names the package, which its errors need to be able to say.
            let is_launcher = ["npx", "uvx", "bunx", "pipx", "node", "python", "python3"]
                .iter()
                .any(|launcher| Path::new(&program.command).ends_with(launcher));
            let package = program.args.iter().position(|word| !word.starts_with('-')).filter(|_| is_launcher);
            let flags = std::iter::once("").chain(
                program.args.iter().map(|word| if word.starts_with('-') && !word.contains('=') { word } else { "" }),
            );
            for (_, (flag, word)) in flags
                .zip(&program.args)
                .enumerate()
                .filter(|(place, (flag, _))| Some(*place) != package || is_secret_name(flag))
            {
                let (name, value) = word
                    .split_once('=')
                    .filter(|(_, value)| !value.trim_matches('=').is_empty())
                    .unwrap_or((flag, word));
                if flag != "--servers" {
                    consider(name, value);
                }
            }
        }
        Source::Http { url, headers, .. } => {
            headers.iter().for_each(|(name, value)| consider(name, value));
            url::Url::parse(url)
                .iter()
                .flat_map(url::Url::query_pairs)
                .for_each(|(name, value)| consider(&name, &value));
        }
        Source::Runner(_, (_, token)) => token.iter().for_each(|token| consider("token", token)),
        _ => {}
    }
    secrets
}

/// Stands in for a server that cannot be started, so that the reason shows wherever the server does.
struct Broken(String);

impl ToolServer for Broken {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(async { Err(Failure::NotSent(self.0.clone())) })
    }

    fn call(&self, _: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async { Err(Failure::NotSent(self.0.clone())) })
    }
}
