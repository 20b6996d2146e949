//! A server that has only one client learns what that client declares, and may ask it things outside a call.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};

use super::link::Link;
use crate::protocol::json::{Object, RawValue};
use crate::protocol::mcp::{Client, RpcError, code, encode};
use crate::types::tool::QUESTION_TIMEOUT;

/// A client introduces itself as soon as it has started Sentinel. One that does not must not hold up the servers.
const INTRODUCTION_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_OPEN_QUESTIONS: usize = 32;

/// The only client of a process or of an instance. It may be unknown at first.
#[derive(Clone)]
pub struct SoleClient {
    client: watch::Sender<Option<Arc<Client>>>,
    open_questions: Arc<Semaphore>,
}

impl Default for SoleClient {
    fn default() -> Self {
        Self { client: watch::Sender::default(), open_questions: Arc::new(Semaphore::new(MAX_OPEN_QUESTIONS)) }
    }
}

impl SoleClient {
    pub fn set(&self, client: Arc<Client>) {
        self.client.send_replace(Some(client));
    }

    pub fn get(&self) -> Option<Arc<Client>> {
        self.client.borrow().clone()
    }

    pub(super) async fn wait(&self) {
        let _ = tokio::time::timeout(INTRODUCTION_TIMEOUT, self.client.subscribe().wait_for(Option::is_some)).await;
    }

    /// Passes a server's request on, and later the client's answer back. Returns `None` if the client cannot take it.
    pub(super) fn relay(&self, link: &Link, id: &RawValue, method: &str, params: &Object) -> Option<()> {
        let channel = self.get().filter(|client| client.abilities.can_answer(method, params))?.channel.clone()?;
        let permit = self.open_questions.clone().try_acquire_owned().ok()?;
        let (asking, link_of, id) = (channel.ask(method.into(), params.to_raw()), link.this.clone(), id.to_owned());
        tokio::spawn(link.closed.clone().run_until_cancelled_owned(async move {
            let answer = tokio::time::timeout(QUESTION_TIMEOUT, asking).await.ok().flatten();
            let answer =
                answer.unwrap_or_else(|| Err(RpcError::new(code::NOT_CARRIED_OUT, "The client did not answer")));
            link_of.upgrade().inspect(|link| link.tell(encode::response(&id, answer.as_deref())));
            drop(permit);
        }));
        Some(())
    }

    /// Tells a legacy server each time that the client's roots change.
    pub(super) fn follow_roots(&self, link: &Link) {
        let Some(channel) = self.get().and_then(|client| client.channel.clone()) else { return };
        let link_of = link.this.clone();
        tokio::spawn(link.closed.clone().run_until_cancelled_owned(async move {
            while channel.roots_changed().await {
                let notice = encode::notification("notifications/roots/list_changed", &Object::new());
                link_of.upgrade().inspect(|link| link.tell(notice));
            }
        }));
    }
}
