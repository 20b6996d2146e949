//! The running copies of one server, and how long each lives.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::gateway::McpServer;
use crate::protocol::mcp::Soon;
use crate::util::lock::Lock;

/// How soon an instance that is due to stop, but still in use, is looked at again.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub principal: Arc<str>,
    pub session: Option<String>,
}

/// Its process stops when this is dropped.
pub(super) struct Instance {
    pub key: Key,
    pub server: McpServer,
    /// How many requests use it, and when the last ended.
    usage: Lock<(usize, Instant)>,
}

/// Keeps an instance from stopping.
pub(super) struct InUse(Arc<Instance>);

impl InUse {
    fn of(instance: &Arc<Instance>) -> Self {
        instance.usage.lock().0 += 1;
        Self(instance.clone())
    }
}

impl Deref for InUse {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.0
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut usage = self.usage.lock();
        *usage = (usage.0 - 1, Instant::now());
    }
}

impl Instance {
    pub fn add(
        table: &Arc<Table>,
        key: Key,
        server: McpServer,
        idle_timeout: Duration,
        closed: Option<Soon<()>>,
    ) -> InUse {
        let instance = Arc::new(Self { key: key.clone(), server, usage: Lock::new((0, Instant::now())) });
        let in_use = InUse::of(&instance);
        table.0.lock().insert(key, instance.clone());
        let (table, instance) = (Arc::downgrade(table), Arc::downgrade(&instance));
        tokio::spawn(async move {
            tokio::select! {
                _ = stop_when_idle(&table, &instance, idle_timeout) => {}
                () = closed.unwrap_or_else(|| Box::pin(std::future::pending())) => {
                    stop_when_idle(&table, &instance, Duration::ZERO).await;
                }
            }
        });
        in_use
    }

    /// `None` while it has a request, or waits for the answer to a question.
    fn idle_time(&self) -> Option<Duration> {
        let (requests, since) = *self.usage.lock();
        (requests == 0 && self.server.parked_calls.is_empty()).then(|| since.elapsed())
    }
}

async fn stop_when_idle(table: &Weak<Table>, instance: &Weak<Instance>, timeout: Duration) -> Option<()> {
    loop {
        let pause = {
            let (table, instance) = (table.upgrade()?, instance.upgrade()?);
            // Under this lock no request can take the instance.
            let mut all = table.0.lock();
            match instance.idle_time() {
                Some(idle) if idle >= timeout => {
                    all.retain(|_, other| !Arc::ptr_eq(other, &instance));
                    return Some(());
                }
                Some(idle) => timeout - idle,
                None => RECHECK_INTERVAL,
            }
        };
        tokio::time::sleep(pause).await;
    }
}

#[derive(Default)]
pub(super) struct Table(Lock<BTreeMap<Key, Arc<Instance>>>);

impl Table {
    pub fn take(&self, key: &Key) -> Option<InUse> {
        self.0.lock().get(key).map(InUse::of)
    }

    pub fn all(&self) -> Vec<Arc<Instance>> {
        self.0.lock().values().cloned().collect()
    }

    /// Returns whether `key` can have an instance. To stop one loses its state, so that is done only to a principal
    /// whose sessions hold more than its share.
    pub fn make_room(&self, key: &Key, max: usize) -> bool {
        let mut all = self.0.lock();
        if all.len() < max {
            return true;
        }
        let mut counts = HashMap::<&str, usize>::new();
        all.keys().for_each(|key| *counts.entry(&key.principal).or_default() += 1);
        let own = counts.get(&*key.principal).copied().unwrap_or(0);
        let spare = all.values().filter(|instance| counts[&*instance.key.principal] > own + 1);
        let longest_idle = spare.filter_map(|instance| Some((instance.idle_time()?, instance.key.clone()))).max();
        longest_idle.and_then(|(_, key)| all.remove(&key)).is_some()
    }
}
