//! The stdio front end for a node that runs in this process.

use std::time::Duration;

use futures_util::FutureExt;
use sentinel_actors::Principal;
use sentinel_actors::internal::Access;
use sentinel_actors::json::RawValue;
use sentinel_actors::mcp::{Client, Message, Revision, RpcError, code};
use tokio::signal::unix::SignalKind;

use super::{Streams, refuse};
use crate::mcp::{Inbound, Session, follow_notices};
use crate::node::Node;

/// How long to wait for requests in flight after the end of input. A script may send its requests and close its output
/// at once, and still expect the answers.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(PartialEq, Eq)]
pub enum ExitReason {
    Normal,
    InterruptedWhileBusy,
}

/// Serves until the end of input or `stop`, and then shuts the node down.
///
/// `identify` is called again for each request, so that a key removed by a reload stops working.
pub async fn serve(
    node: &Node,
    principal: Principal,
    identify: impl Fn(&Access) -> anyhow::Result<Principal>,
    stop: impl Future<Output = SignalKind>,
) -> ExitReason {
    let mut streams = Streams::open(node.settings.load().max_message_size);
    let session = Session::new(principal.clone(), Client::new(Revision::NEWEST_LEGACY, None, None));
    let authenticate = || {
        let why = match identify(&node.runtime.config().snapshot().access) {
            Ok(now) if now == principal => return Ok(()),
            Ok(_) => "the key's name or role has changed, so start `sentinel mcp` again".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(RpcError::new(code::NOT_CARRIED_OUT, why))
    };
    let reading = async {
        while let Some(line) = streams.next_line().await {
            let received = Inbound::parse(&line).and_then(|inbound| {
                match &inbound {
                    Inbound::One(Message::Request { id, .. }) => authenticate().map_err(|error| (*id, error))?,
                    Inbound::One(_) => {}
                    _ => authenticate().map_err(|error| (RawValue::NULL, error))?,
                }
                // Only a legacy client sends this. A modern client receives only what it has subscribed to.
                if matches!(&inbound, Inbound::One(Message::Notification { method, .. }) if method == "notifications/initialized") {
                    follow_notices(&session, &node.runtime, streams.outbox.clone());
                }
                session.receive(node, inbound, streams.outbox.clone()).map_err(|error| (RawValue::NULL, error))
            });
            if let Err((id, error)) = received {
                refuse(&streams.outbox, id, &error).await;
            }
        }
        session.close();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, session.wait_until_idle()).await;
    };
    let ending = tokio::select! {
        () = reading => ExitReason::Normal,
        signal = stop => {
            let is_busy = session.wait_until_idle().now_or_never().is_none();
            session.close();
            if is_busy && signal == SignalKind::interrupt() { ExitReason::InterruptedWhileBusy } else { ExitReason::Normal }
        }
    };
    node.runtime.shutdown().await;
    streams.flush().await;
    ending
}
