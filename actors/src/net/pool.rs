//! Idle connections. Each thread has its own, so that a reply wakes the thread that waits for it.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Uri;
use tokio::runtime::{self, Handle};
use tokio::time::Instant;

use super::connection::Connection;
use crate::lock::Lock;

/// Under the five seconds after which Node and uvicorn close an idle connection. A request that meets
/// that close may or may not have arrived, and so could not be sent again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

thread_local! {
    /// A socket works only in the runtime that opened it.
    static POOL: RefCell<Option<(runtime::Id, Weak<Pool>)>> = const { RefCell::new(None) };
}

/// With when each became idle, the oldest first.
#[derive(Default)]
pub(super) struct Pool(Lock<Vec<(Box<Connection>, Instant)>>);

impl Pool {
    /// This thread's. Its sweeper keeps it for as long as it has connections, idle or in use.
    pub fn current() -> Arc<Self> {
        let runtime = Handle::current();
        let own = POOL.with_borrow(|own| own.as_ref().filter(|(id, _)| *id == runtime.id())?.1.upgrade());
        own.unwrap_or_else(|| {
            let pool = Arc::new(Self::default());
            POOL.set(Some((runtime.id(), Arc::downgrade(&pool))));
            runtime.spawn(pool.clone().sweep());
            pool
        })
    }

    /// The connection to this URL's scheme, host and port that was used last.
    pub fn take(&self, url: &Uri) -> Option<Box<Connection>> {
        let mut idle = self.0.lock();
        let leads_there = |origin: &Uri| origin.authority() == url.authority() && origin.scheme() == url.scheme();
        let place = idle.iter().rposition(|(connection, _)| leads_there(&connection.origin))?;
        (idle[place].1.elapsed() < IDLE_TIMEOUT).then(|| idle.remove(place).0)
    }

    /// Closes the connection unless it can carry another request.
    pub fn put(&self, connection: Box<Connection>) {
        if connection.is_reusable() {
            self.0.lock().push((connection, Instant::now()));
        } else {
            connection.close();
        }
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            let mut idle = self.0.lock();
            let stale = idle.extract_if(.., |(_, since)| since.elapsed() >= IDLE_TIMEOUT);
            stale.for_each(|(connection, _)| connection.close());
            if idle.is_empty() && Arc::strong_count(&self) == 1 {
                return;
            }
        }
    }
}
