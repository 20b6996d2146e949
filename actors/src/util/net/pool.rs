//! Idle connections. Each thread has its own, so that a reply wakes the thread that waits for it.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Uri;
use tokio::runtime::{self, Handle};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::connection::Connection;
use crate::util::lock::Lock;

/// Under the five seconds after which Node and uvicorn close an idle connection. A request that meets
/// that close may or may not have arrived, and so could not be sent again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// A connection that is closing may hold a whole request, which its server may never read.
pub(super) const MAX_CLOSING: usize = 4;

thread_local! {
    /// A socket works only in the runtime that opened it.
    static POOL: RefCell<Option<(runtime::Id, Weak<Pool>)>> = const { RefCell::new(None) };
}

pub(super) struct Pool {
    /// With when each became idle, the oldest first.
    idle: Lock<Vec<(Box<Connection>, Instant)>>,
    closing: Semaphore,
}

impl Pool {
    /// This thread's. Its sweeper keeps it for as long as it has connections, idle or in use.
    pub fn current() -> Arc<Self> {
        let runtime = Handle::current();
        let own = POOL.with_borrow(|own| own.as_ref().filter(|(id, _)| *id == runtime.id())?.1.upgrade());
        own.unwrap_or_else(|| {
            let pool = Arc::new(Self { idle: Lock::default(), closing: Semaphore::new(MAX_CLOSING) });
            POOL.set(Some((runtime.id(), Arc::downgrade(&pool))));
            runtime.spawn(pool.clone().sweep());
            pool
        })
    }

    /// The connection to this URL's scheme, host and port that was used last.
    pub fn take(&self, url: &Uri) -> Option<Box<Connection>> {
        let mut idle = self.idle.lock();
        let leads_there = |origin: &Uri| origin.authority() == url.authority() && origin.scheme() == url.scheme();
        let place = idle.iter().rposition(|(connection, _)| leads_there(&connection.origin))?;
        (idle[place].1.elapsed() < IDLE_TIMEOUT).then(|| idle.remove(place).0)
    }

    /// Closes the connection unless it can carry another request.
    pub fn put(self: &Arc<Self>, connection: Box<Connection>) {
        if connection.is_reusable() {
            self.idle.lock().push((connection, Instant::now()));
        } else {
            self.close(connection);
        }
    }

    fn close(self: &Arc<Self>, connection: Box<Connection>) {
        let pool = self.clone();
        tokio::spawn(async move {
            if let Ok(_place) = pool.closing.try_acquire() {
                connection.close().await;
            }
        });
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            let mut idle = self.idle.lock();
            let stale = idle.extract_if(.., |(_, since)| since.elapsed() >= IDLE_TIMEOUT);
            stale.for_each(|(connection, _)| self.close(connection));
            if idle.is_empty() && Arc::strong_count(&self) == 1 {
                return;
            }
        }
    }
}
