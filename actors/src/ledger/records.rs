//! Reading calls back. What is shown comes from history; the row only finds it.

use std::collections::HashMap;

use diesel::prelude::*;

use super::calls::is_unusual;
use super::connection::{Connection, on};
use super::event::{CallMoved, CallProposed, Event, Fact, Origin};
use super::schema::{calls, events};
use super::{Ledger, corrupt};
use crate::decision::Verdict;
use crate::error::Result;
use crate::ids::CallId;
use crate::json::RawValue;
use crate::status::CallStatus;
use crate::time::Timestamp;
use crate::tool::Kind;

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
    /// It came after the call was given up as unknown, and so did not move it.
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

    /// The name that policy judged, such as `files.read_file`, or a resource's URI.
    pub fn name(&self) -> &str {
        &self.proposed.name
    }

    /// The server that it was meant for, if one offers that name.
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

    /// Where the call stands.
    pub fn status(&self) -> CallStatus {
        self.last_move().map_or(self.proposed.status, |moved| moved.status)
    }

    /// Why it has that status, where the verdict does not say.
    pub fn detail(&self) -> Option<&str> {
        self.last_move().map_or(&self.proposed.detail, |moved| &moved.detail).as_deref()
    }

    /// The start of the tool's answer, redacted.
    pub fn result(&self) -> Option<&str> {
        self.steps.iter().rev().find_map(|step| step.moved.result.as_deref())
    }

    /// When it was proposed.
    pub fn created_at(&self) -> Timestamp {
        self.created_at
    }

    /// When a held call expires if nobody decides it.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.proposed.expires_at
    }

    /// When it last moved.
    pub fn updated_at(&self) -> Timestamp {
        self.steps.last().map_or(self.created_at, |step| step.at)
    }

    #[doc(hidden)]
    pub fn raw_arguments(&self) -> &RawValue {
        &self.proposed.args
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

    /// Folds one call's events, in order. `None` if they do not begin with its proposal.
    pub(crate) fn from_events(events: impl IntoIterator<Item = Event>) -> Option<Self> {
        let mut events = events.into_iter();
        let Event { at: created_at, event: Fact::CallProposed(proposed), .. } = events.next()? else { return None };
        let steps = events.filter_map(|Event { at, event, .. }| match event {
            Fact::CallMoved(moved) => Some(RecordedStep { at, moved: moved.into_owned(), late: false }),
            Fact::LateOutcome(moved) => Some(RecordedStep { at, moved: moved.into_owned(), late: true }),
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

/// Which calls to list. They come newest first.
#[derive(Clone, Debug, Default)]
pub struct CallFilter {
    pub status: Option<CallStatus>,
    pub principal: Option<String>,
    /// Leaves out the calls of agent runs.
    pub is_outside_runs: bool,
    pub limit: usize,
}

impl Ledger {
    pub async fn call(&self, id: CallId) -> Result<Option<CallRecord>> {
        self.read(move |connection| {
            let lists = on!(connection, |db| calls::table.find(id.to_string()).select(calls::events).load(db))?;
            Ok(records(connection, &lists)?.into_iter().find(|record| record.id() == id))
        })
        .await
    }

    pub async fn calls(&self, filter: CallFilter) -> Result<Vec<CallRecord>> {
        self.read(move |connection| {
            let lists = on!(connection, |db| {
                let mut query =
                    calls::table.select(calls::events).order(calls::id.desc()).limit(filter.limit as i64).into_boxed();
                if let Some(status) = filter.status {
                    query = query.filter(calls::status.eq(status.as_str()));
                    if status != CallStatus::Executed {
                        query = query.filter(is_unusual());
                    }
                }
                if filter.is_outside_runs {
                    query = query.filter(calls::run.is_null());
                }
                if let Some(principal) = &filter.principal {
                    query = query.filter(calls::principal.eq(principal));
                }
                query.load(db)
            })?;
            records(connection, &lists)
        })
        .await
    }
}

pub(super) fn event_ids(list: &str) -> impl Iterator<Item = i64> {
    list.split(' ').filter_map(|id| id.parse().ok())
}

fn records(connection: &mut Connection, lists: &[String]) -> QueryResult<Vec<CallRecord>> {
    let ids: Vec<i64> = lists.iter().flat_map(|list| event_ids(list)).collect();
    let mut found = HashMap::new();
    for some in ids.chunks(1000) {
        let query = events::table.filter(events::id.eq_any(some)).select((events::id, events::body));
        for (id, body) in on!(connection, |db| query.load::<(i64, String)>(db))? {
            found.insert(id, serde_json::from_str::<Event>(&body).map_err(corrupt)?);
        }
    }
    Ok(lists
        .iter()
        .filter_map(|list| CallRecord::from_events(event_ids(list).filter_map(|id| found.remove(&id))))
        .collect())
}
