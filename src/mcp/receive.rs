//! Handles each message that a session's client sends.

use std::sync::Arc;

use sentinel_actors::internal::queue;
use sentinel_actors::json::{Object, RawValue};
use sentinel_actors::mcp::{Message, RpcError};

use super::{Inbound, Outbound, Outbox, Queued, Request, Session, inbound, legacy_client};
use crate::node::Node;

impl Session {
    /// Handles a message or a batch. Returns whether an answer will be sent to `outbox`.
    pub fn receive(self: &Arc<Self>, node: &Node, inbound: Inbound, outbox: Outbox) -> Result<bool, RpcError> {
        match inbound {
            Inbound::One(message) => Ok(self.receive_one(node, message, outbox)),
            Inbound::Batch(_) if !self.client().revision.has_batches() => {
                Err(RpcError::invalid_request("Only revision 2025-03-26 has batches"))
            }
            Inbound::Batch(messages) => {
                let (members, answers) = super::outbox(outbox.unread.clone());
                let answered = messages.into_iter().map(|message| match message {
                    Ok(message) => self.receive_one(node, message, members.clone()),
                    Err(error) => members.try_send(Outbound::error(RawValue::NULL, &error)),
                });
                let is_answered = answered.filter(|is_answered| *is_answered).count() > 0;
                tokio::spawn(collect_batch(answers, outbox));
                Ok(is_answered)
            }
        }
    }

    fn receive_one(self: &Arc<Self>, node: &Node, message: Message, outbox: Outbox) -> bool {
        match message {
            Message::Request { id, method, params } => {
                let modern = inbound::is_modern(params).then(|| inbound::modern_client(&Object::open_or_empty(params)));
                if modern.is_none() && method == "initialize" {
                    self.reinitialize(legacy_client(params), &node.runtime.node().quotas().sessions);
                }
                match modern.map_or_else(|| Ok(self.client()), |client| client.map(Arc::new)) {
                    Ok(client) => {
                        if let Some(sole) =
                            node.sole_client.as_ref().filter(|sole| method == "initialize" || sole.get().is_none())
                        {
                            sole.set(client.clone());
                        }
                        Request::new(node, self.principal.clone(), client, id, outbox)
                            .in_session(self)
                            .start(&method, params);
                    }
                    Err(error) => _ = outbox.try_send(Outbound::error(id, &error)),
                }
                return true;
            }
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                Object::open_or_empty(params).get("requestId").inspect(|id| self.cancel(id));
            }
            Message::Notification { method, .. } if method == "notifications/roots/list_changed" => {
                self.roots_changed.notify_waiters();
            }
            Message::Notification { .. } => {}
            Message::Response { id, answer } => self.deliver_answer(id, answer.map(RawValue::to_owned)),
        }
        false
    }
}

/// Collects a batch's answers and sends them as one array. Other messages are forwarded as they arrive.
async fn collect_batch(mut members: queue::Receiver<Queued>, outbox: Outbox) {
    let (mut answers, mut claims) = (Vec::new(), Vec::new());
    while let Some((outbound, claim)) = members.recv().await {
        match outbound {
            Outbound::Answer { message, .. } => {
                answers.push(message);
                claims.push(claim);
            }
            interim => drop(outbox.send(interim).await),
        }
    }
    if !answers.is_empty() {
        let message = [&b"["[..], &answers.join(&b','), b"]"].concat();
        drop((answers, claims));
        let _ = outbox.send(Outbound::Answer { message, error: None }).await;
    }
}
