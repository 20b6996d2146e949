//! This node's lease, and clearing up after nodes that have lost theirs.

mod presence;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use crate::error::Result;
use crate::lease::{Lease, RENEW_EVERY};
use crate::ledger::{LEASE, Ledger, Standing};
use crate::lock::Lock;
use presence::Presence;

pub(crate) struct NodeLease {
    ledger: Ledger,
    presence: Option<Presence>,
    /// After a sleep everybody's lease looks lapsed, so the others get one lease to renew theirs.
    judge_from: Lock<Instant>,
}

impl NodeLease {
    /// `folder` is where the nodes of one machine keep their lock files.
    pub fn new(ledger: Ledger, folder: Option<PathBuf>) -> Self {
        let presence = folder.and_then(|folder| {
            Presence::announce(folder.join(ledger.database_id()), ledger.node())
                .inspect_err(|error| {
                    log::warn!(
                        "cannot keep a lock file in {}: {error}; recovery will take up to {LEASE:?}",
                        folder.display()
                    )
                })
                .ok()
        });
        Self { ledger, presence, judge_from: Lock::new(Instant::now()) }
    }

    async fn keep(&self) -> Result<()> {
        if self.ledger.renew_lease().await? == Standing::Lapsed {
            *self.judge_from.lock() = Instant::now() + LEASE;
        }
        let may_judge = Instant::now() >= *self.judge_from.lock();
        for peer in self.ledger.peers().await? {
            let presence = self.presence.as_ref().filter(|presence| presence.is_alive(peer.id) == Some(false));
            if presence.is_none() && !(may_judge && peer.lapsed) {
                continue;
            }
            if let Some(running) = self.ledger.bury(&peer).await? {
                log::warn!("node {} is gone; {running} of its calls were running and are now UNKNOWN", peer.id);
                presence.inspect(|presence| presence.forget(peer.id));
            }
        }
        self.ledger.discard_expired().await
    }

    /// Where a live `serve` of this machine listens, newest first.
    pub async fn serving_peers(&self) -> Result<Vec<String>> {
        let is_here = |node| self.presence.as_ref().is_some_and(|presence| presence.is_alive(node) == Some(true));
        let peers = self.ledger.peers().await?.into_iter();
        Ok(peers.filter(|peer| !peer.lapsed && is_here(peer.id)).filter_map(|peer| peer.url).collect())
    }
}

impl Lease for NodeLease {
    type Grant = ();
    const LONGEST_RETRY: Duration = RENEW_EVERY;

    fn acquire(&self) -> BoxFuture<'_, Result<(), String>> {
        self.renew(())
    }

    fn renew(&self, (): ()) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async { self.keep().await.map_err(|error| error.to_string()) })
    }

    fn release(&self, (): ()) -> BoxFuture<'_, ()> {
        Box::pin(async {
            match self.ledger.release_lease().await {
                Ok(()) => self.presence.iter().for_each(|presence| presence.forget(self.ledger.node())),
                Err(error) => log::warn!("could not release this node's lease, which will lapse by itself: {error}"),
            }
        })
    }
}
