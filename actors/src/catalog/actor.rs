//! The Catalog actor. It owns the server listings, and publishes an index that calls read without messaging it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ArbiterHandle, AsyncContext, Context, Handler, SpawnHandle, WrapFuture};
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::refresher::{ListRequest, ListResult, ListingRefresher};
use super::server_listing::Descriptors;
use super::{Index, ListingState, Mount, Notice, ServerListing, StartMode};
use crate::ledger::Ledger;
use crate::types::error::{Error, Result};
use crate::types::tool::Kind;
use crate::util::lock::Lock;
use crate::util::supervise::{Supervised, message};

/// How long a list request waits for a starting server. A slower server causes a list-changed notice once it is ready.
pub(crate) const DEFAULT_STARTUP_WAIT: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub(crate) struct Catalog {
    actor: Supervised<CatalogActor>,
    pub(super) index: watch::Receiver<Arc<Index>>,
    notices: broadcast::Sender<Notice>,
    pub(super) startup_wait: Arc<Lock<Duration>>,
}

impl Catalog {
    pub fn start(arbiter: &ArbiterHandle, ledger: Ledger) -> Self {
        let (published, index) = watch::channel(Arc::default());
        let notices = broadcast::Sender::new(1024);
        let startup_wait = Arc::new(Lock::new(DEFAULT_STARTUP_WAIT));
        let (announce, wait) = (notices.clone(), startup_wait.clone());
        let create = move || CatalogActor {
            ledger: ledger.clone(),
            published: published.clone(),
            notices: announce.clone(),
            refreshers: HashMap::new(),
            startup_wait: wait.clone(),
        };
        Self { actor: Supervised::start("Catalog", arbiter, create), index, notices, startup_wait }
    }

    pub fn set_startup_wait(&self, wait: Duration) {
        *self.startup_wait.lock() = wait;
    }

    pub fn index(&self) -> Arc<Index> {
        self.index.borrow().clone()
    }

    pub fn notices(&self) -> broadcast::Receiver<Notice> {
        self.notices.subscribe()
    }

    pub fn announce(&self, notice: Notice) {
        let _ = self.notices.send(notice);
    }

    pub fn notify_all_lists_changed(&self) {
        Kind::ALL.into_iter().for_each(|kind| self.announce(Notice::ListChanged(kind)));
    }

    /// Replaces the set of servers. A mount that was already present keeps its listing and its refresher.
    pub async fn set_mounts(&self, mounts: Vec<Arc<Mount>>) -> Result<()> {
        Ok(self.actor.ask(SetMounts(mounts)).await?)
    }

    /// Lists a server now, and returns its number of tools.
    pub async fn sync(&self, server: &str) -> Result<usize> {
        let listed = self
            .request(server.into(), true)
            .await
            .ok_or_else(|| Error::NotFound(format!("there is no server named {server}")))?;
        let descriptors =
            listed.map_err(|error| Error::Unavailable(format!("the server {server} could not be listed: {error}")))?;
        Ok(self.index().server_listing(server).map_or(0, |listing| descriptors.tool_count(&listing.mount)))
    }

    pub(super) async fn request(&self, server: Arc<str>, fresh: bool) -> Option<ListResult> {
        let (done, listed) = oneshot::channel();
        self.actor.tell(List { server, request: ListRequest { done: Some(done), fresh } });
        listed.await.ok()
    }
}

struct CatalogActor {
    ledger: Ledger,
    /// The current index. The actor also restores its state from this after a panic.
    published: watch::Sender<Arc<Index>>,
    notices: broadcast::Sender<Notice>,
    refreshers: HashMap<Arc<str>, (SpawnHandle, mpsc::UnboundedSender<ListRequest>)>,
    startup_wait: Arc<Lock<Duration>>,
}

impl Actor for CatalogActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        for listing in self.listings() {
            self.start_refresher(&listing, context);
        }
    }
}

impl CatalogActor {
    fn listings(&self) -> Vec<ServerListing> {
        self.published.borrow().listings.clone()
    }

    fn publish(&self, listings: Vec<ServerListing>) {
        self.published.send_replace(Arc::new(Index::of(listings)));
    }

    fn start_refresher(&mut self, listing: &ServerListing, context: &mut Context<Self>) {
        let (requests, inbox) = mpsc::unbounded_channel();
        if !matches!(listing.state, ListingState::Unlisted) {
            let _ = requests.send(ListRequest { done: None, fresh: false });
        }
        let (mount, address) = (listing.mount.clone(), context.address());
        let refresher =
            ListingRefresher { mount: mount.clone(), ledger: self.ledger.clone(), notices: self.notices.clone() };
        let publish =
            async move |listed, announced| _ = address.send(Refresh { mount: mount.clone(), listed, announced }).await;
        let task = context.spawn(refresher.run(inbox, publish).into_actor(self));
        self.refreshers.insert(listing.mount.name.clone(), (task, requests));
    }
}

struct SetMounts(Vec<Arc<Mount>>);
message!(SetMounts => ());

impl Handler<SetMounts> for CatalogActor {
    type Result = ();

    fn handle(&mut self, SetMounts(mounts): SetMounts, context: &mut Context<Self>) {
        let (mut unchanged, retired): (Vec<_>, Vec<_>) = self
            .listings()
            .into_iter()
            .partition(|listing| mounts.iter().any(|mount| Arc::ptr_eq(mount, &listing.mount)));
        for (task, _) in retired.iter().filter_map(|listing| self.refreshers.remove(&listing.mount.name)) {
            context.cancel_future(task);
        }
        let to_listing =
            |mount: Arc<Mount>| match unchanged.iter().position(|listing| Arc::ptr_eq(&mount, &listing.mount)) {
                Some(position) => unchanged.swap_remove(position),
                None => {
                    let state = if mount.start == StartMode::Eager {
                        ListingState::Listing(Instant::now())
                    } else {
                        ListingState::Unlisted
                    };
                    let listing = ServerListing { mount, state };
                    self.start_refresher(&listing, context);
                    listing
                }
            };
        let listings = mounts.into_iter().map(to_listing).collect();
        self.publish(listings);
    }
}

struct List {
    server: Arc<str>,
    request: ListRequest,
}
message!(List => ());

impl Handler<List> for CatalogActor {
    type Result = ();

    fn handle(&mut self, List { server, request }: List, _: &mut Context<Self>) {
        let Some((_, requests)) = self.refreshers.get(&server) else { return };
        let _ = requests.send(request);
        let mut listings = self.listings();
        if let Some(listing) = listings
            .iter_mut()
            .find(|listing| listing.mount.name == server && matches!(listing.state, ListingState::Unlisted))
        {
            listing.state = ListingState::Listing(Instant::now());
            self.publish(listings);
        }
    }
}

struct Refresh {
    mount: Arc<Mount>,
    listed: ListResult,
    announced: [bool; 3],
}
message!(Refresh => ());

impl Handler<Refresh> for CatalogActor {
    type Result = ();

    fn handle(&mut self, Refresh { mount, listed, announced }: Refresh, _: &mut Context<Self>) {
        let mut listings = self.listings();
        let Some(listing) = listings.iter_mut().find(|listing| Arc::ptr_eq(&listing.mount, &mount)) else {
            return;
        };
        let was_awaited = matches!(listing.state, ListingState::Listing(since) if since.elapsed() < *self.startup_wait.lock() && mount.start != StartMode::OnSync);
        let before = listing.descriptors().cloned();
        match &listed {
            Ok(descriptors) if before.is_none() => {
                log::info!("server {} offers {} tools", mount.name, descriptors.tool_count(&mount));
                if !descriptors.withheld_management.is_empty() {
                    log::warn!(
                        "server {}: {} of Docker's gateway can go round the rules, so they are withheld; see only_tools in the docs",
                        mount.name,
                        descriptors.withheld_management.join(", ")
                    );
                }
            }
            Err(error) if listing.error() != Some(error) => {
                log::warn!("server {} could not be listed: {error}", mount.name)
            }
            _ => {}
        }
        listing.state = match (listed.clone(), before.clone()) {
            (Ok(descriptors), _) => ListingState::Listed(descriptors, None),
            (Err(error), Some(before)) => ListingState::Listed(before, Some(error)),
            (Err(error), None) => ListingState::Failed(error),
        };
        self.publish(listings);
        let Ok(descriptors) = listed else { return };
        let before = before.unwrap_or_else(|| Arc::new(Descriptors::default()));
        for kind in Kind::ALL
            .into_iter()
            .filter(|kind| !was_awaited && (announced[*kind as usize] || descriptors.differ_in(&before, *kind)))
        {
            let _ = self.notices.send(Notice::ListChanged(kind));
        }
    }
}
