//! Reads call records. Their content comes from history events, and the calls table is only used to find those events.

use std::collections::HashMap;

use diesel::prelude::*;

use super::Ledger;
use super::calls::is_not_executed;
use super::connection::{Connection, on};
use super::event::{CallMoved, CallProposed, Event, EventData, Origin};
use super::schema::{calls, events};
use crate::protocol::json::RawValue;
use crate::types::decision::Decision;
use crate::types::decision::Verdict;
use crate::types::error::Result;
use crate::types::ids::{CallId, RunId};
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

    /// The approval or denial, if there was one.
    #[doc(hidden)]
    pub fn review(&self) -> Option<Review<'_>> {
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
        };
        let moves = self.steps.iter().map(|RecordedStep { at, moved, late }| TimelineEntry {
            at: *at,
            status: moved.status,
            by: moved.by.as_deref(),
            note: moved.note.as_deref(),
            detail: moved.detail.as_deref(),
            is_late: *late,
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
        let steps = events.filter_map(|Event { at, event, .. }| match event {
            EventData::CallMoved(moved) => Some(RecordedStep { at, moved: moved.into_owned(), late: false }),
            EventData::LateOutcome(moved) => Some(RecordedStep { at, moved: moved.into_owned(), late: true }),
            _ => None,
        });
        let steps = steps.filter(|step| step.moved.call == proposed.call).collect();
        Some(Self { proposed: proposed.into_owned(), created_at, steps })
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
}

/// Selects the calls to list. Calls are listed newest first.
#[derive(Clone, Debug, Default)]
pub struct CallFilter {
    pub status: Option<CallStatus>,
    pub decision: Option<Decision>,
    pub principal: Option<String>,
    /// A name, in which `*` matches any text.
    pub name: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Lists only the calls that follow this one.
    pub after: Option<CallId>,
    /// Leaves out the calls of agent runs.
    pub is_outside_runs: bool,
    pub run: Option<RunId>,
    pub limit: usize,
    /// The agent that asks, if it is one.
    pub asking_agent: Option<String>,
}

pub struct CallPage {
    pub calls: Vec<CallRecord>,
    /// Where the next page starts, if there is one.
    pub next: Option<CallId>,
}

/// The most rows that one page scans. Most filters have no index, because each index would slow every call.
const MAX_SCANNED_ROWS: i64 = 100_000;
/// A page ends early once its events add up to this.
const MAX_PAGE_BYTES: usize = 8 << 20;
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

    pub async fn calls(&self, filter: CallFilter) -> Result<Vec<CallRecord>> {
        let agent = filter.asking_agent.clone();
        self.search(agent, move |connection| Ok(page(connection, &filter, None, usize::MAX)?.calls)).await
    }

    /// Returns one page of calls. Its scan and its size are bounded, so it may be short or empty even if more follow.
    pub async fn call_page(&self, filter: CallFilter) -> Result<CallPage> {
        self.search(filter.asking_agent.clone(), move |connection| {
            let has_index = filter.status.is_some_and(|status| status != CallStatus::Executed);
            let searches = filter.decision.is_some()
                || (filter.principal.is_some() && filter.run.is_none())
                || filter.name.is_some()
                || (filter.status.is_some() && !has_index);
            let floor = on!(connection, |db| {
                let mut query = calls::table
                    .select(calls::id)
                    .filter(calls::id.lt(filter.id_upper_bound()))
                    .order(calls::id.desc())
                    .offset(MAX_SCANNED_ROWS)
                    .into_boxed();
                if let Some(status) = filter.status.filter(|_| has_index) {
                    query = query.filter(calls::status.eq(status.as_str())).filter(is_not_executed());
                }
                searches.then(|| query.first::<String>(db)).transpose().optional()
            })?;
            page(connection, &filter, floor.flatten().and_then(|id| id.parse().ok()), MAX_PAGE_BYTES)
        })
        .await
    }
}

impl CallFilter {
    /// Restricts the filter to the calls that `viewer` may see. Returns `None` if no such call can match.
    pub(crate) fn visible_to(self, viewer: &Principal) -> Option<Self> {
        let Some(own) = viewer.owner_filter() else { return Some(self) };
        let can_match = self.principal.as_ref().is_none_or(|asked| *asked == own);
        can_match.then_some(Self { principal: Some(own.clone()), asking_agent: Some(own), ..self })
    }

    fn id_upper_bound(&self) -> String {
        self.after
            .into_iter()
            .chain(self.until.map(CallId::first_at))
            .min()
            .map_or_else(|| "g".into(), |id| id.to_string())
    }
}

/// Reads one page of calls, scanning no further back than the call `floor`.
fn page(
    connection: &mut Connection,
    filter: &CallFilter,
    floor: Option<CallId>,
    max_bytes: usize,
) -> QueryResult<CallPage> {
    let since = filter.since.map(CallId::first_at);
    let mut rows: Vec<(String, String)> = on!(connection, |db| {
        let query = calls::table.select((calls::id, calls::events)).filter(calls::id.lt(filter.id_upper_bound()));
        let mut query = query.order(calls::id.desc()).limit(super::rows(filter.limit.saturating_add(1))).into_boxed();
        if let Some(oldest) = floor.max(since) {
            query = query.filter(calls::id.ge(oldest.to_string()));
        }
        if let Some(status) = filter.status {
            query = query.filter(calls::status.eq(status.as_str()));
            if status != CallStatus::Executed {
                query = query.filter(is_not_executed());
            }
        }
        if let Some(decision) = filter.decision {
            query = query.filter(calls::decision.eq(<&str>::from(decision)));
        }
        if filter.is_outside_runs {
            query = query.filter(calls::run.is_null());
        }
        if let Some(run) = filter.run {
            query = query.filter(calls::run.eq(run.to_string()));
        }
        if let Some(principal) = &filter.principal {
            query = query.filter(calls::principal.eq(principal.replace('\0', "")));
        }
        query = match filter.name.as_ref().map(|name| name.replace('\0', "")) {
            Some(glob) if glob.contains('*') => {
                let pattern = glob.replace('!', "!!").replace('%', "!%").replace('_', "!_").replace('*', "%");
                query.filter(calls::name.like(pattern).escape('!'))
            }
            Some(name) => query.filter(calls::name.eq(name)),
            None => query,
        };
        query.load(db)
    })?;
    let lists: Vec<_> = rows.iter_mut().take(filter.limit).map(|(_, events)| std::mem::take(events)).collect();
    let (calls, taken) = records(connection, &lists, max_bytes)?;
    let next = match rows.len() > taken {
        true => rows[..taken].last().and_then(|(id, _)| id.parse().ok()).or(filter.after),
        false => floor.filter(|_| floor > since),
    };
    Ok(CallPage { calls, next })
}

pub(super) fn event_ids(list: &str) -> impl Iterator<Item = i64> {
    list.split(' ').filter_map(|id| id.parse().ok())
}

/// Reads the calls whose events are listed, until it has about `max_bytes`. Also returns how many lists it took.
fn records(connection: &mut Connection, lists: &[String], max_bytes: usize) -> QueryResult<(Vec<CallRecord>, usize)> {
    let (mut records, mut taken, mut bytes) = (Vec::new(), 0, 0);
    for lists in lists.chunks(CALLS_PER_QUERY) {
        if bytes >= max_bytes {
            break;
        }
        let ids: Vec<i64> = lists.iter().flat_map(|list| event_ids(list)).collect();
        let mut found = HashMap::new();
        for chunk in ids.chunks(1000) {
            let query = events::table.filter(events::id.eq_any(chunk)).select((events::id, events::body));
            for (id, body) in on!(connection, |db| query.load::<(i64, String)>(db))? {
                bytes += body.len();
                // One unreadable event must not hide the other calls. `audit verify` reports it if it is damaged.
                found.extend(Event::parse(&body).map(|event| (id, event)));
            }
        }
        let record = |list: &String| CallRecord::from_events(event_ids(list).filter_map(|id| found.remove(&id)));
        records.extend(lists.iter().filter_map(record));
        taken += lists.len();
    }
    Ok((records, taken))
}
