//! The Catalog actor. It owns the server listings, and publishes an index that calls read without messaging it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ArbiterHandle, AsyncContext, Context, Handler, SpawnHandle, WrapFuture};
use futures_util::future::join_all;
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::refresher::{ListRequest, ListResult, ListingRefresher};
use super::server_listing::Descriptors;
use super::{Index, ListingState, Mount, Notice, Resolution, ServerListing, StartMode};
use crate::ledger::Ledger;
use crate::types::error::{Error, Result};
use crate::types::tool::Kind;
use crate::util::supervise::{Supervised, message};

/// How long a list request waits for a starting server. A slower server causes a list-changed notice once it is ready.
const STARTUP_WAIT: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub(crate) struct Catalog {
    actor: Supervised<CatalogActor>,
    index: watch::Receiver<Arc<Index>>,
    notices: broadcast::Sender<Notice>,
}

impl Catalog {
    pub fn start(arbiter: &ArbiterHandle, ledger: Ledger) -> Self {
        let (published, index) = watch::channel(Arc::default());
        let notices = broadcast::Sender::new(1024);
        let announce = notices.clone();
        let create = move || CatalogActor {
            ledger: ledger.clone(),
            published: published.clone(),
            notices: announce.clone(),
            refreshers: HashMap::new(),
        };
        Self { actor: Supervised::start("Catalog", arbiter, create), index, notices }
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

    async fn request(&self, server: Arc<str>, fresh: bool) -> Option<ListResult> {
        let (done, listed) = oneshot::channel();
        self.actor.tell(List { server, request: ListRequest { done: Some(done), fresh } });
        listed.await.ok()
    }

    /// Returns the index after waiting up to `STARTUP_WAIT` for servers that are starting.
    pub async fn index_after_startup(&self) -> Arc<Index> {
        let index = self.index();
        join_all(index.listings.iter().map(|listing| self.wait_for_startup(listing))).await;
        self.index()
    }

    pub async fn wait_for_startup(&self, listing: &ServerListing) {
        let timeout = match listing.state {
            ListingState::Listing(since) => STARTUP_WAIT.saturating_sub(since.elapsed()),
            ListingState::Unlisted if listing.mount.start != StartMode::OnSync => STARTUP_WAIT,
            _ => return,
        };
        if !timeout.is_zero() {
            let _ = tokio::time::timeout(timeout, self.request(listing.mount.name.clone(), false)).await;
        }
    }

    /// Resolves a name to its target, first waiting for any unlisted servers that might offer it.
    pub async fn resolve(&self, kind: Kind, name: &str) -> Resolution {
        loop {
            let index = self.index();
            if let Some(item) = index.listed(kind, name) {
                return Resolution::Found(item.target());
            }
            let candidates = index.unlisted_candidates(kind, name);
            match candidates[..] {
                [only] if kind != Kind::Resource => {
                    // Waiting counts against `max_in_flight`, so that calls cannot pile up on a server that never
                    // starts.
                    let Ok(_permit) = only.mount.slots.try_acquire() else { break };
                    let listed =
                        tokio::time::timeout(only.mount.timeout, self.request(only.mount.name.clone(), false)).await;
                    let replaced = || {
                        self.index()
                            .server_listing(&only.mount.name)
                            .is_some_and(|now| !Arc::ptr_eq(&now.mount, &only.mount))
                    };
                    if matches!(listed, Ok(None)) && replaced() {
                        continue;
                    }
                }
                _ => drop(join_all(candidates.iter().map(|listing| self.wait_for_startup(listing))).await),
            }
            break;
        }
        self.index().resolve(kind, name)
    }
}

struct CatalogActor {
    ledger: Ledger,
    /// The current index. The actor also restores its state from this after a panic.
    published: watch::Sender<Arc<Index>>,
    notices: broadcast::Sender<Notice>,
    refreshers: HashMap<Arc<str>, (SpawnHandle, mpsc::UnboundedSender<ListRequest>)>,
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
        let was_awaited = matches!(listing.state, ListingState::Listing(since) if since.elapsed() < STARTUP_WAIT && mount.start != StartMode::OnSync);
        let before = listing.descriptors().cloned();
        match &listed {
            Ok(descriptors) if before.is_none() => {
                log::info!("server {} offers {} tools", mount.name, descriptors.tool_count(&mount))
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
