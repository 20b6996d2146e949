//! The events that an operator follows, apart from calls: config changes, grants, logins, refused hosts and the like.

use diesel::prelude::*;

use super::chain::EventId;
use super::connection::on;
use super::event::{Event, EventData};
use super::schema::changes;
use super::{Durability, Ledger, SealedValue, Tx};
use crate::types::error::Result;
use crate::types::time::Timestamp;

pub struct Change {
    /// The id of its record in history.
    pub id: String,
    pub at: Timestamp,
    /// The type of that record.
    pub kind: &'static str,
    pub by: Option<String>,
    pub summary: String,
    pub details: Vec<String>,
}

impl Change {
    fn of(id: EventId, Event { at, event, .. }: Event) -> Option<Self> {
        let whose = |account: Option<String>| account.unwrap_or_else(|| "The shared account".into());
        let (kind, by, summary, details) = match event {
            EventData::ConfigChanged { file, changes } => ("config_changed", None, format!("{file} changed"), changes),
            EventData::ConfigRefused { file, detail } => {
                ("config_refused", None, format!("{file} was refused"), vec![detail])
            }
            EventData::GrantGiven { grant, principal, name, scope, expires_at, by, .. } => {
                let details = vec![format!("covers {scope}"), format!("until {expires_at}"), format!("grant {grant}")];
                ("grant_given", Some(by), format!("{principal} got a grant for {name}"), details)
            }
            EventData::GrantEnded { grant, principal, name, by, detail } => (
                "grant_ended",
                Some(by),
                format!("{principal}'s grant for {name} ended"),
                vec![detail, format!("grant {grant}")],
            ),
            EventData::ToolAccepted { server, tool, pin, by } => (
                "tool_accepted",
                Some(by),
                format!("A change of {tool} on {server} was accepted"),
                vec![format!("pin {pin}")],
            ),
            EventData::ServerRegistered { name, url, by, .. } => {
                ("server_registered", Some(by), format!("The server {name} was registered"), vec![url])
            }
            EventData::SignedIn { server, account, issuer, scopes, by } => {
                let details =
                    [format!("issuer {issuer}")].into_iter().chain(scopes.iter().map(|it| format!("scope {it}")));
                ("signed_in", Some(by), format!("{} signed in to {server}", whose(account)), details.collect())
            }
            EventData::SignedOut { server, account, by, detail } => {
                ("signed_out", Some(by), format!("{} signed out of {server}", whose(account)), vec![detail])
            }
            EventData::HostRefused { server, host, detail } => {
                ("host_refused", None, format!("The server {server} was refused {host}"), vec![detail])
            }
            EventData::ContextCleared { principal, by } => {
                ("context_cleared", Some(by), format!("The context of {principal} was cleared"), Vec::new())
            }
            _ => return None,
        };
        Some(Self { id: id.to_string(), at, kind, by, summary, details })
    }
}

impl Tx<'_> {
    /// Appends an event that [`Ledger::changes`] lists.
    pub fn append_change(&mut self, data: &EventData) -> QueryResult<()> {
        let row = (changes::event.eq(self.append(data)?.0), changes::at.eq(Timestamp::now().0));
        on!(self.connection, |db| diesel::insert_into(changes::table).values(row).execute(db)).map(drop)
    }
}

impl Ledger {
    /// Records a change, if there is one, and stores what the next one will be compared with.
    pub async fn record_change(&self, change: Option<EventData<'static>>, state: Option<SealedValue>) -> Result<()> {
        self.write(Durability::Committed, move |tx| {
            change.iter().try_for_each(|change| tx.append_change(change))?;
            state.iter().try_for_each(|state| state.store(tx))
        })
        .await
    }

    /// Newest first, from the one that follows `after`.
    pub async fn changes(&self, after: Option<EventId>, limit: usize) -> Result<Vec<Change>> {
        let page = self.read(move |connection| {
            let time_of = |id: EventId| changes::table.find(id.0).select(changes::at);
            let (at, event) = match after {
                Some(id) => (on!(connection, |db| time_of(id).first(db)).optional()?.unwrap_or(i64::MIN), id.0),
                None => (i64::MAX, i64::MAX),
            };
            let earlier =
                changes::table.filter(changes::at.lt(at).or(changes::at.eq(at).and(changes::event.lt(event))));
            let page = earlier.order((changes::at.desc(), changes::event.desc())).limit(super::rows(limit));
            on!(connection, |db| page.select(changes::event).load::<i64>(db))
        });
        let ids = Vec::from_iter(page.await?.into_iter().map(EventId));
        let mut events = self.events_by_id(ids.clone()).await?;
        events.sort_by_key(|event| ids.iter().position(|id| *id == event.id));
        Ok(events.iter().filter_map(|event| Change::of(event.id, event.parse()?)).collect())
    }
}
