//! This node's lease, and cleanup after nodes that have lost theirs.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::presence::NodeLockFile;
use super::{Lease, RENEW_INTERVAL};
use crate::ledger::{LEASE_DURATION, Ledger, Renewal};
use crate::types::error::Result;
use crate::types::time::Timestamp;
use crate::util::lock::Lock;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct NodeLease {
    ledger: Ledger,
    lock_file: Option<NodeLockFile>,
    /// The period in which this node may expire other nodes' leases. After a machine suspend, every lease looks lapsed.
    /// The period therefore ends with this node's own lease, and after a lapse it starts one lease duration later,
    /// which gives the other nodes time to renew.
    may_expire_peers: Lock<Range<Timestamp>>,
}

impl NodeLease {
    /// `folder` is where the nodes of one machine keep their lock files.
    pub fn new(ledger: Ledger, folder: Option<PathBuf>) -> Self {
        let lock_file = folder.and_then(|folder| {
            NodeLockFile::create(folder.join(ledger.database_id()), ledger.node())
                .inspect_err(|error| {
                    log::warn!(
                        "cannot keep a lock file in {}: {error}; recovery will take up to {LEASE_DURATION:?}",
                        folder.display()
                    )
                })
                .ok()
        });
        Self { ledger, lock_file, may_expire_peers: Lock::default() }
    }

    /// Tells the commands of this machine where this node serves.
    pub async fn advertise(&self, url: String) -> Result<()> {
        if let Some(Err(error)) =
            self.lock_file.as_ref().map(|file| file.announce(self.ledger.node(), self.ledger.database(), &url))
        {
            log::debug!("commands will have to find this server in the database: {error}");
        }
        self.ledger.advertise(url).await
    }

    async fn renew_and_clean_up(&self) -> Result<()> {
        let began = Timestamp::now();
        let renewal = self.ledger.renew_lease().await?;
        self.lock_file.iter().for_each(NodeLockFile::renew);
        {
            let mut period = self.may_expire_peers.lock();
            *period =
                if renewal == Renewal::Lapsed { began + LEASE_DURATION } else { period.start }..began + LEASE_DURATION;
        }
        self.expire_dead_peers().await?;
        self.ledger.store_tally().await?;
        self.ledger.discard_expired().await
    }

    /// Looks for lapsed leases between renewals too, so that orphaned work waits little longer than one lease.
    pub async fn watch_peers(&self) {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let _ = self.expire_dead_peers().await;
        }
    }

    async fn expire_dead_peers(&self) -> Result<()> {
        for peer in self.ledger.peers().await? {
            let lock_file = self.lock_file.as_ref().filter(|lock_file| lock_file.is_alive(peer.id) == Some(false));
            if lock_file.is_none() && !(peer.lapsed && self.may_expire_peers.lock().contains(&Timestamp::now())) {
                continue;
            }
            if let Some(running) = self.ledger.declare_dead(&peer).await? {
                log::warn!("node {} is gone; {running} of its calls were running and are now UNKNOWN", peer.id);
                lock_file.inspect(|lock_file| lock_file.remove(peer.id));
            }
        }
        Ok(())
    }
}

impl Lease for NodeLease {
    type Grant = ();
    const MAX_RETRY_DELAY: Duration = RENEW_INTERVAL;

    fn acquire(&self) -> BoxFuture<'_, Result<(), String>> {
        self.renew(())
    }

    fn renew(&self, (): ()) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async { self.renew_and_clean_up().await.map_err(|error| error.to_string()) })
    }

    fn release(&self, (): ()) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let _ = self.ledger.store_tally().await;
            match self.ledger.release_lease().await {
                Ok(()) => self.lock_file.iter().for_each(|lock_file| lock_file.remove(self.ledger.node())),
                Err(error) => log::warn!("could not release this node's lease, which will lapse by itself: {error}"),
            }
        })
    }
}
