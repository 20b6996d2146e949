//! Lets a server that has only one client reach that client outside a call.

use std::sync::{Arc, Weak};

use sentinel_actors::json::{Object, Raw};
use sentinel_actors::mcp::{Answer, Channel, Soon};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Session;

#[derive(Debug)]
pub(super) struct SessionChannel {
    pub session: Weak<Session>,
    pub closed: CancellationToken,
    pub roots_changed: Arc<Notify>,
}

impl Channel for SessionChannel {
    fn ask(&self, method: String, params: Raw) -> Soon<Option<Answer>> {
        let session = self.session.upgrade();
        Box::pin(async move {
            let session = session?;
            // A server may ask as it starts, before the client has finished its own handshake.
            let outbox = session.wait_for_unsolicited_outbox().await?;
            session.ask(&outbox, &method, &Object::open_or_empty(Some(&params))).await
        })
    }

    fn roots_changed(&self) -> Soon<bool> {
        let changed = self.closed.clone().run_until_cancelled_owned(self.roots_changed.clone().notified_owned());
        Box::pin(async { changed.await.is_some() })
    }

    fn closed(&self) -> Soon<()> {
        Box::pin(self.closed.clone().cancelled_owned())
    }
}
