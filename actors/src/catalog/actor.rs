//! The Catalog actor: it owns the shelves, and publishes an index that calls read in place.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ArbiterHandle, AsyncContext, Context, Handler, SpawnHandle, WrapFuture};
use futures_util::future::join_all;
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::keeper::{Keeper, Listed, Order};
use super::shelf::Offers;
use super::{Index, Mount, Notice, Resolution, Shelf, Start, Stock};
use crate::ledger::Ledger;
use crate::types::error::{Error, Result};
use crate::types::tool::Kind;
use crate::util::supervise::{Supervised, message};

/// How long a list waits for a server that is starting. One that takes longer is announced when it arrives.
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
            keepers: HashMap::new(),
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

    pub fn announce_all_changed(&self) {
        Kind::ALL.into_iter().for_each(|kind| self.announce(Notice::ListChanged(kind)));
    }

    /// Makes these the servers. A mount that was there before is left undisturbed.
    pub async fn arrange(&self, mounts: Vec<Arc<Mount>>) -> Result<()> {
        Ok(self.actor.ask(Arrange(mounts)).await?)
    }

    /// Lists a server now, and gives its number of tools.
    pub async fn sync(&self, server: &str) -> Result<usize> {
        let listed = self
            .order(server.into(), true)
            .await
            .ok_or_else(|| Error::NotFound(format!("there is no server named {server}")))?;
        let offers =
            listed.map_err(|error| Error::Unavailable(format!("the server {server} could not be listed: {error}")))?;
        Ok(self.index().shelf(server).map_or(0, |shelf| offers.tool_count(&shelf.mount)))
    }

    async fn order(&self, server: Arc<str>, fresh: bool) -> Option<Listed> {
        let (done, listed) = oneshot::channel();
        self.actor.tell(List { server, order: Order { done: Some(done), fresh } });
        listed.await.ok()
    }

    /// The index, once the servers that are starting have had a short while.
    pub async fn settled_index(&self) -> Arc<Index> {
        let index = self.index();
        join_all(index.shelves.iter().map(|shelf| self.wait_briefly(shelf))).await;
        self.index()
    }

    pub async fn wait_briefly(&self, shelf: &Shelf) {
        let patience = match shelf.stock {
            Stock::Listing(since) => STARTUP_WAIT.saturating_sub(since.elapsed()),
            Stock::Unlisted if shelf.mount.start != Start::OnSync => STARTUP_WAIT,
            _ => return,
        };
        if !patience.is_zero() {
            let _ = tokio::time::timeout(patience, self.order(shelf.mount.name.clone(), false)).await;
        }
    }

    /// Finds where a name leads, first waiting for the servers that it might belong to.
    pub async fn resolve(&self, kind: Kind, name: &str) -> Resolution {
        loop {
            let index = self.index();
            if let Some(item) = index.listed(kind, name) {
                return Resolution::Found(item.target());
            }
            let candidates = index.unlisted_candidates(kind, name);
            match candidates[..] {
                [only] if kind != Kind::Resource => {
                    // Waiting counts against the server's bound, so that one that never starts gathers no crowd.
                    let Ok(_place) = only.mount.slots.try_acquire() else { break };
                    let listed =
                        tokio::time::timeout(only.mount.timeout, self.order(only.mount.name.clone(), false)).await;
                    let replaced = || {
                        self.index().shelf(&only.mount.name).is_some_and(|now| !Arc::ptr_eq(&now.mount, &only.mount))
                    };
                    if matches!(listed, Ok(None)) && replaced() {
                        continue;
                    }
                }
                _ => drop(join_all(candidates.iter().map(|shelf| self.wait_briefly(shelf))).await),
            }
            break;
        }
        self.index().resolve(kind, name)
    }
}

struct CatalogActor {
    ledger: Ledger,
    /// Also what the actor starts again from after a panic.
    published: watch::Sender<Arc<Index>>,
    notices: broadcast::Sender<Notice>,
    keepers: HashMap<Arc<str>, (SpawnHandle, mpsc::UnboundedSender<Order>)>,
}

impl Actor for CatalogActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        for shelf in self.shelves() {
            self.keep(&shelf, context);
        }
    }
}

impl CatalogActor {
    fn shelves(&self) -> Vec<Shelf> {
        self.published.borrow().shelves.clone()
    }

    fn publish(&self, shelves: Vec<Shelf>) {
        self.published.send_replace(Arc::new(Index::of(shelves)));
    }

    fn keep(&mut self, shelf: &Shelf, context: &mut Context<Self>) {
        let (orders, inbox) = mpsc::unbounded_channel();
        if !matches!(shelf.stock, Stock::Unlisted) {
            let _ = orders.send(Order { done: None, fresh: false });
        }
        let (mount, address) = (shelf.mount.clone(), context.address());
        let keeper = Keeper { mount: mount.clone(), ledger: self.ledger.clone(), notices: self.notices.clone() };
        let publish =
            async move |listed, announced| _ = address.send(Restock { mount: mount.clone(), listed, announced }).await;
        let task = context.spawn(keeper.run(inbox, publish).into_actor(self));
        self.keepers.insert(shelf.mount.name.clone(), (task, orders));
    }
}

struct Arrange(Vec<Arc<Mount>>);
message!(Arrange => ());

impl Handler<Arrange> for CatalogActor {
    type Result = ();

    fn handle(&mut self, Arrange(mounts): Arrange, context: &mut Context<Self>) {
        let (mut kept, retired): (Vec<_>, Vec<_>) =
            self.shelves().into_iter().partition(|shelf| mounts.iter().any(|mount| Arc::ptr_eq(mount, &shelf.mount)));
        for (task, _) in retired.iter().filter_map(|shelf| self.keepers.remove(&shelf.mount.name)) {
            context.cancel_future(task);
        }
        let shelve = |mount: Arc<Mount>| match kept.iter().position(|shelf| Arc::ptr_eq(&mount, &shelf.mount)) {
            Some(place) => kept.swap_remove(place),
            None => {
                let stock = if mount.start == Start::AtOnce { Stock::Listing(Instant::now()) } else { Stock::Unlisted };
                let shelf = Shelf { mount, stock };
                self.keep(&shelf, context);
                shelf
            }
        };
        let shelves = mounts.into_iter().map(shelve).collect();
        self.publish(shelves);
    }
}

struct List {
    server: Arc<str>,
    order: Order,
}
message!(List => ());

impl Handler<List> for CatalogActor {
    type Result = ();

    fn handle(&mut self, List { server, order }: List, _: &mut Context<Self>) {
        let Some((_, orders)) = self.keepers.get(&server) else { return };
        let _ = orders.send(order);
        let mut shelves = self.shelves();
        if let Some(shelf) =
            shelves.iter_mut().find(|shelf| shelf.mount.name == server && matches!(shelf.stock, Stock::Unlisted))
        {
            shelf.stock = Stock::Listing(Instant::now());
            self.publish(shelves);
        }
    }
}

struct Restock {
    mount: Arc<Mount>,
    listed: Listed,
    announced: [bool; 3],
}
message!(Restock => ());

impl Handler<Restock> for CatalogActor {
    type Result = ();

    fn handle(&mut self, Restock { mount, listed, announced }: Restock, _: &mut Context<Self>) {
        let mut shelves = self.shelves();
        let Some(shelf) = shelves.iter_mut().find(|shelf| Arc::ptr_eq(&shelf.mount, &mount)) else { return };
        let was_awaited = matches!(shelf.stock, Stock::Listing(since) if since.elapsed() < STARTUP_WAIT && mount.start != Start::OnSync);
        let before = shelf.offers().cloned();
        match &listed {
            Ok(offers) if before.is_none() => {
                log::info!("server {} offers {} tools", mount.name, offers.tool_count(&mount))
            }
            Err(error) if shelf.error() != Some(error) => {
                log::warn!("server {} could not be listed: {error}", mount.name)
            }
            _ => {}
        }
        shelf.stock = match (listed.clone(), before.clone()) {
            (Ok(offers), _) => Stock::Listed(offers, None),
            (Err(error), Some(before)) => Stock::Listed(before, Some(error)),
            (Err(error), None) => Stock::Failed(error),
        };
        self.publish(shelves);
        let Ok(offers) = listed else { return };
        let before = before.unwrap_or_else(|| Arc::new(Offers::default()));
        for kind in Kind::ALL
            .into_iter()
            .filter(|kind| !was_awaited && (announced[*kind as usize] || offers.differ_in(&before, *kind)))
        {
            let _ = self.notices.send(Notice::ListChanged(kind));
        }
    }
}
