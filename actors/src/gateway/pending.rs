//! Tracks the requests in flight on one link, and matches server-initiated messages to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::protocol::json::Raw;
use crate::protocol::mcp::{Answer, Client};
use crate::types::tool::Observer;
use crate::util::bulk::Backlog;
use crate::util::{FastMap, queue};

/// How long a cancelled call is remembered. The server may keep running it, and its questions must not reach another
/// caller.
const ABANDONED_CALL_TTL: Duration = Duration::from_secs(10);
const MAX_OWED_CALLS: usize = 64;

/// The caller on whose behalf a request is made.
#[derive(Clone)]
pub(super) struct Caller {
    pub principal: Arc<str>,
    /// All the requests of one MCP session share one allocation.
    pub client: Option<Arc<Client>>,
    pub observer: Option<Observer>,
    pub wants_progress: bool,
}

impl Caller {
    fn is_same_session(&self, other: &Self) -> bool {
        self.client.as_ref().zip(other.client.as_ref()).is_some_and(|(one, other)| Arc::ptr_eq(one, other))
    }
}

pub(super) enum Incoming {
    Answer(Answer, Option<Backlog>),
    /// The server sent a request of its own before answering.
    ServerRequest {
        id: Raw,
        request: Raw,
    },
    /// A subscription has been acknowledged.
    Subscribed,
    Lost(String),
}

pub(super) struct PendingRequest {
    pub inbox: queue::Sender<Incoming>,
    pub caller: Option<Caller>,
    /// The id of the task that this request waits for, and the progress token of the request that created the task.
    pub task: Option<(String, u64)>,
    pub sent_at: Instant,
}

/// The principals that have made calls on a link.
#[derive(Default)]
enum Principals {
    #[default]
    Nobody,
    One(Arc<str>),
    Several,
}

#[derive(Default)]
pub(super) struct Pending {
    slots: FastMap<u64, PendingRequest>,
    abandoned: FastMap<u64, (Caller, Instant)>,
    /// When each cancelled call was sent that the server may still be working on.
    owed: BTreeMap<u64, Instant>,
    /// Whether a call was in flight when the link closed.
    closed_with_calls: bool,
    principals: Principals,
    /// Why the link was closed.
    closed: Option<String>,
}

impl Pending {
    pub fn insert(&mut self, id: u64, slot: PendingRequest) -> Result<(), String> {
        if let Some(reason) = &self.closed {
            return Err(reason.clone());
        }
        slot.caller.iter().for_each(|caller| self.note_principal(&caller.principal));
        self.slots.insert(id, slot);
        Ok(())
    }

    /// Notes that the server has seen something of this principal's.
    pub fn note_principal(&mut self, principal: &Arc<str>) {
        match &self.principals {
            Principals::Nobody => self.principals = Principals::One(principal.clone()),
            Principals::One(only) if only != principal => self.principals = Principals::Several,
            _ => {}
        }
    }

    /// Whether the server has seen the requests of more than one principal.
    pub fn is_shared(&self) -> bool {
        matches!(self.principals, Principals::Several)
    }

    pub fn get(&self, id: u64) -> Option<&PendingRequest> {
        self.slots.get(&id)
    }

    pub fn by_progress_token(&self, token: u64) -> Option<&PendingRequest> {
        self.get(token)
            .or_else(|| self.slots.values().find(|slot| slot.task.as_ref().is_some_and(|(_, first)| *first == token)))
    }

    /// Replaces the observer that receives a call's reports.
    pub fn redirect(&mut self, id: u64, observer: Option<Observer>) {
        if let Some(caller) = self.slots.get_mut(&id).and_then(|slot| slot.caller.as_mut()) {
            caller.observer = observer;
        }
    }

    /// Returns whether the request was still waited for.
    pub fn finish(&mut self, id: u64, last_message: Incoming) -> bool {
        // A server that works in order is done with the earlier calls, and any other is not kept silent by them.
        self.owed.retain(|owed, _| *owed > id);
        let Some(slot) = self.slots.remove(&id) else {
            self.abandoned.remove(&id);
            return false;
        };
        slot.inbox.try_send(last_message).is_ok()
    }

    /// Removes a request. Returns whether it was still unanswered.
    pub fn abandon(&mut self, id: u64) -> bool {
        let Some(slot) = self.slots.remove(&id) else { return false };
        if slot.caller.is_some() && self.owed.len() < MAX_OWED_CALLS {
            self.owed.insert(id, slot.sent_at);
        }
        self.abandoned.retain(|_, (_, since)| since.elapsed() < ABANDONED_CALL_TTL);
        self.abandoned.extend(slot.caller.map(|caller| (id, (Caller { observer: None, ..caller }, Instant::now()))));
        true
    }

    pub fn close(&mut self, reason: &str) {
        self.closed_with_calls |= self.has_calls();
        self.closed.get_or_insert_with(|| reason.to_owned());
        for (_, slot) in self.slots.drain() {
            let _ = slot.inbox.try_send(Incoming::Lost(reason.to_owned()));
        }
    }

    /// Whether the link has closed, and no call can have been the cause.
    pub fn has_closed_by_itself(&self) -> bool {
        self.closed.is_some() && !self.closed_with_calls
    }

    pub fn has_calls(&self) -> bool {
        self.slots.values().any(|slot| slot.caller.is_some())
    }

    /// When the oldest call was sent that the server has not answered, whether or not anybody still waits for it.
    pub fn owes_since(&self) -> Option<Instant> {
        let live = self.slots.values().filter(|slot| slot.caller.is_some()).map(|slot| slot.sent_at);
        live.chain(self.owed.values().copied()).min()
    }

    /// The id of the only request in flight, if that is a call.
    pub fn only_call(&self) -> Option<u64> {
        self.slots.iter().next().filter(|(_, slot)| self.slots.len() == 1 && slot.caller.is_some()).map(|(id, _)| *id)
    }

    pub fn sole_principal(&self) -> Option<&Arc<str>> {
        match &self.principals {
            Principals::One(principal) => Some(principal),
            Principals::Nobody | Principals::Several => None,
        }
    }

    /// Finds the call that a server's request or log message belongs to: the call whose stream carried it, else the
    /// call whose task it names, else the newest call if all current and recently cancelled calls share one session.
    pub fn owner(&self, via_request: Option<u64>, task: Option<&str>) -> Option<&PendingRequest> {
        if let Some(id) = via_request {
            return self.get(id);
        }
        if let Some(task) = task {
            return self.slots.values().find(|slot| slot.task.as_ref().is_some_and(|(id, _)| id == task));
        }
        let mut calls = self.slots.iter().filter_map(|(id, slot)| Some((id, slot, slot.caller.as_ref()?)));
        let (newest, slot, caller) = calls.clone().max_by_key(|(id, ..)| **id)?;
        let mut recently_cancelled = self.abandoned.values().filter(|(_, since)| since.elapsed() < ABANDONED_CALL_TTL);
        let is_certain = calls.all(|(id, _, other)| id == newest || other.is_same_session(caller))
            && recently_cancelled.all(|(other, _)| other.is_same_session(caller));
        is_certain.then_some(slot)
    }
}
