//! Notifications pushed to a client: list changes, resource updates and logs that belong to no request.

use std::sync::Arc;

use futures_util::future::join_all;
use sentinel_actors::Principal;
use sentinel_actors::internal::{Lock, Notice};
use sentinel_actors::json::Object;
use sentinel_actors::mcp::{Answer, RpcError, code, encode, meta};
use sentinel_actors::{Kind, Runtime};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::interest::{Interest, Notification};
use super::{Outbound, Outbox, Request, Session, held, tasks};

const MAX_SUBSCRIPTIONS: usize = 1000;
/// About what a subscription holds, besides three copies of its URI.
const SUBSCRIPTION_BYTES: usize = 256;

pub(super) async fn subscribe(request: &Request, interest: &Lock<Interest>, uri: &str) -> Result<(), RpcError> {
    if interest.lock().resources.len() >= MAX_SUBSCRIPTIONS {
        return Err(RpcError::new(
            code::NOT_CARRIED_OUT,
            format!("A client may watch at most {MAX_SUBSCRIPTIONS} resources"),
        ));
    }
    let claim =
        request.runtime().node().quotas().sessions.claim(request.principal.name(), SUBSCRIPTION_BYTES + 3 * uri.len());
    let claim = claim.map_err(|exceeded| RpcError::new(code::NOT_CARRIED_OUT, exceeded.to_string()))?;
    let subscription = request.runtime().calls().subscribe(request.requester(), uri).await?;
    interest.lock().resources.insert(uri.to_owned(), (subscription, claim));
    Ok(())
}

/// Sends the messages that `translate` produces for each notice, until the client disconnects or Sentinel stops.
async fn relay(
    runtime: &Runtime,
    principal: &Principal,
    mut notices: Receiver<Notice>,
    outbox: &Outbox,
    translate: impl Fn(&Notice) -> Vec<Vec<u8>>,
) {
    loop {
        let batch = tokio::select! {
            () = runtime.node().stopping().cancelled() => return,
            () = outbox.closed() => return,
            received = notices.recv() => match received {
                Ok(notice) => vec![notice],
                // A missed notice may have been a list change, so every list is reported as changed.
                Err(RecvError::Lagged(_)) => Kind::ALL.map(Notice::ListChanged).into(),
                Err(RecvError::Closed) => return,
            },
        };
        if !runtime.config().is_in_good_standing(principal) {
            continue;
        }
        for message in batch.iter().flat_map(&translate).collect::<Vec<_>>() {
            if outbox.has_room_for_notification(message.len()) {
                let _ = outbox.send(Outbound::Interim(message)).await;
            }
        }
    }
}

/// Starts sending the session's notifications to `outbox`, which replaces any earlier destination for messages that
/// belong to no request.
pub fn follow_notices(session: &Arc<Session>, runtime: &Runtime, outbox: Outbox) {
    let stop = session.redirect_unsolicited(&outbox);
    let (session, runtime, notices) = (session.clone(), runtime.clone(), runtime.catalog().notices());
    tokio::spawn(
        stop.run_until_cancelled_owned(async move { relay_to_session(&runtime, notices, &session, &outbox).await }),
    );
}

async fn relay_to_session(runtime: &Runtime, notices: Receiver<Notice>, session: &Session, outbox: &Outbox) {
    relay(runtime, &session.principal, notices, outbox, |notice| match notice {
        Notice::Log { session: Some(target), .. } if session.client().session.as_deref() != Some(target) => Vec::new(),
        Notice::Log { principal, .. } if **principal != *session.principal.name() => Vec::new(),
        Notice::Log { params, .. } => {
            let params = runtime.policy().mask(params.clone());
            let log = Object::open(&params).filter(|log| session.client().wants_log(log));
            log.iter().map(|log| encode::notification("notifications/message", log)).collect()
        }
        _ => session
            .interest
            .lock()
            .notifications(notice)
            .iter()
            .map(|(method, params)| encode::notification(method, params))
            .collect(),
    })
    .await;
}

/// Handles `subscriptions/listen`. The first message is an acknowledgement that lists the granted subscriptions.
pub(super) async fn listen(request: &Request, filter: &Object<'_>) -> Answer {
    let notices = request.runtime().catalog().notices();
    let lists: Vec<_> = Kind::ALL.into_iter().filter(|kind| filter.is_true(&format!("{kind}sListChanged"))).collect();
    let mut granted =
        lists.iter().fold(Object::new(), |granted, kind| granted.with(format!("{kind}sListChanged"), &true));
    let interest = Lock::new(Interest { lists, ..Interest::default() });
    let asked = |member| filter.read::<Vec<String>>(member).into_iter().flatten().take(MAX_SUBSCRIPTIONS);
    for uri in asked("resourceSubscriptions") {
        let _ = subscribe(request, &interest, &uri).await;
    }
    let mut followed = Vec::new();
    for id in asked("taskIds") {
        followed.extend(held::own_record(request, &id).await);
    }
    let uris: Vec<_> = interest.lock().resources.keys().cloned().collect();
    for (member, values) in
        [("resourceSubscriptions", uris), ("taskIds", followed.iter().map(|task| task.id().to_string()).collect())]
    {
        if !values.is_empty() {
            granted.set(member, &values);
        }
    }
    let tag = Object::new().with(meta::SUBSCRIPTION_ID, &request.id);
    let tagged = |(method, params): Notification| encode::notification(&method, &params.with("_meta", &tag));
    let acknowledgement =
        tagged(("notifications/subscriptions/acknowledged".into(), Object::new().with("notifications", &granted)));
    let _ = request.outbox.send(Outbound::Interim(acknowledgement)).await;
    let Request { principal, id, outbox, .. } = request;
    let pushing = join_all(
        followed.into_iter().map(|task| tasks::push_changes(request.runtime(), principal, task, Some(id), outbox)),
    );
    let relaying = relay(request.runtime(), principal, notices, outbox, |notice| {
        interest.lock().notifications(notice).into_iter().map(tagged).collect()
    });
    tokio::select! {
        _ = async { tokio::join!(pushing, relaying) } => {}
        () = request.cancel.cancelled() => {}
        () = request.session_ended() => {}
    }
    Ok(Object::new().with("_meta", &tag).to_raw())
}
