//! A server that runs once for each principal or session, so that callers do not share its state.

mod accounts;
mod caller_name;
mod instance;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, broadcast};

use super::listing::CallHints;
use super::side_lists::SideLists;
use super::{Address, Gateways, McpServer, OAuth, SoleClient, Upstream};
use crate::protocol::json::Object;
use crate::protocol::mcp::{Answer, Client, RpcError, code};
use crate::types::principal::Principal;
use crate::types::tool::{
    Failure, Health, InstanceHealth, Listing, Reply, Request, Requester, ServerEvent, ServerState, ToolServer,
};
use crate::util::lock::Lock;
pub use caller_name::CALLER_NAME;
pub(super) use caller_name::of as safe_name;
use instance::{InUse, Instance, Key, Table};

/// Which callers share one copy of a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sharing {
    #[default]
    Shared,
    PerPrincipal,
    PerSession,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct InstanceSettings {
    pub sharing: Sharing,
    pub idle_timeout: Duration,
    pub max: usize,
}

impl Default for InstanceSettings {
    fn default() -> Self {
        Self { sharing: Sharing::Shared, idle_timeout: Duration::from_mins(30), max: 32 }
    }
}

pub(crate) struct Instances {
    /// What all the copies are made from. Its events are those that the catalog hears.
    upstream: Arc<Upstream>,
    address: Address,
    settings: InstanceSettings,
    oauth: Option<Arc<OAuth>>,
    listings: Mutex<accounts::Listings>,
    gateways: Gateways,
    hints: Arc<ArcSwap<CallHints>>,
    table: Arc<Table>,
    /// Held while an instance is made, so that two calls make only one.
    creating: Mutex<()>,
    /// The copy that belongs to no caller and only lists. It is kept only while one of its lists is late.
    lister: Lock<Option<Arc<McpServer>>>,
    last_waiting: Lock<Option<Principal>>,
    side_lists: [SideLists; 2],
    /// By URI and principal.
    watches: Lock<HashMap<(String, Arc<str>), Watch>>,
}

/// A number of watchers, and their instances, which stay until all of them have gone.
type Watch = (usize, Vec<InUse>);

impl Instances {
    pub fn new(
        gateways: Gateways,
        upstream: Arc<Upstream>,
        address: Address,
        settings: InstanceSettings,
        oauth: Option<Arc<OAuth>>,
    ) -> Self {
        Self {
            oauth,
            listings: Mutex::default(),
            upstream,
            address,
            settings,
            gateways,
            hints: Arc::default(),
            table: Arc::default(),
            creating: Mutex::default(),
            lister: Lock::default(),
            last_waiting: Lock::default(),
            side_lists: Default::default(),
            watches: Lock::default(),
        }
    }

    /// Without a principal, it makes the copy that only lists.
    async fn make(&self, principal: Option<&str>, client: Option<SoleClient>) -> Result<McpServer, Failure> {
        let Upstream { settings, secrets, sole_client, .. } = &*self.upstream;
        let upstream =
            Upstream::new(&self.upstream.name, settings.clone(), secrets.clone(), client.or(sole_client.clone()))
                .confined_by(self.upstream.jailer.clone())
                .signed_in(self.oauth.as_ref(), principal);
        let name = principal.map_or(caller_name::NOBODY.into(), caller_name::of);
        let address = caller_name::fill_in(&self.address, &name).map_err(Failure::NotSent)?;
        let server = McpServer::new(&self.gateways, upstream, address).await;
        Ok(server.map_err(|error| Failure::NotSent(error.to_string()))?.sharing_hints(self.hints.clone()))
    }

    /// Returns the caller's instance, which is made if there is none. A caller without a session gets its principal's.
    async fn of(&self, principal: &Principal, client: Option<&Arc<Client>>) -> Result<InUse, Failure> {
        let client = client.filter(|client| self.settings.sharing == Sharing::PerSession && client.session.is_some());
        let key = Key { principal: principal.shared_name(), session: client.and_then(|client| client.session.clone()) };
        if let Some(running) = self.table.take(&key) {
            return Ok(running);
        }
        let _creating = self.creating.lock().await;
        if let Some(running) = self.table.take(&key) {
            return Ok(running);
        }
        let InstanceSettings { idle_timeout, max, .. } = self.settings;
        if !self.table.make_room(&key, max) {
            let idle_timeout = humantime::format_duration(idle_timeout);
            return Err(Failure::NotSent(format!(
                "it has reached its limit of {max} instances (max_instances); one stops when it has been idle for {idle_timeout}"
            )));
        }
        let sole_client = client.map(|client| {
            let sole = SoleClient::default();
            sole.set(client.clone());
            sole
        });
        let server = self.make(Some(principal.name()), sole_client).await?;
        // The catalog shows the lister's lists, so it needs to hear of no change in one caller's.
        let owner = key.principal.clone();
        self.forward_events(&server, move |event| match event {
            ServerEvent::ResourceUpdated { uri, .. } => {
                Some(ServerEvent::ResourceUpdated { uri, only_for: Some(owner.clone()) })
            }
            ServerEvent::Log(..) => Some(event),
            _ => None,
        });
        let session_closed = client.and_then(|client| Some(client.channel.as_ref()?.closed()));
        Ok(Instance::add(&self.table, key, server, idle_timeout, session_closed))
    }

    fn forward_events(&self, server: &McpServer, select: impl Fn(ServerEvent) -> Option<ServerEvent> + Send + 'static) {
        let (Some(mut events), listeners) = (server.events(), self.upstream.events.clone()) else { return };
        tokio::spawn(async move {
            loop {
                match events.recv().await {
                    Ok(event) => drop(select(event).map(|event| listeners.send(event))),
                    Err(broadcast::error::RecvError::Closed) => return,
                    _ => {}
                }
            }
        });
    }

    async fn list_for_nobody(&self) -> Result<Listing, Failure> {
        let kept = self.lister.lock().take();
        let lister = match kept {
            Some(lister) => lister,
            None => {
                let lister = self.make(None, None).await?.sharing_side_lists(self.side_lists.clone());
                self.forward_events(&lister, |event| matches!(event, ServerEvent::Connected).then_some(event));
                Arc::new(lister)
            }
        };
        let listing = lister.list().await?;
        *self.lister.lock() = listing.is_partial.then_some(lister);
        Ok(listing)
    }
}

impl ToolServer for Instances {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(async move {
            if let Some(oauth) = self.oauth.as_ref().filter(|oauth| oauth.is_per_principal())
                && let Some(union) = self.list_accounts(oauth).await?
            {
                return Ok(union);
            }
            let listed = self.list_for_nobody().await;
            let waiting = self.last_waiting.lock().clone().filter(|_| caller_name::is_in(&self.address));
            let listing = match (listed, waiting) {
                // The server may need a folder that only real callers have. Their resources are not for all to see.
                (Err(_), Some(principal)) => {
                    let own = self.of(&principal, None).await?.server.list().await?;
                    Listing { resources: Vec::new(), is_partial: false, ..own }
                }
                (listed, _) => listed?,
            };
            // To list again would start a process each time.
            let is_child = matches!(self.address, Address::Child(_));
            Ok(Listing { lifetime: listing.lifetime.filter(|_| !is_child), ..listing })
        })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async move {
            let instance = self.of(&request.principal, request.payload.client.as_ref()).await?;
            instance.server.call(request).await
        })
    }

    fn abandon(&self, state: &str) {
        self.table.all().iter().for_each(|instance| instance.server.abandon(state));
    }

    fn complete<'a>(&'a self, params: Object<'a>, requester: Requester) -> BoxFuture<'a, Option<Answer>> {
        Box::pin(async move {
            let instance = self.of(&requester.principal, Some(&requester.client)).await.ok()?;
            instance.server.complete(params, requester).await
        })
    }

    fn watch(&self, uri: String, requester: Requester) -> BoxFuture<'_, Result<(), RpcError>> {
        Box::pin(async move {
            let instance = self.of(&requester.principal, Some(&requester.client)).await;
            let instance = instance.map_err(|failure| RpcError::new(code::NOT_CARRIED_OUT, failure.to_string()))?;
            let is_watching = |(_, all): &Watch| all.iter().any(|other| other.key == instance.key);
            let key = (uri.clone(), instance.key.principal.clone());
            let is_new = !self.watches.lock().get(&key).is_some_and(is_watching);
            if is_new {
                instance.server.watch(uri, requester).await?;
            }
            let mut watches = self.watches.lock();
            let (watchers, instances) = watches.entry(key).or_default();
            *watchers += 1;
            instances.extend(is_new.then_some(instance));
            Ok(())
        })
    }

    fn unwatch(&self, uri: &str, principal: &str) {
        let (mut watches, key) = (self.watches.lock(), (uri.into(), principal.into()));
        let Some((watchers, instances)) = watches.get_mut(&key) else { return };
        *watchers -= 1;
        if *watchers == 0 {
            instances.iter().for_each(|instance| instance.server.unwatch(uri, principal));
            watches.remove(&key);
        }
    }

    fn events(&self) -> Option<broadcast::Receiver<ServerEvent>> {
        Some(self.upstream.events.subscribe())
    }

    fn wanted_by(&self, principal: &Principal) {
        *self.last_waiting.lock() = Some(principal.clone());
    }

    fn request_health_check(&self, principal: &Principal) {
        let own = self.table.all().into_iter().filter(|instance| *instance.key.principal == *principal.name());
        own.for_each(|instance| instance.server.request_health_check(principal));
    }

    fn health(&self) -> Option<Health> {
        let describe = |instance: Arc<Instance>| InstanceHealth {
            principal: instance.key.principal.to_string(),
            session: instance.key.session.clone(),
            health: instance.server.health().unwrap_or(Health { state: ServerState::Ready, ..Health::default() }),
        };
        Some(Health {
            refused_hosts: self.upstream.refused_hosts(),
            instances: self.table.all().into_iter().map(describe).collect(),
            ..Health::default()
        })
    }
}
