//! The set of servers: those configured and those registered, kept mounted as either changes.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Mutex;

use super::mounting::MountFactory;
use super::registration::Registration;
use super::server::Provenance;
use super::{HttpRegistration, Server, Setup, logical};
use crate::catalog::{Catalog, Mount, StartMode};
use crate::ledger::Ledger;
use crate::types::error::{Error, Result};
use crate::types::principal::Principal;

/// How soon a server that was registered on another node appears on this one.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const MAX_REGISTERED: usize = 128;

pub(super) struct ServerRegistry {
    catalog: Catalog,
    ledger: Ledger,
    own_files: Vec<PathBuf>,
    /// `None` once dismantled.
    state: Mutex<Option<State>>,
}

struct State {
    setup: Setup,
    registered: Vec<Registration>,
    mounted: Vec<(Server, Arc<Mount>)>,
    factory: MountFactory,
}

fn stopped() -> Error {
    Error::Unavailable("Sentinel is shutting down".into())
}

impl ServerRegistry {
    pub fn start(catalog: Catalog, ledger: Ledger, own_files: Vec<PathBuf>, factory: MountFactory) -> Arc<Self> {
        let state = State { setup: Setup::default(), registered: Vec::new(), mounted: Vec::new(), factory };
        let registry = Arc::new(Self { catalog, ledger, own_files, state: Mutex::new(Some(state)) });
        tokio::spawn(follow_other_nodes(Arc::downgrade(&registry)));
        registry
    }

    pub async fn configure(&self, setup: Setup) -> Result<()> {
        let mut names: Vec<_> = setup
            .servers
            .iter()
            .map(Server::name)
            .chain(setup.stdio_gateway.iter().map(|gateway| &*gateway.default_server))
            .collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::Invalid(format!("two servers are named {}; rename one", pair[0])));
        }
        let registered = self.ledger.registered_servers().await?;
        let mut state = self.state.lock().await;
        let state = state.as_mut().ok_or_else(stopped)?;
        let hidden: Arc<[PathBuf]> = self.own_files.iter().chain(&setup.hidden).cloned().collect();
        if (setup.max_message_size, &hidden) != (state.factory.max_message_size, &state.factory.hidden) {
            let is_outdated = |(server, _): &mut (Server, _)| {
                setup.max_message_size != state.factory.max_message_size || server.hides_own_files()
            };
            close(state.mounted.extract_if(.., is_outdated).collect()).await;
        }
        (state.factory.max_message_size, state.factory.hidden) = (setup.max_message_size, hidden);
        (state.setup, state.registered) = (setup, registered);
        self.set_mounts(state).await
    }

    async fn set_mounts(&self, state: &mut State) -> Result<()> {
        let wanted = wanted(&state.setup, &state.registered);
        let stored = self.ledger.ensure_servers(wanted.iter().map(|server| server.name.clone()).collect()).await?;
        let mut mounted = Vec::new();
        for (server, stored) in wanted.into_iter().zip(stored) {
            // When a server first starts makes no difference to one that is mounted already.
            let unchanged =
                state.mounted.iter().find(|(before, _)| Server { start: server.start, ..before.clone() } == server);
            let mount = match unchanged {
                Some((_, mount)) => mount.clone(),
                None => Arc::new(state.factory.mount(&server, stored, self.ledger.keys()).await?),
            };
            mounted.push((server, mount));
        }
        self.catalog.set_mounts(mounted.iter().map(|(_, mount)| mount.clone()).collect()).await?;
        let mut retired = std::mem::replace(&mut state.mounted, mounted);
        retired.retain(|(_, old)| !state.mounted.iter().any(|(_, mount)| Arc::ptr_eq(old, mount)));
        close(retired).await;
        Ok(())
    }

    async fn reread_registrations(&self, state: &mut State) -> Result<()> {
        let registered = self.ledger.registered_servers().await?;
        if registered != state.registered {
            state.registered = registered;
            self.set_mounts(state).await?;
            self.catalog.notify_all_lists_changed();
        }
        Ok(())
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
        self.ledger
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
            state.mounted.iter().map(|(server, _)| server).filter(|server| clash(server, &like)).collect();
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
            let known = state.mounted.iter().find(|(server, _)| server.name == name);
            if let Some(gateway) = state
                .setup
                .stdio_gateway
                .as_ref()
                .filter(|_| known.is_none_or(|(server, _)| server.start != StartMode::Eager))
            {
                logical::check_server_name(name)?;
                let like = gateway.server(name, true);
                if let Some((other, _)) =
                    state.mounted.iter().find(|(server, _)| server.name != name && clash(server, &like))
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
        self.catalog.sync(name).await
    }

    pub async fn close_all(&self) {
        close(self.state.lock().await.take().map(|state| state.mounted).unwrap_or_default()).await;
        let _ = self.catalog.set_mounts(Vec::new()).await;
    }
}

async fn close(retired: Vec<(Server, Arc<Mount>)>) {
    for (_, mount) in retired {
        mount.server.close().await;
    }
}

fn clash(one: &Server, other: &Server) -> bool {
    one.name == other.name || (one.prefix == other.prefix && !one.prefix.is_empty())
}

/// A registered server takes the place of an implied one, and gives way to a configured one.
fn wanted(setup: &Setup, registered: &[Registration]) -> Vec<Server> {
    let gateway = setup.stdio_gateway.as_ref();
    let mut servers = setup.servers.clone();
    servers.extend(gateway.map(|gateway| gateway.server(&gateway.default_server, false)));
    for server in
        registered.iter().filter(|_| setup.takes_registered).filter_map(|registration| registration.server(gateway))
    {
        if !servers.iter().any(|other| other.provenance == Provenance::Configured && clash(other, &server)) {
            servers.retain(|other| !clash(other, &server));
            servers.push(server);
        }
    }
    servers
}

async fn follow_other_nodes(registry: Weak<ServerRegistry>) {
    loop {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        let Some(registry) = registry.upgrade() else { return };
        let mut state = registry.state.lock().await;
        let Some(state) = state.as_mut() else { return };
        if let Err(error) = registry.reread_registrations(state).await {
            log::debug!("cannot read the registered servers: {error}");
        }
    }
}
