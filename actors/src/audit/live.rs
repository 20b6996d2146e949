//! Broadcasts call updates from all nodes to subscribers. History is read only while there is a subscriber.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, broadcast};

use super::follow::Follower;
use crate::ledger::{CallRecord, Cursors, Ledger};
use crate::types::error::Result;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// The most events read per check. A node's older unread events are skipped, because no viewer could read that many and
/// subscribers must not slow calls.
const MAX_EVENTS: usize = 400;

type SharedSender = Arc<Mutex<Option<broadcast::Sender<Arc<CallRecord>>>>>;

pub(crate) struct LiveCalls {
    ledger: Ledger,
    channel: SharedSender,
}

impl LiveCalls {
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger, channel: SharedSender::default() }
    }

    pub async fn subscribe(&self) -> Result<broadcast::Receiver<Arc<CallRecord>>> {
        let mut channel = self.channel.lock().await;
        if let Some(sender) = &*channel {
            return Ok(sender.subscribe());
        }
        let mut follower = Follower::new(self.ledger.clone(), Cursors::new());
        follower.skip_ahead(0).await?;
        tokio::spawn(relay(follower, self.ledger.clone(), self.channel.clone()));
        Ok(channel.insert(broadcast::Sender::new(1024)).subscribe())
    }
}

async fn relay(mut follower: Follower, ledger: Ledger, channel: SharedSender) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let updated = updated_calls(&mut follower, &ledger).await.unwrap_or_default();
        let mut channel = channel.lock().await;
        channel.take_if(|sender| sender.receiver_count() == 0);
        let Some(sender) = &*channel else { return };
        updated.into_iter().for_each(|call| _ = sender.send(Arc::new(call)));
    }
}

async fn updated_calls(follower: &mut Follower, ledger: &Ledger) -> Result<Vec<CallRecord>> {
    follower.skip_ahead(MAX_EVENTS as i64).await?;
    let (events, read) = follower.unread(MAX_EVENTS).await?;
    let ids: Vec<_> = events.iter().filter_map(|event| event.parse()?.event.call()).collect();
    let calls = if ids.is_empty() { Vec::new() } else { ledger.calls_by_id(ids).await? };
    follower.advance(read);
    Ok(calls)
}
