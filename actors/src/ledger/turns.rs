//! Agents take turns at searching history, so that readers are always left for approvers and for calls.

use std::collections::HashMap;
use std::sync::Arc;

use diesel::QueryResult;
use tokio::sync::{Mutex, Semaphore};

use super::connection::Connection;
use super::{Ledger, MAX_READERS};
use crate::types::error::Result;
use crate::util::bulk::Priority;
use crate::util::lock::Lock;

pub(super) struct Turns {
    /// One search at a time for each agent, so that no agent fills the queue for the shared permits.
    by_agent: Lock<HashMap<String, Arc<Mutex<()>>>>,
    shared: Arc<Semaphore>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { by_agent: Lock::default(), shared: Arc::new(Semaphore::new(MAX_READERS as usize / 2)) }
    }
}

impl Ledger {
    /// Runs a query that may scan a table. If it is for an agent, it waits for a turn and gives way to calls.
    pub(super) async fn search<T: Send + 'static>(
        &self,
        agent: Option<String>,
        query: impl FnOnce(&mut Connection) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        let Some(agent) = agent else { return self.read(query).await };
        let own = {
            let mut by_agent = self.0.turns.by_agent.lock();
            by_agent.retain(|_, turn| Arc::strong_count(turn) > 1);
            by_agent.entry(agent).or_default().clone()
        };
        let turn = (own.lock_owned().await, self.0.turns.shared.clone().acquire_owned().await);
        self.read_with(Priority::Low, move |connection| {
            let _turn = turn;
            query(connection)
        })
        .await
    }
}
