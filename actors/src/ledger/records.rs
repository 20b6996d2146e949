//! Reads call records. Their content comes from history events, and the calls table is only used to find those events.

use std::collections::HashMap;

use diesel::prelude::*;

use super::Ledger;
use super::connection::{Connection, on};
use super::event::{CallMoved, CallProposed, Event, EventData, GrantUse, Origin};
use super::history::{event_ids, events_by_id};
use super::schema::calls;
use crate::protocol::json::RawValue;
use crate::types::decision::Verdict;
use crate::types::error::Result;
use crate::types::flow::ContextValues;
use crate::types::ids::{CallId, GrantId};
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::Kind;

/// The record of one call. Its arguments and result are redacted copies.
#[derive(Clone, Debug)]
pub struct CallRecord {
    pub(crate) proposed: CallProposed,
    created_at: Timestamp,
    steps: Vec<RecordedStep>,
    /// Unlike the steps, this counts the events that only a later release understands.
    pub(crate) event_count: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct RecordedStep {
    pub at: Timestamp,
    pub moved: CallMoved,
    /// Whether the step arrived after the call was marked as unknown, and so did not change its status.
    pub late: bool,
}

impl CallRecord {
    /// The call's id.
    pub fn id(&self) -> CallId {
        self.proposed.call
    }

    /// Whether it calls a tool, gets a prompt or reads a resource.
    pub fn kind(&self) -> Kind {
        self.proposed.kind
    }

    /// The name that the policy was evaluated on, such as `files.read_file`, or a resource's URI.
    pub fn name(&self) -> &str {
        &self.proposed.name
    }

    /// The server that the call was addressed to, if any server offers that name.
    pub fn server(&self) -> Option<&str> {
        self.proposed.server.as_deref()
    }

    /// Who made the call.
    pub fn principal(&self) -> &str {
        &self.proposed.principal
    }

    /// The arguments as JSON text, redacted.
    pub fn arguments(&self) -> &str {
        self.proposed.args.get()
    }

    /// What policy decided when the call was proposed.
    pub fn verdict(&self) -> &Verdict {
        &self.proposed.verdict
    }

    /// The call's current status.
    pub fn status(&self) -> CallStatus {
        self.last_move().map_or(self.proposed.status, |moved| moved.status)
    }

    /// The reason for the current status, if the verdict does not explain it.
    pub fn detail(&self) -> Option<&str> {
        self.last_move().map_or(&self.proposed.detail, |moved| &moved.detail).as_deref()
    }

    /// The start of the tool's answer, redacted.
    pub fn result(&self) -> Option<&str> {
        self.steps.iter().rev().find_map(|step| step.moved.result.as_deref())
    }

    /// How many finds of each kind were masked in what the tool sent.
    #[doc(hidden)]
    pub fn masked(&self) -> std::collections::BTreeMap<&str, u64> {
        let mut counts = std::collections::BTreeMap::new();
        for (kind, count) in self.steps.iter().flat_map(|step| &step.moved.masked) {
            *counts.entry(&**kind).or_default() += count;
        }
        counts
    }

    /// When the call was proposed.
    pub fn created_at(&self) -> Timestamp {
        self.created_at
    }

    /// When a held call expires if nobody decides it.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.proposed.expires_at
    }

    /// When the call's latest event was recorded.
    pub fn updated_at(&self) -> Timestamp {
        self.steps.last().map_or(self.created_at, |step| step.at)
    }

    #[doc(hidden)]
    pub fn raw_arguments(&self) -> &RawValue {
        &self.proposed.args
    }

    /// About how many bytes of text the record holds.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        let texts = self.timeline().flat_map(|entry| [entry.note, entry.detail]).chain([self.result()]).flatten();
        texts.chain([self.name(), self.raw_arguments().get(), &self.verdict().reason]).map(str::len).sum()
    }

    /// Frees the arguments, for a reader that will not show them.
    #[doc(hidden)]
    pub fn forget_arguments(&mut self) {
        self.proposed.args = RawValue::NULL.to_owned();
    }

    #[doc(hidden)]
    pub fn origin(&self) -> &Origin {
        &self.proposed.origin
    }

    #[doc(hidden)]
    pub fn context(&self) -> Option<&ContextValues> {
        self.proposed.context.as_ref()
    }

    /// What the MCP client that made the call calls itself.
    pub fn client(&self) -> Option<&str> {
        self.proposed.origin.client.as_deref()
    }

    /// The MCP session that the call was made in.
    pub fn session(&self) -> Option<&str> {
        self.proposed.origin.session.as_deref()
    }

    /// The grant that the call was approved with, or that let it run.
    pub fn grant(&self) -> Option<GrantId> {
        Some(self.grant_use()?.id)
    }

    /// Who has approved the call so far, by hand or through a grant.
    pub fn approvals(&self) -> Vec<&str> {
        let granters = self.grant_use().into_iter().flat_map(|grant| &grant.by);
        let mut names = Vec::new();
        for name in self.approving_steps().filter_map(|step| step.by.as_ref()).chain(granters) {
            names.extend((!names.contains(&&**name)).then_some(&**name));
        }
        names
    }

    /// The same, each with the claims that it had then.
    pub(crate) fn approvers(&self) -> impl Iterator<Item = Principal> {
        self.approvals().into_iter().map(|name| {
            let own = self
                .approving_steps()
                .find(|step| step.by.as_deref() == Some(name))
                .and_then(|step| step.claims.as_ref());
            Principal::approver(name, own.or_else(|| self.grant_use()?.claims.get(name)).cloned())
        })
    }

    pub(crate) fn approving_steps(&self) -> impl Iterator<Item = &CallMoved> {
        let moves = self.steps.iter().map(|step| &step.moved);
        moves.filter(|moved| matches!(moved.status, CallStatus::Pending | CallStatus::Approved))
    }

    /// The call that was approved together with this one, and runs before it.
    pub(crate) fn runs_after(&self) -> Option<CallId> {
        self.approving_steps().find_map(|step| step.after)
    }

    fn grant_use(&self) -> Option<&GrantUse> {
        self.proposed.grant.as_ref().or_else(|| self.approving_steps().find_map(|step| step.grant.as_ref()))
    }

    /// The key of the rule that decided, if that is known.
    #[doc(hidden)]
    pub fn rule_key(&self) -> Option<String> {
        let by_id = || Some(format!("id {}", self.verdict().rule.as_ref()?));
        self.proposed.rule_key.as_deref().map(Into::into).or_else(by_id)
    }

    /// The approval or denial, if there was one.
    #[doc(hidden)]
    pub fn review(&self) -> Option<Review<'_>> {
        if let Some(grant) = &self.proposed.grant {
            return Some(Review { at: self.created_at, by: grant.by.last()?, claimed_by: None, note: None });
        }
        let step =
            self.steps.iter().find(|step| matches!(step.moved.status, CallStatus::Approved | CallStatus::Denied))?;
        let CallMoved { by, claimed_by, note, .. } = &step.moved;
        Some(Review { at: step.at, by: by.as_deref()?, claimed_by: claimed_by.as_deref(), note: note.as_deref() })
    }

    /// Every event of the call, oldest first.
    #[doc(hidden)]
    pub fn timeline(&self) -> impl Iterator<Item = TimelineEntry<'_>> {
        let proposed = TimelineEntry {
            at: self.created_at,
            status: self.proposed.status,
            by: Some(self.principal()),
            note: None,
            detail: self.proposed.detail.as_deref(),
            is_late: false,
            claimed_by: None,
        };
        let moves = self.steps.iter().map(|RecordedStep { at, moved, late }| TimelineEntry {
            at: *at,
            status: moved.status,
            by: moved.by.as_deref(),
            note: moved.note.as_deref(),
            detail: moved.detail.as_deref(),
            is_late: *late,
            claimed_by: moved.claimed_by.as_deref(),
        });
        std::iter::once(proposed).chain(moves)
    }

    /// How many questions the tool has asked.
    pub(crate) fn round(&self) -> i32 {
        self.steps
            .iter()
            .filter(|step| !step.late)
            .map(|step| i32::from(step.moved.status == CallStatus::InputRequired))
            .sum()
    }

    fn last_move(&self) -> Option<&CallMoved> {
        self.steps.iter().rfind(|step| !step.late).map(|step| &step.moved)
    }

    /// Builds a record from one call's events, in order. Returns `None` if the first event is not a proposal.
    pub(crate) fn from_events(events: impl IntoIterator<Item = Event>) -> Option<Self> {
        let mut events = events.into_iter();
        let Event { at: created_at, event: EventData::CallProposed(proposed), .. } = events.next()? else {
            return None;
        };
        let mut event_count = 1;
        let steps = events.inspect(|_| event_count += 1).filter_map(|Event { at, event, .. }| match event {
            EventData::CallMoved(moved) => Some(RecordedStep { at, moved: moved.into_owned(), late: false }),
            EventData::LateOutcome(moved) => Some(RecordedStep { at, moved: moved.into_owned(), late: true }),
            _ => None,
        });
        let steps = steps.filter(|step| step.moved.call == proposed.call).collect();
        Some(Self { proposed: proposed.into_owned(), created_at, steps, event_count })
    }
}

#[derive(Clone, Copy)]
pub struct Review<'a> {
    pub at: Timestamp,
    pub by: &'a str,
    pub claimed_by: Option<&'a str>,
    pub note: Option<&'a str>,
}

pub struct TimelineEntry<'a> {
    pub at: Timestamp,
    pub status: CallStatus,
    pub by: Option<&'a str>,
    pub note: Option<&'a str>,
    pub detail: Option<&'a str>,
    pub is_late: bool,
    pub claimed_by: Option<&'a str>,
}

const CALLS_PER_QUERY: usize = 50;

impl Ledger {
    pub async fn call(&self, id: CallId) -> Result<Option<CallRecord>> {
        Ok(self.calls_by_id(vec![id]).await?.pop())
    }

    /// Returns the calls with these ids, oldest first.
    pub async fn calls_by_id(&self, ids: Vec<CallId>) -> Result<Vec<CallRecord>> {
        self.read(move |connection| {
            let query = calls::table
                .filter(calls::id.eq_any(ids.iter().map(CallId::to_string)))
                .order(calls::id)
                .select(calls::events);
            let lists = on!(connection, |db| query.load(db))?;
            Ok(records(connection, &lists, usize::MAX)?
                .0
                .into_iter()
                .filter(|record| ids.contains(&record.id()))
                .collect())
        })
        .await
    }
}

/// Reads the calls whose events are listed, until it has about `max_bytes`. Also returns how many lists it took.
pub(super) fn records(
    connection: &mut Connection,
    lists: &[String],
    max_bytes: usize,
) -> QueryResult<(Vec<CallRecord>, usize)> {
    let (mut records, mut taken, mut bytes) = (Vec::new(), 0, 0);
    for lists in lists.chunks(CALLS_PER_QUERY) {
        if bytes >= max_bytes {
            break;
        }
        let ids = Vec::from_iter(lists.iter().flat_map(|list| event_ids(list)));
        let mut found = HashMap::new();
        for stored in events_by_id(connection, &ids)? {
            bytes += stored.body.len();
            // One unreadable event must not hide the other calls. `audit verify` reports it if it is damaged.
            found.extend(stored.parse().map(|event| (stored.id, event)));
        }
        let record = |list: &String| CallRecord::from_events(event_ids(list).filter_map(|id| found.remove(&id)));
        records.extend(lists.iter().filter_map(record));
        taken += lists.len();
    }
    Ok((records, taken))
}
