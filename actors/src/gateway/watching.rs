//! Change subscriptions: `resources/subscribe` in a legacy session, `subscriptions/listen` in the modern era.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::exchange::{Outgoing, Received};
use super::link::Link;
use super::pending::Caller;
use crate::protocol::json::Object;
use crate::protocol::mcp::{Era, RpcError, code};
use crate::types::tool::{Failure, ServerEvent};
use crate::util::backoff::Backoff;
use crate::util::lock::Lock;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(1);

struct Watch {
    watchers: usize,
    /// The first watcher. The subscription is made in its session.
    caller: Caller,
    link: Weak<Link>,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    watches: Lock<BTreeMap<String, Watch>>,
    listener: Lock<Option<(Weak<Link>, AbortOnDropHandle<()>)>>,
}

impl Subscriptions {
    pub async fn add(&self, uri: &str, caller: Caller, link: &Arc<Link>) -> Result<(), RpcError> {
        {
            let mut watches = self.watches.lock();
            let watch = watches.entry(uri.to_owned()).or_insert(Watch { watchers: 0, caller, link: Weak::new() });
            watch.watchers += 1;
            if watch.watchers > 1 {
                return Ok(());
            }
        }
        self.subscribe(uri, link).await
    }

    pub fn remove(&self, uri: &str) {
        let mut watches = self.watches.lock();
        let Some(watch) = watches.get_mut(uri) else { return };
        watch.watchers -= 1;
        let link = (watch.watchers == 0).then(|| watches.remove(uri)?.link.upgrade()).flatten();
        // A modern filter keeps the URI until it is next renewed. Until then, unwanted updates are dropped.
        if let Some((link, runtime)) =
            link.filter(|link| link.era() == Era::Legacy).zip(tokio::runtime::Handle::try_current().ok())
        {
            let params = Object::new().with("uri", uri);
            runtime.spawn(async move {
                drop(link.ask(Outgoing::new("resources/unsubscribe", params), REQUEST_TIMEOUT).await)
            });
        }
    }

    /// Returns each watched URI with its first watcher and its link.
    pub fn all(&self) -> Vec<(String, Caller, Weak<Link>)> {
        self.watches.lock().iter().map(|(uri, watch)| (uri.clone(), watch.caller.clone(), watch.link.clone())).collect()
    }

    pub async fn subscribe(&self, uri: &str, link: &Arc<Link>) -> Result<(), RpcError> {
        if let Some(watch) = self.watches.lock().get_mut(uri) {
            watch.link = Arc::downgrade(link);
        }
        if link.era() == Era::Modern {
            self.listen(link).await;
            return Ok(());
        }
        let answer =
            link.ask(Outgoing::new("resources/subscribe", Object::new().with("uri", uri)), REQUEST_TIMEOUT).await;
        answer.map_err(|error| RpcError::new(code::NOT_CARRIED_OUT, Failure::from(error).to_string()))?.map(drop)
    }

    /// Starts listening on a modern link, unless a listener is already running on it.
    pub async fn ensure_listening(&self, link: &Arc<Link>) {
        let is_listening =
            self.listener.lock().as_ref().is_some_and(|(current, _)| current.as_ptr() == Arc::as_ptr(link));
        if link.era() == Era::Modern && !is_listening {
            self.listen(link).await;
        }
    }

    async fn listen(&self, link: &Arc<Link>) {
        let (capabilities, mut filter) = (link.capabilities(), Object::new());
        for list in
            ["tools", "prompts", "resources"].into_iter().filter(|list| capabilities.child(list).is_true("listChanged"))
        {
            filter.set(format!("{list}ListChanged"), &true);
        }
        let uris: Vec<_> =
            self.all().into_iter().filter(|(_, _, on)| on.as_ptr() == Arc::as_ptr(link)).map(|(uri, ..)| uri).collect();
        if !uris.is_empty() {
            filter.set("resourceSubscriptions", &uris);
        }
        if filter.is_empty() {
            return;
        }
        let (acknowledged, acknowledgement) = oneshot::channel();
        let listener =
            tokio::spawn(keep_listening(link.clone(), Object::new().with("notifications", &filter), acknowledged));
        // The old stream stays open until the new one is acknowledged, so that no notification is missed.
        let _old = self.listener.lock().replace((Arc::downgrade(link), AbortOnDropHandle::new(listener)));
        let _ = tokio::time::timeout(ACKNOWLEDGEMENT_TIMEOUT, acknowledgement).await;
    }
}

async fn keep_listening(link: Arc<Link>, params: Object<'static>, acknowledged: oneshot::Sender<()>) {
    let mut backoff = Backoff::for_passing_faults();
    let mut acknowledged = Some(acknowledged);
    while !link.closed.is_cancelled() {
        if let Ok(mut exchange) = link.start(Outgoing::new("subscriptions/listen", params.clone())).await {
            loop {
                match exchange.next().await {
                    // Missed notifications are not replayed, so refresh the lists after reconnecting.
                    Ok(Received::Subscribed) if acknowledged.take().is_none() => {
                        link.upstream.emit(ServerEvent::Connected)
                    }
                    Ok(Received::Subscribed | Received::ServerRequest { .. }) => {}
                    Ok(Received::Answer(Err(error))) if error.code == code::METHOD_NOT_FOUND => return,
                    Ok(Received::Answer(_)) | Err(_) => break,
                }
            }
        }
        acknowledged = None;
        tokio::time::sleep(backoff.next()).await;
    }
}
