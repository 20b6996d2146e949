//! The queue of messages for a client. What a client has not read yet counts against its principal's quota.

use sentinel_actors::internal::{Account, Claim, QuotaExceeded, queue};
use sentinel_actors::json::RawValue;
use sentinel_actors::mcp::{RpcError, code, encode};

/// When the queue is full, a call's progress and log reports are dropped, while answers and questions wait.
const MAX_QUEUED_MESSAGES: usize = 1024;
/// A message of this size is never dropped for the sake of the quota.
const SMALL_MESSAGE_BYTES: usize = 512;

pub enum Outbound {
    /// A notification, or a request to the client.
    Interim(Vec<u8>),
    /// The response to the client's request, with its error code if it is an error.
    Answer { message: Vec<u8>, error: Option<i64> },
}

impl Outbound {
    pub fn error(id: &RawValue, error: &RpcError) -> Self {
        Self::Answer { message: encode::response(id, Err(error)), error: Some(error.code) }
    }

    pub fn into_message(self) -> Vec<u8> {
        let (Self::Interim(message) | Self::Answer { message, .. }) = self;
        message
    }

    fn size(&self) -> usize {
        let (Self::Interim(message) | Self::Answer { message, .. }) = self;
        message.len()
    }
}

/// A message, and a claim that is to be held until it has been written.
pub type Queued = (Outbound, Claim);

#[derive(Clone)]
pub struct Outbox {
    queue: queue::Sender<Queued>,
    pub(super) unread: Account,
    /// The process has no other client to protect, so no request or answer is refused for the sake of a quota.
    pub is_only_client: bool,
    /// Its reader is a task of this thread's `LocalSet`.
    pub is_local: bool,
}

pub fn outbox(unread: Account) -> (Outbox, queue::Receiver<Queued>) {
    let (queue, outgoing) = queue::bounded(MAX_QUEUED_MESSAGES);
    (Outbox { queue, unread, is_only_client: false, is_local: false }, outgoing)
}

impl Outbox {
    /// Waits for a place in the queue. Gives the message back if the client is gone.
    pub async fn send(&self, outbound: Outbound) -> Result<(), Outbound> {
        let claim = self.unread.claim_anyway(outbound.size());
        self.queue.send((outbound, claim)).await.map_err(|unsent| unsent.0)
    }

    pub(super) fn try_send(&self, outbound: Outbound) -> bool {
        let claim = self.unread.claim_anyway(outbound.size());
        self.queue.try_send((outbound, claim)).is_ok()
    }

    /// Sends the answer to the request `id`, or an error in its place if there is no room for it.
    pub(super) async fn answer(&self, id: &RawValue, answer: Outbound) {
        let size = answer.size();
        let answer = match self.unread.claim(size) {
            // The claim goes with the answer, so that no other thread can take the same room meanwhile.
            Ok(claim) => return drop(self.queue.send((answer, claim)).await),
            Err(exceeded) if size > SMALL_MESSAGE_BYTES && !self.is_only_client => {
                let why =
                    format!("The request was carried out, but its answer of {size} bytes was dropped: {exceeded}");
                Outbound::error(id, &RpcError::new(code::INTERNAL_ERROR, why))
            }
            Err(_) => answer,
        };
        let _ = Box::pin(self.send(answer)).await;
    }

    /// Notifications may take a quarter of the quota, which leaves the rest for answers.
    pub fn has_room_for_notification(&self, size: usize) -> bool {
        size <= SMALL_MESSAGE_BYTES || (self.unread.used() < self.unread.limit() / 4 && self.unread.claim(size).is_ok())
    }

    /// Fails if a large answer would be dropped, since it is better not to run the request at all.
    pub(super) fn check_room_for_answer(&self) -> Result<(), QuotaExceeded> {
        let quarter = self.unread.limit() / 4;
        if self.unread.used() < quarter { Ok(()) } else { self.unread.claim(quarter).map(drop) }
    }

    pub(super) async fn closed(&self) {
        self.queue.closed().await;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }

    pub(super) fn downgrade(&self) -> WeakOutbox {
        WeakOutbox(self.queue.downgrade(), self.unread.clone(), self.is_only_client)
    }
}

/// An outbox that does not keep its client's stream open.
pub(super) struct WeakOutbox(queue::WeakSender<Queued>, Account, bool);

impl WeakOutbox {
    pub fn upgrade(&self) -> Option<Outbox> {
        Some(Outbox { queue: self.0.upgrade()?, unread: self.1.clone(), is_only_client: self.2, is_local: false })
    }
}
