//! Keeps the configured and the registered servers mounted as either set changes.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Mutex;

use super::mounting::MountFactory;
use super::registration::Registration;
use super::server::{Provenance, add_registered, clash};
use super::{HttpRegistration, Server, Setup, logical};
use crate::call::{Pipeline, TestResult};
use crate::catalog::{Mount, StartMode};
use crate::policy::{OwnFiles, Snapshot};
use crate::types::error::{Error, Result};
use crate::types::principal::Principal;

/// How soon a server that was registered on another node appears on this one.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
/// How long a reload waits for a new server's tools, which the policy's tests need.
const TEST_LISTING_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REGISTERED: usize = 128;

pub(super) struct ServerRegistry {
    pipeline: Arc<Pipeline>,
    own_files: Vec<PathBuf>,
    /// `None` after shutdown.
    state: Mutex<Option<State>>,
}

struct State {
    setup: Setup,
    registered: Vec<Registration>,
    mounted: Vec<Mounted>,
    factory: MountFactory,
}

/// A live server, with the settings that it was made from.
#[derive(Clone)]
struct Mounted {
    server: Server,
    max_message_size: usize,
    hidden: Arc<[PathBuf]>,
    mount: Arc<Mount>,
}

impl Mounted {
    fn is_current(&self, server: &Server, factory: &MountFactory) -> bool {
        // When a server first starts makes no difference to one that is mounted already.
        Server { start: server.start, ..self.server.clone() } == *server
            && self.max_message_size == factory.max_message_size
            && (self.hidden == factory.hidden || !server.hides_own_files())
    }
}

fn stopped() -> Error {
    Error::Unavailable("Sentinel is shutting down".into())
}

impl ServerRegistry {
    pub fn start(pipeline: Arc<Pipeline>, own_files: Vec<PathBuf>, factory: MountFactory) -> Arc<Self> {
        let state = State { setup: Setup::default(), registered: Vec::new(), mounted: Vec::new(), factory };
        let registry = Arc::new(Self { pipeline, own_files, state: Mutex::new(Some(state)) });
        tokio::spawn(follow_other_nodes(Arc::downgrade(&registry)));
        registry
    }

    /// Puts a config in force. Everything that needs the database happens first, and changes nothing if it fails.
    /// The database is needed only for new and changed servers, so new rules and keys apply even while it is down.
    pub async fn apply(&self, mut setup: Setup) -> Result<()> {
        check_names(&setup)?;
        let mut state = self.state.lock().await;
        let state = state.as_mut().ok_or_else(stopped)?;
        let version = self.pipeline.policy.version() + 1;
        if version == 1 {
            state.registered = self.pipeline.ledger.registered_servers().await?;
        }
        let mounted = self.mount(&mut state.factory, &state.mounted, &setup, &state.registered, version).await?;
        let (data, config) = ([&*self.own_files, &setup.other_data].concat(), [&*setup.hidden, &setup.inputs].concat());
        setup.policy.own_files = OwnFiles::new(&data, &config);
        if version > 1
            && let Err(error) = self.check_tests(&mut setup, &mounted).await
        {
            close(without(mounted, &state.mounted)).await;
            return Err(error);
        }
        // A call to one of the new servers waits for the snapshot of this version; see the resolve stage.
        let retired = self.publish(state, mounted).await?;
        state.factory.oauth.public_url.store(setup.public_url.clone().map(Arc::new));
        let applied = self.pipeline.policy.apply(setup.take_settings()).await;
        self.pipeline.catalog.set_startup_wait(setup.startup_wait);
        self.pipeline.throttle.quotas().set_max_message_size(setup.max_message_size);
        state.setup = setup;
        let is_gone = |name: &String| state.mounted.iter().all(|mounted| mounted.server.name != *name);
        let removed = Vec::from_iter(retired.iter().map(|mounted| mounted.server.name.clone()).filter(is_gone));
        if !removed.is_empty() {
            let ledger = self.pipeline.ledger.clone();
            tokio::spawn(async move { ledger.drop_tool_changes(removed).await });
        }
        close(retired).await;
        applied
    }

    /// Fails if one of the new policy's tests does. The policy is lost then.
    async fn check_tests(&self, setup: &mut Setup, mounted: &[Mounted]) -> Result<()> {
        if setup.policy.tests.is_empty() {
            return Ok(());
        }
        let snapshot = Arc::new(Snapshot::hypothetical(std::mem::take(&mut setup.policy), &setup.access));
        let mounts = mounted.iter().map(|mounted| mounted.mount.clone()).collect();
        let results = self.pipeline.test(&snapshot, mounts, TEST_LISTING_TIMEOUT).await;
        let mut problems = results.iter().filter_map(TestResult::problem);
        if let Some(first) = problems.next() {
            let count = 1 + problems.count();
            return Err(Error::Invalid(format!(
                "{first}. In all, {count} of the policy's tests failed; see `sentinel policy test`"
            )));
        }
        setup.policy = Arc::into_inner(snapshot).ok_or_else(stopped)?.policy;
        Ok(())
    }

    /// The servers that were added through the API.
    pub async fn registered_servers(&self) -> Vec<Server> {
        let state = self.state.lock().await;
        let gateway = state.as_ref().and_then(|state| state.setup.stdio_gateway.as_ref());
        let default = gateway.map(|gateway| &*gateway.default_server);
        let servers =
            state.iter().flat_map(|state| &state.registered).filter_map(|registration| registration.server(gateway));
        servers.filter(|server| Some(server.name()) != default).collect()
    }

    /// Makes the mounts for a setup, reusing the `current` ones that have not changed. Nothing is published.
    async fn mount(
        &self,
        factory: &mut MountFactory,
        current: &[Mounted],
        setup: &Setup,
        registered: &[Registration],
        config_version: u64,
    ) -> Result<Vec<Mounted>> {
        let hidden: Arc<[PathBuf]> =
            [&*self.own_files, &setup.other_data, &setup.hidden, &setup.inputs].concat().into();
        (factory.max_message_size, factory.hidden) = (setup.max_message_size, hidden.clone());
        let (ledger, mut mounted) = (&self.pipeline.ledger, Vec::new());
        for server in wanted(setup, registered) {
            if let Some(unchanged) = current.iter().find(|mounted| mounted.is_current(&server, factory)) {
                mounted.push(Mounted { server, ..unchanged.clone() });
                continue;
            }
            let made =
                async { factory.mount(&server, ledger.ensure_server(server.name.clone()).await?, ledger.keys()).await };
            match made.await {
                Ok(mount) => mounted.push(Mounted {
                    server,
                    max_message_size: setup.max_message_size,
                    hidden: hidden.clone(),
                    mount: Arc::new(Mount { config_version, ..mount }),
                }),
                Err(error) => {
                    close(without(mounted, current)).await;
                    return Err(error);
                }
            }
        }
        Ok(mounted)
    }

    /// Gives the mounts to the catalog, and returns those that are no longer used.
    async fn publish(&self, state: &mut State, mounted: Vec<Mounted>) -> Result<Vec<Mounted>> {
        self.pipeline.catalog.set_mounts(mounted.iter().map(|mounted| mounted.mount.clone()).collect()).await?;
        Ok(without(std::mem::replace(&mut state.mounted, mounted), &state.mounted))
    }

    async fn set_registrations(&self, state: &mut State, registered: Vec<Registration>) -> Result<()> {
        if registered != state.registered {
            let version = self.pipeline.policy.version();
            let mounted = self.mount(&mut state.factory, &state.mounted, &state.setup, &registered, version).await?;
            close(self.publish(state, mounted).await?).await;
            state.registered = registered;
            self.pipeline.catalog.notify_all_lists_changed();
        }
        Ok(())
    }

    async fn reread_registrations(&self, state: &mut State) -> Result<()> {
        self.set_registrations(state, self.pipeline.ledger.registered_servers().await?).await
    }

    async fn store(
        &self,
        state: &mut State,
        registration: Registration,
        replaces: Option<String>,
        url: String,
        by: &str,
    ) -> Result<()> {
        if replaces.is_none() && state.registered.len() >= MAX_REGISTERED {
            return Err(Error::Invalid(format!("{MAX_REGISTERED} servers are registered already, which is the limit")));
        }
        let prefix =
            registration.server(state.setup.stdio_gateway.as_ref()).map(|server| server.prefix).unwrap_or_default();
        self.pipeline
            .ledger
            .register_server(registration.name().into(), replaces, &registration, [url, prefix, by.into()])
            .await?;
        self.reread_registrations(state).await
    }

    pub async fn register(&self, by: &Principal, http: HttpRegistration) -> Result<()> {
        let mut state = self.state.lock().await;
        let state = state.as_mut().ok_or_else(stopped)?;
        let url = http.check(&state.setup.registrable_hosts)?;
        let is_placeholder = state
            .setup
            .stdio_gateway
            .as_ref()
            .is_some_and(|gateway| gateway.placeholder_url.trim_end_matches('/') == url.trim_end_matches('/'));
        let like = Server::http(&http.name, "").prefix(&http.prefix);
        let mut clashes: Vec<_> =
            state.mounted.iter().map(|mounted| &mounted.server).filter(|server| clash(server, &like)).collect();
        if let Some(configured) = clashes.iter().find(|server| server.provenance == Provenance::Configured) {
            return Err(Error::Conflict(format!(
                "the server {} has that name or prefix, and is set in the config file; change it there",
                configured.name
            )));
        }
        if let [one, other, ..] = clashes[..] {
            return Err(Error::Conflict(format!(
                "that name and prefix belong to two servers, {} and {}",
                one.name, other.name
            )));
        }
        let replaces = clashes.pop().map(|server| server.name.clone());
        let registration = if is_placeholder {
            Registration::Logical { name: http.name, prefix: Some(http.prefix) }
        } else {
            Registration::Http(http)
        };
        self.store(state, registration, replaces, url, by.name()).await
    }

    /// Behind a stdio gateway, a name that is new makes a new logical server.
    pub async fn sync(&self, name: &str, by: &str) -> Result<usize> {
        {
            let mut state = self.state.lock().await;
            let state = state.as_mut().ok_or_else(stopped)?;
            self.reread_registrations(state).await?;
            let known = state.mounted.iter().find(|mounted| mounted.server.name == name);
            if let Some(gateway) = state
                .setup
                .stdio_gateway
                .as_ref()
                .filter(|_| known.is_none_or(|known| known.server.start != StartMode::Eager))
            {
                logical::check_server_name(name)?;
                let like = gateway.server(name, true);
                if let Some(Mounted { server: other, .. }) =
                    state.mounted.iter().find(|Mounted { server, .. }| server.name != name && clash(server, &like))
                {
                    return Err(Error::Conflict(format!(
                        "the prefix {} belongs to the server {}; set another in MCP_STDIO_SERVER_PREFIX_OVERRIDES",
                        like.prefix, other.name
                    )));
                }
                let url = gateway.placeholder_url.clone();
                self.store(state, Registration::Logical { name: name.into(), prefix: None }, None, url, by).await?;
            }
        }
        self.pipeline.catalog.sync(name).await
    }

    pub async fn close_all(&self) {
        close(self.state.lock().await.take().map(|state| state.mounted).unwrap_or_default()).await;
        let _ = self.pipeline.catalog.set_mounts(Vec::new()).await;
    }
}

fn check_names(setup: &Setup) -> Result<()> {
    let gateway = setup.stdio_gateway.iter().map(|gateway| &*gateway.default_server);
    let mut names: Vec<_> = setup.servers.iter().map(Server::name).chain(gateway).collect();
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::Invalid(format!("two servers are named {}; rename one", pair[0]))),
        None => Ok(()),
    }
}

fn without(mut all: Vec<Mounted>, others: &[Mounted]) -> Vec<Mounted> {
    all.retain(|one| !others.iter().any(|other| Arc::ptr_eq(&one.mount, &other.mount)));
    all
}

async fn close(retired: Vec<Mounted>) {
    for mounted in retired {
        mounted.mount.server.close().await;
    }
}

fn wanted(setup: &Setup, registered: &[Registration]) -> Vec<Server> {
    let gateway = setup.stdio_gateway.as_ref();
    let mut servers = setup.servers.clone();
    servers.extend(gateway.map(|gateway| gateway.server(&gateway.default_server, false)));
    let registered = registered.iter().filter(|_| setup.takes_registered);
    add_registered(&mut servers, registered.filter_map(|registration| registration.server(gateway)));
    servers
}

async fn follow_other_nodes(registry: Weak<ServerRegistry>) {
    loop {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        let Some(registry) = registry.upgrade() else { return };
        // This first read is made without the lock, so that a slow database does not hold up a reload.
        let read = registry.pipeline.ledger.registered_servers::<Registration>().await;
        let mut state = registry.state.lock().await;
        let Some(state) = state.as_mut() else { return };
        let followed = match read {
            Ok(registered) if registered != state.registered => registry.reread_registrations(state).await,
            other => other.map(drop),
        };
        if let Err(error) = followed {
            log::debug!("cannot read the registered servers: {error}");
        }
    }
}
