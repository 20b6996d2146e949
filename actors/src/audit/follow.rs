//! Reading on from where one left off, in every node's chain.

use std::time::{Duration, Instant};

use crate::ledger::{Chain, Chains, Cursors, EventId, Ledger, StoredEvent};
use crate::types::error::Result;
use crate::types::ids::NodeId;

/// In between, only the chains of live and new nodes are looked at. This catches one that came back and left again.
const LOOK_AT_ALL_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Follower {
    ledger: Ledger,
    cursors: Cursors,
    /// The nodes that were alive, or had something unread, at the last look.
    watched: Vec<NodeId>,
    newest: NodeId,
    looked_at_all: Option<Instant>,
    /// How many events were unread at the last look.
    pub behind: i64,
}

impl Follower {
    pub fn new(ledger: Ledger, cursors: Cursors) -> Self {
        Self { ledger, cursors, watched: Vec::new(), newest: NodeId(0), looked_at_all: None, behind: 0 }
    }

    fn cursor(&self, chain: &Chain) -> EventId {
        self.cursors.get(&chain.node).map_or(chain.tail.id, |cursor| chain.tail.id.max(*cursor))
    }

    /// The chains that have unread events.
    async fn look(&mut self) -> Result<Vec<Chain>> {
        let is_due = self.looked_at_all.is_none_or(|then| then.elapsed() > LOOK_AT_ALL_INTERVAL);
        let which = if is_due {
            Chains::From(NodeId(0), i32::MAX as usize)
        } else {
            Chains::Active(self.watched.clone(), self.newest)
        };
        let mut chains = self.ledger.chains(which).await?;
        self.looked_at_all = if is_due { Some(Instant::now()) } else { self.looked_at_all };
        self.newest = chains.iter().map(|chain| chain.node).fold(self.newest, NodeId::max);
        self.watched = chains
            .iter()
            .filter(|chain| chain.is_live || chain.head > self.cursor(chain))
            .map(|chain| chain.node)
            .collect();
        chains.retain(|chain| chain.head > self.cursor(chain));
        self.behind = chains.iter().map(|chain| chain.head.place() - self.cursor(chain).place()).sum();
        Ok(chains)
    }

    /// Up to about `limit` events, and the cursors after them. They come again until those are given to [`Follower::advance`].
    pub async fn unread(&mut self, limit: usize) -> Result<(Vec<StoredEvent>, Cursors)> {
        let (chains, mut events, mut read) = (self.look().await?, Vec::new(), Cursors::new());
        // Each chain gets its share, so that a busy one keeps no other waiting.
        let share = (limit / chains.len().max(1)).max(10);
        for chain in chains.iter().take(limit.div_ceil(share)) {
            let some = self.ledger.events(Some(self.cursor(chain)), Some(chain.head), share).await?;
            read.insert(chain.node, some.last().map_or(chain.head, |last| last.id));
            events.extend(some);
        }
        Ok((events, read))
    }

    pub fn advance(&mut self, read: Cursors) {
        self.cursors.extend(read);
    }

    /// Passes over all but the last `kept` events of each chain.
    pub async fn skip_ahead(&mut self, kept: i64) -> Result<()> {
        for chain in self.look().await? {
            self.cursors.insert(chain.node, self.cursor(&chain).at_most_behind(chain.head, kept));
        }
        Ok(())
    }
}
