//! The calls that move, on any node, for those who watch. History is followed only while somebody does.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, broadcast};

use super::follow::Follower;
use crate::ledger::{CallRecord, Cursors, Ledger};
use crate::types::error::Result;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// Of one node at one look. Nobody can read more, and watching must not slow the calls.
const MAX_EVENTS: usize = 400;

type Audience = Arc<Mutex<Option<broadcast::Sender<Arc<CallRecord>>>>>;

pub(crate) struct Live {
    ledger: Ledger,
    audience: Audience,
}

impl Live {
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger, audience: Audience::default() }
    }

    pub async fn subscribe(&self) -> Result<broadcast::Receiver<Arc<CallRecord>>> {
        let mut audience = self.audience.lock().await;
        if let Some(sender) = &*audience {
            return Ok(sender.subscribe());
        }
        let mut follower = Follower::new(self.ledger.clone(), Cursors::new());
        follower.skip_ahead(0).await?;
        tokio::spawn(relay(follower, self.ledger.clone(), self.audience.clone()));
        Ok(audience.insert(broadcast::Sender::new(1024)).subscribe())
    }
}

async fn relay(mut follower: Follower, ledger: Ledger, audience: Audience) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let moved = moved_calls(&mut follower, &ledger).await.unwrap_or_default();
        let mut audience = audience.lock().await;
        audience.take_if(|sender| sender.receiver_count() == 0);
        let Some(sender) = &*audience else { return };
        moved.into_iter().for_each(|call| _ = sender.send(Arc::new(call)));
    }
}

async fn moved_calls(follower: &mut Follower, ledger: &Ledger) -> Result<Vec<CallRecord>> {
    follower.skip_ahead(MAX_EVENTS as i64).await?;
    let (events, read) = follower.unread(MAX_EVENTS).await?;
    let ids: Vec<_> = events.iter().filter_map(|event| event.parse()?.event.call()).collect();
    let calls = if ids.is_empty() { Vec::new() } else { ledger.calls_by_id(ids).await? };
    follower.advance(read);
    Ok(calls)
}
