//! A pool of idle connections. Each thread has its own pool, so that a reply wakes the thread that waits for it.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Uri;
use tokio::runtime::{self, Handle};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::connection::Connection;
use crate::util::lock::Lock;

/// This is shorter than the five seconds after which Node and uvicorn close an idle connection. A request that races
/// with that close may or may not have arrived, so it could not be retried.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// Limits the connections that are closing, because each may hold a whole request that its server never reads.
pub(super) const MAX_CLOSING: usize = 4;

thread_local! {
    /// A socket works only in the runtime that opened it.
    static POOL: RefCell<Option<(runtime::Id, Weak<Pool>)>> = const { RefCell::new(None) };
}

pub(super) struct Pool {
    /// Each connection with the time when it became idle, oldest first.
    idle: Lock<Vec<(Box<Connection>, Instant)>>,
    closing: Semaphore,
}

impl Pool {
    /// Returns this thread's pool. The `sweep` task keeps the pool alive while it has connections, idle or in use.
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

    /// Takes the most recently used connection to this URL's scheme, host and port, unless it has been idle too long.
    pub fn take(&self, url: &Uri) -> Option<Box<Connection>> {
        let mut idle = self.idle.lock();
        let is_same_origin = |origin: &Uri| origin.authority() == url.authority() && origin.scheme() == url.scheme();
        let index = idle.iter().rposition(|(connection, _)| is_same_origin(&connection.origin))?;
        (idle[index].1.elapsed() < IDLE_TIMEOUT).then(|| idle.remove(index).0)
    }

    /// Returns the connection to the pool, or closes it if it cannot be reused.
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
            if let Ok(_permit) = pool.closing.try_acquire() {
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
