//! Reads new events from every node's chain, with one cursor per chain.

use std::time::{Duration, Instant};

use crate::ledger::{Chain, Chains, Cursors, EventId, Ledger, StoredEvent};
use crate::types::error::Result;
use crate::types::ids::NodeId;

/// How often all chains are scanned. Other scans cover only live and new nodes, so they miss a node that rejoined and
/// left again between two scans.
const FULL_SCAN_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Follower {
    ledger: Ledger,
    cursors: Cursors,
    /// The nodes that were live or had unread events at the last scan.
    watched: Vec<NodeId>,
    newest: NodeId,
    last_full_scan: Option<Instant>,
    /// The number of unread events at the last scan.
    pub behind: i64,
}

impl Follower {
    pub fn new(ledger: Ledger, cursors: Cursors) -> Self {
        Self { ledger, cursors, watched: Vec::new(), newest: NodeId(0), last_full_scan: None, behind: 0 }
    }

    fn cursor(&self, chain: &Chain) -> EventId {
        self.cursors.get(&chain.node).map_or(chain.tail.id, |cursor| chain.tail.id.max(*cursor))
    }

    /// Returns the chains that have unread events.
    async fn scan(&mut self) -> Result<Vec<Chain>> {
        let is_due = self.last_full_scan.is_none_or(|then| then.elapsed() > FULL_SCAN_INTERVAL);
        let which = if is_due {
            Chains::From(NodeId(0), i32::MAX as usize)
        } else {
            Chains::Active(self.watched.clone(), self.newest)
        };
        let mut chains = self.ledger.chains(which).await?;
        self.last_full_scan = if is_due { Some(Instant::now()) } else { self.last_full_scan };
        self.newest = chains.iter().map(|chain| chain.node).fold(self.newest, NodeId::max);
        self.watched = chains
            .iter()
            .filter(|chain| chain.is_live || chain.head > self.cursor(chain))
            .map(|chain| chain.node)
            .collect();
        chains.retain(|chain| chain.head > self.cursor(chain));
        self.behind = chains.iter().map(|chain| chain.head.position() - self.cursor(chain).position()).sum();
        Ok(chains)
    }

    /// Returns up to about `limit` unread events, and the cursors after them. The same events are returned again until
    /// those cursors are passed to [`Follower::advance`].
    pub async fn unread(&mut self, limit: usize) -> Result<(Vec<StoredEvent>, Cursors)> {
        let (chains, mut events, mut read) = (self.scan().await?, Vec::new(), Cursors::new());
        // Split the limit between the chains, so that a busy chain cannot starve the others.
        let share = (limit / chains.len().max(1)).max(10);
        for chain in chains.iter().take(limit.div_ceil(share)) {
            let batch = self.ledger.events(Some(self.cursor(chain)), Some(chain.head), share).await?;
            read.insert(chain.node, batch.last().map_or(chain.head, |last| last.id));
            events.extend(batch);
        }
        Ok((events, read))
    }

    pub fn advance(&mut self, read: Cursors) {
        self.cursors.extend(read);
    }

    /// Skips all but the last `kept` events of each chain.
    pub async fn skip_ahead(&mut self, kept: i64) -> Result<()> {
        for chain in self.scan().await? {
            self.cursors.insert(chain.node, self.cursor(&chain).at_most_behind(chain.head, kept));
        }
        Ok(())
    }
}
