//! Keeps one server's listing current. It refreshes on request, when the server reports a change, and after a failure.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Notify, broadcast, mpsc, oneshot};

use super::server_listing::Descriptors;
use super::{Mount, Notice};
use crate::ledger::Ledger;
use crate::ledger::pin;
use crate::types::tool::{Kind, ServerEvent};
use crate::util::backoff::Backoff;

/// A burst of change notifications causes one refresh, after a pause of this length.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(100);
const MAX_DEBOUNCE_ROUNDS: usize = 10;
const ACCEPTANCE_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type ListResult = Result<Arc<Descriptors>, String>;

pub(super) struct ListingRefresher {
    pub mount: Arc<Mount>,
    pub ledger: Ledger,
    pub notices: broadcast::Sender<Notice>,
}

/// A request for a listing. `done`, if set, receives the result after it is published.
pub(super) struct ListRequest {
    pub done: Option<oneshot::Sender<ListResult>>,
    /// Whether a new listing is required, rather than the result of one already in progress.
    pub fresh: bool,
}

impl ListingRefresher {
    /// Runs the refresh loop. `publish` receives each result, with the kinds that the server reported as changed.
    pub async fn run(
        self,
        mut requests: mpsc::UnboundedReceiver<ListRequest>,
        publish: impl AsyncFn(ListResult, [bool; 3]),
    ) {
        let (announced, stale) = (Cell::new([false; 3]), Notify::new());
        let lists = async {
            let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
            let (mut waiting, mut retry, mut withheld) = (Vec::new(), None, Vec::new());
            loop {
                if waiting.is_empty() {
                    tokio::select! {
                        request = requests.recv() => match request { Some(request) => waiting.push(request), None => return },
                        () = stale.notified() => debounce(&stale).await,
                        () = self.wait_for_acceptance(&withheld), if !withheld.is_empty() => {}
                        () = tokio::time::sleep(retry.unwrap_or_default()), if retry.is_some() => {}
                    }
                }
                let kinds = announced.take();
                let listed = self.list().await;
                retry = listed.is_err().then(|| backoff.next());
                if let Ok(descriptors) = &listed {
                    backoff.reset();
                    let now: Vec<_> = descriptors
                        .of(Kind::Tool)
                        .iter()
                        .filter(|tool| tool.stored.is_withheld)
                        .map(|tool| tool.own_name.clone())
                        .collect();
                    for tool in now.iter().filter(|tool| !withheld.contains(*tool)) {
                        log::warn!(
                            "server {}: the definition of {tool} has changed, so it is withheld; see `sentinel pins`",
                            self.mount.name
                        );
                    }
                    withheld = now;
                }
                publish(listed.clone(), kinds).await;
                let (again, served): (Vec<_>, Vec<_>) =
                    std::iter::from_fn(|| requests.try_recv().ok()).partition(|request| request.fresh);
                for done in
                    std::mem::replace(&mut waiting, again).into_iter().chain(served).filter_map(|request| request.done)
                {
                    let _ = done.send(listed.clone());
                }
            }
        };
        tokio::select! {
            biased;
            () = self.relay_events(&announced, &stale) => {}
            () = lists => {}
        }
    }

    async fn list(&self) -> ListResult {
        let listing = self.mount.server.list().await;
        self.mount.oauth.iter().for_each(|oauth| oauth.listed(listing.is_ok()));
        let listing = listing.map_err(|failure| failure.to_string())?;
        let mut descriptors = Descriptors::from(listing, &self.mount);
        let tools = &mut descriptors.by_kind[Kind::Tool as usize];
        let seen = tools
            .iter()
            .map(|tool| (tool.own_name.to_string(), self.mount.pins.then(|| pin::pinned_json(&tool.definition))))
            .collect();
        let mut stored =
            self.ledger.ensure_tools(self.mount.name.to_string(), seen).await.map_err(|error| error.to_string())?;
        for tool in tools {
            Arc::make_mut(tool).stored = stored.remove(&*tool.own_name).unwrap_or_default();
        }
        Ok(Arc::new(descriptors))
    }

    /// Returns once the changed definition of one of these tools has been accepted, on any node.
    async fn wait_for_acceptance(&self, withheld: &[Arc<str>]) {
        loop {
            tokio::time::sleep(ACCEPTANCE_POLL_INTERVAL).await;
            let Ok(changes) = self.ledger.tool_changes().await else { continue };
            let is_pending = |tool: &Arc<str>| {
                changes.iter().any(|change| *change.server == *self.mount.name && *change.tool == **tool)
            };
            if !withheld.iter().all(is_pending) {
                return;
            }
        }
    }

    async fn relay_events(&self, announced: &Cell<[bool; 3]>, stale: &Notify) {
        let Some(mut events) = self.mount.server.events() else { return std::future::pending().await };
        loop {
            let notice = match events.recv().await {
                Ok(ServerEvent::ResourceUpdated { uri, only_for }) => {
                    Notice::ResourceUpdated { server: self.mount.name.clone(), uri, only_for }
                }
                Ok(ServerEvent::Log(principal, params)) => Notice::Log { principal, session: None, params },
                Ok(ServerEvent::ListChanged(changed)) => {
                    announced.set(Kind::ALL.map(|kind| kind == changed || announced.get()[kind as usize]));
                    stale.notify_one();
                    continue;
                }
                Ok(ServerEvent::Connected) | Err(RecvError::Lagged(_)) => {
                    stale.notify_one();
                    continue;
                }
                Err(RecvError::Closed) => return std::future::pending().await,
            };
            let _ = self.notices.send(notice);
        }
    }
}

async fn debounce(stale: &Notify) {
    for _ in 0..MAX_DEBOUNCE_ROUNDS {
        tokio::time::sleep(DEBOUNCE_DELAY).await;
        if futures_util::FutureExt::now_or_never(stale.notified()).is_none() {
            return;
        }
    }
}
