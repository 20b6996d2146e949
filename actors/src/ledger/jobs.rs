//! Stores jobs, which are poll tasks and agent runs. One node owns each job, and that node's writes succeed only while
//! it is still the owner.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use diesel::prelude::*;
use diesel::sql_types::Integer;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::{Connection, on};
use super::event::EventData;
use super::prepared::{self, Bind, sql};
use super::schema::{job_log, jobs, nodes};
use super::{Durability, Ledger};
use crate::protocol::json::Raw;
use crate::types::error::{Error, Result};
use crate::types::time::Timestamp;
use crate::util::lock::Lock;

/// The stored types of one kind of job.
pub(crate) trait JobKind: 'static {
    const NAME: &'static str;
    type Plan: Serialize + DeserializeOwned + Send + Sync;
    type State: Serialize + DeserializeOwned + Send + Sync;
    type Entry: Serialize + DeserializeOwned + Send + Sync;
}

pub(crate) struct Job<K: JobKind> {
    pub id: String,
    pub created_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub plan: K::Plan,
    pub state: K::State,
}

/// The fields that a job is looked up by, and its summary for history.
pub(crate) struct JobMetadata {
    pub principal: String,
    pub session: Option<String>,
    pub fingerprint: Option<String>,
    /// The redacted request, which is recorded in history.
    pub summary: Raw,
}

pub(crate) struct Progress<'a, K: JobKind> {
    pub state: &'a K::State,
    /// New log entries with their numbers, which start at 1.
    pub entries: Vec<(u64, &'a K::Entry)>,
    /// Entries up to this number are deleted.
    pub delete_through: u64,
    /// The final status to record in history, if this update ends the job.
    pub ending: Option<&'static str>,
    /// Who is ending the job, when that is done from outside and regardless of which node owns it. The write succeeds
    /// only if the stored state still has this version.
    pub by: Option<(&'a str, Version)>,
}

/// Tells whether a job's state has been written since it was read.
#[derive(Clone)]
pub(crate) struct Version(Vec<u8>);

#[derive(Clone, Default)]
pub struct JobFilter {
    /// Lists only the jobs that follow the job with this id.
    pub after: Option<String>,
    pub principal: Option<String>,
    pub session: Option<String>,
    pub is_live: Option<bool>,
    pub limit: usize,
}

/// The owner of a job that no node owns. Real nodes are numbered from 1.
const NO_NODE: i64 = 0;
const MAX_LIST_BYTES: usize = 64 << 20;

type Row = (String, i64, Option<i64>, Vec<u8>, Vec<u8>);
const COLUMNS: (jobs::id, jobs::created_at, jobs::ended_at, jobs::plan, jobs::state) =
    (jobs::id, jobs::created_at, jobs::ended_at, jobs::plan, jobs::state);

pub(super) fn label(id: &str, part: impl std::fmt::Display) -> String {
    format!("job/{id}/{part}")
}

impl Ledger {
    /// Stores a new job. Returns `false` if the principal already has `max_live` live jobs of this kind.
    pub async fn create_job<K: JobKind>(&self, job: &Job<K>, metadata: JobMetadata, max_live: usize) -> Result<bool> {
        let (id, created_at) = (job.id.clone(), job.created_at.0);
        let (plan, state) =
            (self.keys().seal(&label(&id, "plan"), &job.plan), self.keys().seal(&label(&id, "state"), &job.state));
        self.write(Durability::Committed, move |tx| {
            let JobMetadata { principal, session, fingerprint, summary } = &metadata;
            let live = jobs::table
                .filter(jobs::ended_at.is_null())
                .filter(jobs::kind.eq(K::NAME))
                .filter(jobs::principal.eq(principal));
            if on!(tx.connection, |db| live.count().get_result::<i64>(db))? >= max_live as i64 {
                return Ok(false);
            }
            let row = (
                jobs::id.eq(&id),
                jobs::kind.eq(K::NAME),
                jobs::node.eq(tx.node().0),
                jobs::principal.eq(principal),
                jobs::session.eq(session),
                jobs::fingerprint.eq(fingerprint),
                jobs::created_at.eq(created_at),
                jobs::plan.eq(&plan),
                jobs::state.eq(&state),
            );
            on!(tx.connection, |db| diesel::insert_into(jobs::table).values(row).execute(db))?;
            tx.append(&EventData::JobStarted {
                job: id.clone(),
                kind: K::NAME.into(),
                principal: principal.clone(),
                summary: summary.clone(),
            })?;
            Ok(true)
        })
        .await
        .inspect_err(|error| self.track_in_doubt::<K>(error, [job.id.clone()]))
    }

    fn track_in_doubt<K: JobKind>(&self, error: &Error, ids: impl IntoIterator<Item = String>) {
        if matches!(error, Error::CommitInDoubt(_)) {
            self.0.in_doubt_jobs.lock().extend(ids.into_iter().map(|id| (K::NAME, id)));
        }
    }

    /// Releases the jobs whose commit was in doubt, so that any node can adopt them. Jobs are never adopted from a live
    /// node.
    async fn release_in_doubt<K: JobKind>(&self) -> Result<()> {
        let ids: Vec<_> =
            self.0.in_doubt_jobs.lock().iter().filter(|(kind, _)| *kind == K::NAME).map(|(_, id)| id.clone()).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let released = ids.clone();
        self.write(Durability::Committed, move |tx| {
            let own = jobs::table.filter(jobs::id.eq_any(&ids)).filter(jobs::node.eq(tx.node().0));
            on!(tx.connection, |db| diesel::update(own).set(jobs::node.eq(NO_NODE)).execute(db))
        })
        .await?;
        self.0.in_doubt_jobs.lock().retain(|(_, id)| !released.contains(id));
        Ok(())
    }

    /// Saves a job's progress. Returns `false` and writes nothing if the job has ended or this node no longer owns it,
    /// or, with `by`, if its state has changed.
    pub async fn save_job<K: JobKind>(&self, id: &str, progress: Progress<'_, K>) -> Result<bool> {
        let Progress { state, entries, delete_through, ending, by } = progress;
        let (id, by) = (id.to_owned(), by.map(|(name, version)| (name.to_owned(), version)));
        let state = self.keys().seal(&label(&id, "state"), state);
        let entries: Vec<_> = entries
            .into_iter()
            .map(|(number, entry)| (number as i64, self.keys().seal(&label(&id, number), entry)))
            .collect();
        self.write(Durability::Committed, move |tx| {
            let binds = |condition| [Bind::Bytes(&state), Bind::Text(&id), condition];
            let saved = match &by {
                Some((_, Version(read))) => {
                    let sql =
                        sql!("UPDATE sentinel_jobs SET state = ? WHERE id = ? AND ended_at IS NULL AND state = ?");
                    prepared::execute(tx.connection, sql, &binds(Bind::Bytes(read)))?
                }
                None => {
                    let (sql, own) = (
                        sql!("UPDATE sentinel_jobs SET state = ? WHERE id = ? AND ended_at IS NULL AND node = ?"),
                        tx.node(),
                    );
                    prepared::execute(tx.connection, sql, &binds(Bind::Integer(own.0)))?
                }
            };
            if saved == 0 {
                return Ok(false);
            }
            for (number, entry) in &entries {
                // The entry may already exist, because a commit with an unknown outcome is retried.
                let sql =
                    sql!("INSERT INTO sentinel_job_log (job, number, entry) VALUES (?, ?, ?) ON CONFLICT DO NOTHING");
                prepared::execute(tx.connection, sql, &[Bind::Text(&id), Bind::Integer(*number), Bind::Bytes(entry)])?;
            }
            if delete_through > 0 {
                let old = job_log::table.filter(job_log::job.eq(&id)).filter(job_log::number.le(delete_through as i64));
                on!(tx.connection, |db| diesel::delete(old).execute(db))?;
            }
            if let Some(status) = ending {
                tx.notifies_peers = true;
                let ended = jobs::ended_at.eq(tx.connection.now()?.0);
                on!(tx.connection, |db| diesel::update(jobs::table.find(&id)).set(ended).execute(db))?;
                tx.append(&EventData::JobEnded {
                    job: id.clone(),
                    status: status.into(),
                    by: by.as_ref().map(|(name, _)| name.clone()),
                })?;
            }
            Ok(true)
        })
        .await
    }

    fn open_job<K: JobKind>(&self, (id, created_at, ended_at, plan, state): &Row) -> Result<Job<K>> {
        let (plan, state) =
            (self.keys().open(&label(id, "plan"), plan)?, self.keys().open(&label(id, "state"), state)?);
        Ok(Job { id: id.clone(), created_at: Timestamp(*created_at), ended_at: ended_at.map(Timestamp), plan, state })
    }

    /// Whether the job has not ended, and no node that is up has it.
    pub async fn is_job_stalled(&self, id: &str) -> Result<bool> {
        let id = id.to_owned();
        self.read(move |connection| {
            let up = nodes::table.filter(nodes::lease_until.gt(connection.now()?.0)).select(nodes::id);
            let stalled = jobs::table.find(id).filter(jobs::ended_at.is_null()).filter(jobs::node.ne_all(up));
            Ok(on!(connection, |db| stalled.count().get_result::<i64>(db))? > 0)
        })
        .await
    }

    pub async fn job<K: JobKind>(&self, id: &str) -> Result<Option<(Job<K>, Version)>> {
        let query = jobs::table.find(id.replace('\0', "")).filter(jobs::kind.eq(K::NAME)).select(COLUMNS);
        let row: Option<Row> = self.read(move |connection| on!(connection, |db| query.first(db)).optional()).await?;
        row.map(|row| Ok((self.open_job(&row)?, Version(row.4)))).transpose()
    }

    /// Lists the matching jobs, newest first.
    pub async fn jobs<K: JobKind>(&self, filter: JobFilter) -> Result<Vec<Job<K>>> {
        let rows: Option<Vec<Row>> = self
            .search(filter.principal.clone(), move |connection| {
                let sizes: Vec<(String, i32)> = on!(connection, |db| {
                    let size = diesel::dsl::sql::<Integer>("length(plan) + length(state)");
                    let mut query = jobs::table.filter(jobs::kind.eq(K::NAME)).select((jobs::id, size)).into_boxed();
                    if let Some(principal) = &filter.principal {
                        query = query.filter(jobs::principal.eq(principal));
                    }
                    if let Some(session) = &filter.session {
                        query = query.filter(jobs::session.eq(session));
                    }
                    query = match filter.is_live {
                        Some(true) => query.filter(jobs::ended_at.is_null()),
                        Some(false) => query.filter(jobs::ended_at.is_not_null()),
                        None => query,
                    };
                    if let Some(after) = &filter.after {
                        query = query.filter(jobs::id.lt(after.replace('\0', "")));
                    }
                    query.order(jobs::id.desc()).limit(super::rows(filter.limit)).load(db)
                })?;
                if sizes.iter().skip(1).map(|(_, size)| *size as usize).sum::<usize>() > MAX_LIST_BYTES {
                    return Ok(None);
                }
                let mut rows = Vec::new();
                for chunk in sizes.chunks(1000) {
                    let query = jobs::table.filter(jobs::id.eq_any(chunk.iter().map(|(id, _)| id))).select(COLUMNS);
                    rows.extend(on!(connection, |db| query.order(jobs::id.desc()).load::<Row>(db))?);
                }
                Ok(Some(rows))
            })
            .await?;
        let too_large = || format!("these {}s hold more than {MAX_LIST_BYTES} bytes; ask for fewer", K::NAME);
        rows.ok_or_else(|| Error::Invalid(too_large()))?.into_iter().map(|row| self.open_job(&row)).collect()
    }

    /// Returns the number of stored log entries, and up to `limit` of them, oldest first. The page starts at `offset`,
    /// or holds the last entries if there is no offset.
    pub async fn job_log<K: JobKind>(
        &self,
        id: &str,
        offset: Option<u64>,
        limit: usize,
        max_bytes: usize,
    ) -> Result<(u64, Vec<(u64, K::Entry)>)> {
        let job = id.to_owned();
        type Rows = Vec<(i64, Vec<u8>)>;
        let (kept, rows): (i64, Option<Rows>) = self
            .read(move |connection| {
                let log = job_log::table.filter(job_log::job.eq(&job));
                let kept: i64 = on!(connection, |db| log.count().get_result(db))?;
                let offset = offset.map_or((kept - super::rows(limit)).max(0), super::rows);
                let page = log.order(job_log::number).offset(offset).limit(super::rows(limit));
                let sizes: Vec<i32> =
                    on!(connection, |db| page.select(diesel::dsl::sql::<Integer>("length(entry)")).load(db))?;
                if sizes.into_iter().map(|size| size as usize).sum::<usize>() > max_bytes {
                    return Ok((kept, None));
                }
                Ok((kept, Some(on!(connection, |db| page.select((job_log::number, job_log::entry)).load(db))?)))
            })
            .await?;
        let rows = rows
            .ok_or_else(|| Error::Invalid(format!("these entries hold more than {max_bytes} bytes; ask for fewer")))?;
        let entries =
            rows.into_iter().map(|(number, entry)| Ok((number as u64, self.keys().open(&label(id, number), &entry)?)));
        Ok((kept as u64, entries.collect::<Result<_>>()?))
    }

    /// Takes over up to `limit` live jobs that no live node owns. A job qualifies if it needs no server, or if its
    /// server's fingerprint is in `fingerprints`.
    pub async fn adopt_jobs<K: JobKind>(&self, fingerprints: Vec<String>, limit: usize) -> Result<Vec<Job<K>>> {
        let orphans = move |connection: &mut Connection, fingerprints: &[String]| {
            let live_nodes = nodes::table.filter(super::membership::is_live()).select(nodes::id);
            let live = jobs::table.filter(jobs::ended_at.is_null()).filter(jobs::kind.eq(K::NAME));
            let query = live
                .filter(jobs::node.ne_all(live_nodes))
                .filter(jobs::fingerprint.is_null().or(jobs::fingerprint.eq_any(fingerprints)));
            let query = query.select(COLUMNS).limit(super::rows(limit));
            match connection {
                Connection::Sqlite(db) => query.load::<Row>(db),
                Connection::Postgres(db) => query.for_update().skip_locked().load(db),
            }
        };
        self.release_in_doubt::<K>().await?;
        let wanted = fingerprints.clone();
        if self.read(move |connection| orphans(connection, &wanted)).await?.is_empty() {
            return Ok(Vec::new());
        }
        let attempted = Arc::new(Lock::<Vec<String>>::default());
        let attempted_in_tx = attempted.clone();
        let rows = self
            .write(Durability::Committed, move |tx| {
                let rows = orphans(tx.connection, &fingerprints)?;
                *attempted_in_tx.lock() = rows.iter().map(|row| row.0.clone()).collect();
                let taken = jobs::table.filter(jobs::id.eq_any(rows.iter().map(|row| &row.0)));
                let own = jobs::node.eq(tx.node().0);
                on!(tx.connection, |db| diesel::update(taken).set(own).execute(db))?;
                Ok(rows)
            })
            .await
            .inspect_err(|error| self.track_in_doubt::<K>(error, attempted.lock().clone()))?;
        Ok(rows.iter().filter_map(|row| self.open_job(row).inspect_err(|error| log::error!("{error}")).ok()).collect())
    }

    /// Returns the ids of the jobs that ended within the last `span`, on any node.
    pub async fn jobs_ended_within<K: JobKind>(&self, span: Duration) -> Result<HashSet<String>> {
        self.read(move |connection| {
            let recent =
                jobs::table.filter(jobs::ended_at.ge((connection.now()? - span).0)).select((jobs::id, jobs::kind));
            let rows: Vec<(String, String)> = on!(connection, |db| recent.load(db))?;
            Ok(rows.into_iter().filter(|(_, kind)| kind == K::NAME).map(|(id, _)| id).collect())
        })
        .await
    }

    /// Deletes a batch of the jobs that ended more than `span` ago, with their logs. Their events stay in history.
    pub async fn delete_old_jobs<K: JobKind>(&self, span: Duration) -> Result<()> {
        let ids: Vec<String> = self
            .read(move |connection| {
                // The concatenation stops SQLite from using an index on `kind`, so it uses the one on `ended_at`.
                let old = jobs::table
                    .filter(jobs::ended_at.lt((connection.now()? - span).0))
                    .filter(jobs::kind.concat("").eq(K::NAME));
                on!(connection, |db| old.select(jobs::id).limit(200).load(db))
            })
            .await?;
        if ids.is_empty() {
            return Ok(());
        }
        self.write(Durability::Committed, move |tx| {
            on!(tx.connection, |db| diesel::delete(job_log::table.filter(job_log::job.eq_any(&ids))).execute(db))?;
            on!(tx.connection, |db| diesel::delete(jobs::table.filter(jobs::id.eq_any(&ids))).execute(db)).map(drop)
        })
        .await
    }
}
