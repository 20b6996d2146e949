//! Finds calls by a filter, a page at a time.

use diesel::prelude::*;

use super::calls::is_not_executed;
use super::connection::{Connection, on};
use super::records::records;
use super::schema::calls;
use super::{CallRecord, Ledger};
use crate::types::decision::Decision;
use crate::types::error::Result;
use crate::types::ids::{CallId, RunId};
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;

/// Selects the calls to list. Calls are listed newest first.
#[derive(Clone, Debug, Default)]
pub struct CallFilter {
    pub status: Option<CallStatus>,
    pub decision: Option<Decision>,
    pub principal: Option<String>,
    /// A name, in which `*` matches any text.
    pub name: Option<String>,
    pub client: Option<String>,
    /// An empty text stands for the calls outside any session.
    pub session: Option<String>,
    /// Any part of the call's id.
    pub id_part: Option<String>,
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

/// Selects from the calls that match, back to `floor`. It is a macro because a boxed query is for one kind of database.
macro_rules! matching {
    ($filter:expr, $floor:expr, $selection:expr) => {{
        let (filter, floor): (&CallFilter, Option<CallId>) = ($filter, $floor);
        let plain = |text: &String| text.replace('\0', "");
        let mut query = calls::table.select($selection).filter(calls::id.lt(filter.id_upper_bound())).into_boxed();
        if let Some(oldest) = floor.max(filter.since.map(CallId::first_at)) {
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
            query = query.filter(calls::principal.eq(plain(principal)));
        }
        if let Some(client) = &filter.client {
            query = query.filter(calls::client.eq(plain(client)));
        }
        if let Some(part) = &filter.id_part {
            query = query.filter(calls::id.like(like(&format!("*{}*", part.to_lowercase()))).escape('!'));
        }
        query = match &filter.session {
            Some(session) if session.is_empty() => query.filter(calls::session.is_null()),
            Some(session) => query.filter(calls::session.eq(plain(session))),
            None => query,
        };
        match &filter.name {
            Some(glob) if glob.contains('*') => query.filter(calls::name.like(like(glob)).escape('!')),
            Some(name) => query.filter(calls::name.eq(plain(name))),
            None => query,
        }
    }};
}

impl Ledger {
    pub async fn calls(&self, filter: CallFilter) -> Result<Vec<CallRecord>> {
        let agent = filter.asking_agent.clone();
        self.search(agent, move |connection| Ok(page(connection, &filter, None, usize::MAX)?.calls)).await
    }

    /// Returns one page of calls. Its scan and its size are bounded, so it may be short or empty even if more follow.
    pub async fn call_page(&self, filter: CallFilter) -> Result<CallPage> {
        self.search(filter.asking_agent.clone(), move |connection| {
            let floor = floor(connection, &filter)?;
            page(connection, &filter, floor, MAX_PAGE_BYTES)
        })
        .await
    }

    /// How many calls match among those that one page would scan, and whether no older one can.
    pub async fn count_calls(&self, filter: CallFilter) -> Result<(i64, bool)> {
        self.search(filter.asking_agent.clone(), move |connection| {
            let floor = oldest_scanned(connection, &filter)?;
            let count = on!(connection, |db| matching!(&filter, floor, diesel::dsl::count_star()).get_result(db))?;
            Ok((count, floor <= filter.since.map(CallId::first_at)))
        })
        .await
    }
}

/// The call at which a search stops. A filter that an index answers needs none.
fn floor(connection: &mut Connection, filter: &CallFilter) -> QueryResult<Option<CallId>> {
    let searches = filter.decision.is_some()
        || (filter.principal.is_some() && filter.run.is_none())
        || [&filter.name, &filter.client, &filter.session, &filter.id_part].iter().any(|text| text.is_some())
        || filter.status == Some(CallStatus::Executed);
    if searches { oldest_scanned(connection, filter) } else { Ok(None) }
}

fn oldest_scanned(connection: &mut Connection, filter: &CallFilter) -> QueryResult<Option<CallId>> {
    let status = filter.status.filter(|status| *status != CallStatus::Executed);
    let scanned =
        CallFilter { status, after: filter.after, since: filter.since, until: filter.until, ..CallFilter::default() };
    let id: Option<String> = on!(connection, |db| matching!(&scanned, None, calls::id)
        .order(calls::id.desc())
        .offset(MAX_SCANNED_ROWS)
        .first(db))
    .optional()?;
    Ok(id.and_then(|id| id.parse().ok()))
}

/// The LIKE pattern for a text in which `*` matches anything.
fn like(glob: &str) -> String {
    glob.replace('\0', "").replace('!', "!!").replace('%', "!%").replace('_', "!_").replace('*', "%")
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
        let query = matching!(filter, floor, (calls::id, calls::events));
        query.order(calls::id.desc()).limit(super::rows(filter.limit.saturating_add(1))).load(db)
    })?;
    let lists: Vec<_> = rows.iter_mut().take(filter.limit).map(|(_, events)| std::mem::take(events)).collect();
    let (calls, taken) = records(connection, &lists, max_bytes)?;
    let next = match rows.len() > taken {
        true => rows[..taken].last().and_then(|(id, _)| id.parse().ok()).or(filter.after),
        false => floor.filter(|_| floor > since),
    };
    Ok(CallPage { calls, next })
}
