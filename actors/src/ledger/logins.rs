//! The tokens of the accounts that have signed in to servers.
//!
//! An issuer may revoke everything if one refresh token is used twice. So a node claims a refresh before it makes it.

use diesel::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::on;
use super::event::EventData;
use super::membership::is_live;
use super::schema::{logins, nodes};
use super::{Durability, Ledger};
use crate::types::error::Result;
use crate::types::time::Timestamp;

const NO_REFRESHER: i64 = 0;

#[derive(Clone)]
pub(crate) struct LoginKey {
    pub server: String,
    pub account: String,
}

impl LoginKey {
    fn label(&self, issuer: &str) -> String {
        format!("login/{}", serde_json::json!([self.server, self.account, issuer]))
    }

    fn row(&self) -> diesel::dsl::Find<logins::table, (&str, &str)> {
        logins::table.find((&*self.server, &*self.account))
    }
}

/// One state of a row. A write that names it does nothing if the row has changed since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LoginVersion {
    /// It tells one login from the next.
    pub created_at: i64,
    number: i64,
}

/// How a refresh has ended.
#[derive(Clone)]
pub(crate) enum Refreshed {
    /// From [`Ledger::seal_login`].
    Renewed(Vec<u8>),
    Unchanged,
    Ended(Box<EventData<'static>>),
}

macro_rules! row_at {
    ($key:expr, $version:expr) => {
        $key.row().filter(logins::created_at.eq($version.created_at)).filter(logins::version.eq($version.number))
    };
}

impl Ledger {
    pub fn seal_login(&self, key: &LoginKey, issuer: &str, login: &impl Serialize) -> Vec<u8> {
        self.keys().seal(&key.label(issuer), login)
    }

    /// A row that has been altered counts as none, so that a new login can replace it.
    pub async fn login<T: DeserializeOwned>(&self, key: &LoginKey) -> Result<Option<(LoginVersion, T)>> {
        let (wanted, columns) = (key.clone(), (logins::issuer, logins::created_at, logins::version, logins::data));
        let row: Option<(String, i64, i64, Vec<u8>)> = self
            .read(move |connection| on!(connection, |db| wanted.row().select(columns).first(db)).optional())
            .await?;
        Ok(row.and_then(|(issuer, created_at, number, data)| {
            let login = self.keys().open(&key.label(&issuer), &data).inspect_err(|error| log::error!("{error}"));
            Some((LoginVersion { created_at, number }, login.ok()?))
        }))
    }

    /// Each account of a server with the time of its login, oldest first.
    pub async fn accounts(&self, server: String) -> Result<Vec<(String, i64)>> {
        let query = logins::table.filter(logins::server.eq(server)).order((logins::created_at, logins::account));
        let query = query.select((logins::account, logins::created_at));
        self.read(move |connection| on!(connection, |db| query.load(db))).await
    }

    pub async fn store_login(
        &self,
        key: LoginKey,
        issuer: String,
        sealed: Vec<u8>,
        event: EventData<'static>,
    ) -> Result<()> {
        self.write(Durability::Flushed, move |tx| {
            on!(tx.connection, |db| diesel::delete(key.row()).execute(db))?;
            let row = (
                logins::server.eq(&key.server),
                logins::account.eq(&key.account),
                logins::issuer.eq(&issuer),
                logins::created_at.eq(Timestamp::now().0),
                logins::version.eq(0),
                logins::refresher.eq(NO_REFRESHER),
                logins::data.eq(&sealed),
            );
            on!(tx.connection, |db| diesel::insert_into(logins::table).values(row).execute(db))?;
            tx.append_change(&event)
        })
        .await
    }

    /// Returns false if there was no such login.
    pub async fn delete_login(&self, key: LoginKey, event: EventData<'static>) -> Result<bool> {
        self.write(Durability::Flushed, move |tx| {
            let was_there = on!(tx.connection, |db| diesel::delete(key.row()).execute(db))? > 0;
            was_there.then(|| tx.append_change(&event)).transpose().map(|_| was_there)
        })
        .await
    }

    /// Returns false if the row has changed, or if a node that is still up has claimed it.
    pub async fn claim_refresh(&self, key: LoginKey, seen: LoginVersion) -> Result<bool> {
        self.write(Durability::Committed, move |tx| {
            let is_free = logins::refresher.ne_all(nodes::table.filter(is_live()).select(nodes::id));
            let claim = (logins::version.eq(seen.number + 1), logins::refresher.eq(tx.node().0));
            Ok(on!(tx.connection, |db| diesel::update(row_at!(key, seen).filter(is_free)).set(claim).execute(db))? > 0)
        })
        .await
    }

    /// Ends the refresh that this node claimed at the version `seen`. It does nothing if that claim is gone.
    pub async fn end_refresh(&self, key: LoginKey, seen: LoginVersion, outcome: Refreshed) -> Result<()> {
        self.write(Durability::Flushed, move |tx| {
            let claimed = LoginVersion { number: seen.number + 1, ..seen };
            let row = row_at!(key, claimed).filter(logins::refresher.eq(tx.node().0));
            let release = (logins::version.eq(claimed.number + 1), logins::refresher.eq(NO_REFRESHER));
            match &outcome {
                Refreshed::Renewed(sealed) => {
                    on!(tx.connection, |db| diesel::update(row).set((release, logins::data.eq(sealed))).execute(db))
                        .map(drop)
                }
                Refreshed::Unchanged => on!(tx.connection, |db| diesel::update(row).set(release).execute(db)).map(drop),
                Refreshed::Ended(event) => match on!(tx.connection, |db| diesel::delete(row).execute(db))? {
                    0 => Ok(()),
                    _ => tx.append_change(event),
                },
            }
        })
        .await
    }
}
