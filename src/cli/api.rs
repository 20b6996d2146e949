//! The GraphQL client of the commands. It talks to a running server, or else executes the schema in this process.

use anyhow::{Context as _, Result};
use secrecy::{ExposeSecret, SecretString};
use sentinel_actors::internal::{Lifespan, only_field, route};
use sentinel_actors::json::{Object, Raw};
use sentinel_actors::{Principal, Runtime, Server};

use sentinel_schema::{Caller, Context, Request, execute};

use super::Global;
use super::probe::Scratch;
use super::served::{Served, is_loopback_url, named_url, trusting};
use crate::config::{self, Config, Running, Search, locate, variable};
use crate::node::Node;

pub struct Api {
    backend: Backend,
    pub wants_json: bool,
    /// The ledger that is read, or the URL that is asked.
    pub place: String,
}

enum Backend {
    Http(Served),
    InProcess(Runtime, Caller),
    Scratch(Scratch),
}

impl Api {
    /// Connects to a running server, or starts an in-process node. With `may_approve`, that node includes the sandbox,
    /// so it can run a session left by a `sentinel sandbox` that has exited.
    pub async fn connect(global: &Global, may_approve: bool) -> Result<Self> {
        let key = variable("SENTINEL_KEY").map(SecretString::from);
        let (backend, place) = match named_url(global) {
            Some(url) => {
                // The admin key in this machine's data folder is never sent to another machine.
                let key = key.or_else(|| variable("SENTINEL_ADMIN_KEY").map(Into::into)).or_else(|| {
                    config::stored_admin_key(locate(global.config.clone(), Search::Everywhere).as_deref())
                        .filter(|_| is_loopback_url(&url))
                });
                (Backend::Http(Served::new(&url, key.as_ref())?), route(&url, "")?.shown())
            }
            None => Self::find_local(global, key, may_approve).await?,
        };
        Ok(Self { backend, wants_json: global.json, place })
    }

    /// Answers by the config file alone, even if a server runs on another. Only the registered servers come from the ledger.
    pub async fn of_config(global: &Global) -> Result<Self> {
        let load = || Config::load(locate(global.config.clone(), Search::Everywhere).as_deref());
        let mut config = load()?;
        let Node { runtime, .. } = Node::start(load()?, Lifespan::Short).await?;
        config.setup.take_in(runtime.config().registered_servers().await);
        runtime.shutdown().await;
        let place = config.storage.ledger_place();
        Ok(Self { backend: Backend::Scratch(Scratch::of(config).await?), wants_json: global.json, place })
    }

    async fn find_local(global: &Global, key: Option<SecretString>, may_approve: bool) -> Result<(Backend, String)> {
        let path = locate(global.config.clone(), Search::Everywhere);
        let admin_key = || {
            variable("SENTINEL_ADMIN_KEY")
                .map(|key| key.trim().into())
                .or_else(|| config::stored_admin_key(path.as_deref()))
        };
        if let Some(Running { url, place, .. }) = trusting(config::find_running(path.as_deref()).await)? {
            return Ok((Backend::Http(Served::new(&url, key.or_else(admin_key).as_ref())?), place));
        }
        let mut config = Config::load(path.as_deref())?;
        if may_approve && !config.setup.servers.iter().any(Server::is_sandbox) {
            config.setup.servers.push(Server::sandbox(config.sandbox.clone()));
        }
        let key = key.unwrap_or_else(|| config.admin_key.clone());
        Self::in_process(config, Some(key)).await
    }

    /// Without a key, the caller is the local agent.
    async fn in_process(config: Config, key: Option<SecretString>) -> Result<(Backend, String)> {
        let access = &config.setup.access;
        let caller = match key {
            Some(key) => access
                .holder_of(key.expose_secret())
                .context("SENTINEL_KEY is none of the keys in the config; correct or unset it")?,
            None => access.keyless_local().context("the config has [keys], so set SENTINEL_KEY to an agent's key")?,
        };
        let place = config.storage.ledger_place();
        Ok((Backend::InProcess(Node::start(config, Lifespan::Short).await?.runtime, caller.into()), place))
    }

    /// For a command that an agent starts. It takes neither the admin key nor the config of the agent's project.
    pub async fn as_agent(global: &Global) -> Result<Self> {
        Self::without_admin_key(global, variable("SENTINEL_KEY").map(Into::into), Search::SkipWorkingFolder).await
    }

    pub async fn as_local(global: &Global) -> Result<Self> {
        Self::without_admin_key(global, None, Search::Everywhere).await
    }

    async fn without_admin_key(global: &Global, key: Option<SecretString>, search: Search) -> Result<Self> {
        let path = locate(global.config.clone(), search);
        let url = match named_url(global) {
            None => trusting(config::find_running(path.as_deref()).await)?.map(|running| running.url),
            named => named,
        };
        let (backend, place) = match url {
            Some(url) => (Backend::Http(Served::new(&url, key.as_ref())?), route(&url, "")?.shown()),
            None => Self::in_process(Config::load(path.as_deref())?, key).await?,
        };
        Ok(Self { backend, wants_json: global.json, place })
    }

    pub(super) fn served(&self) -> Option<&Served> {
        if let Backend::Http(served) = &self.backend { Some(served) } else { None }
    }

    pub async fn close(self) {
        match self.backend {
            Backend::Http(..) => {}
            Backend::InProcess(runtime, _) => runtime.shutdown().await,
            Backend::Scratch(scratch) => scratch.close().await,
        }
    }

    /// Runs an operation that selects one field, and returns that field's value.
    pub async fn ask(&self, query: &str, variables: Object<'_>) -> Result<Raw> {
        let context = match &self.backend {
            Backend::Http(served) => return served.ask(query, variables).await,
            Backend::InProcess(runtime, caller) => Context::new(runtime.clone(), caller.clone()),
            Backend::Scratch(scratch) => Context::new(scratch.runtime.clone(), Principal::root().into()),
        };
        let request = Request { query: query.into(), operation_name: None, variables: Some(variables.to_raw()) };
        Ok(only_field(&execute(&request, &context, false).await.body)?)
    }
}
