//! Counts decisions by minute and by rule. The counts accumulate in memory, so they add no write to a call.

use std::collections::HashMap;
use std::sync::Arc;

use diesel::prelude::*;

use super::connection::on;
use super::prepared::{self, Bind, sql};
use super::schema::{rule_hits, tallies};
use super::{Durability, Ledger, corrupt};
use crate::types::decision::{Decision, Verdict};
use crate::types::error::{Error, Result};
use crate::types::time::Timestamp;
use crate::util::FastMap;

/// Counts the calls that were blocked before any rule was asked.
pub(crate) const NO_RULE_KEY: &str = "none";
const MILLIS_PER_MINUTE: i64 = 60_000;

pub(super) fn minute_of(time: Timestamp) -> i64 {
    time.0 / MILLIS_PER_MINUTE
}

#[derive(Clone, Default)]
pub(super) struct Counts {
    decisions: FastMap<(i64, Decision), i64>,
    hits: FastMap<Arc<str>, i64>,
}

impl Counts {
    pub fn count(&mut self, verdict: &Verdict) {
        *self.decisions.entry((minute_of(Timestamp::now()), verdict.decision)).or_default() += 1;
        *self.hits.entry(verdict.rule_key.clone().unwrap_or_else(|| NO_RULE_KEY.into())).or_default() += 1;
    }

    fn add(&mut self, Self { decisions, hits }: Self) {
        decisions.into_iter().for_each(|(key, calls)| *self.decisions.entry(key).or_default() += calls);
        hits.into_iter().for_each(|(rule, calls)| *self.hits.entry(rule).or_default() += calls);
    }
}

impl Ledger {
    pub async fn store_tally(&self) -> Result<()> {
        // A reader must also wait for the counts that another task has taken and is still writing.
        let _turn = self.0.storing_tally.lock().await;
        let counts = std::mem::take(&mut *self.0.tally.lock());
        let stored = self.write_tally(counts.clone()).await;
        if matches!(stored, Err(Error::Ledger(_))) {
            self.0.tally.lock().add(counts);
        }
        stored
    }

    async fn write_tally(&self, Counts { decisions, hits }: Counts) -> Result<()> {
        if decisions.is_empty() {
            return Ok(());
        }
        // Every node updates the rows in the same order, so that two nodes cannot deadlock.
        let mut decisions: Vec<_> =
            decisions.into_iter().map(|((minute, decision), calls)| (minute, <&str>::from(decision), calls)).collect();
        let mut hits: Vec<_> = hits.into_iter().collect();
        decisions.sort_unstable();
        hits.sort_unstable();
        self.write(Durability::Committed, move |tx| {
            for (minute, decision, calls) in &decisions {
                let sql = sql!(
                    "INSERT INTO sentinel_tallies VALUES (?, ?, ?) \
                    ON CONFLICT (minute, decision) DO UPDATE SET calls = sentinel_tallies.calls + excluded.calls"
                );
                prepared::execute(
                    tx.connection,
                    sql,
                    &[Bind::Integer(*minute), Bind::Text(decision), Bind::Integer(*calls)],
                )?;
            }
            for (rule, count) in &hits {
                let sql = sql!(
                    "INSERT INTO sentinel_rule_hits VALUES (?, ?) \
                    ON CONFLICT (rule) DO UPDATE SET hits = sentinel_rule_hits.hits + excluded.hits"
                );
                prepared::execute(tx.connection, sql, &[Bind::Text(rule), Bind::Integer(*count)])?;
            }
            Ok(())
        })
        .await
    }

    /// Returns the number of calls per minute and decision since `since`. Zero counts are omitted.
    pub async fn decisions_since(&self, since: Timestamp) -> Result<Vec<(Timestamp, Decision, i64)>> {
        self.store_tally().await?;
        self.read(move |connection| {
            let rows: Vec<(i64, String, i64)> =
                on!(connection, |db| tallies::table.filter(tallies::minute.ge(minute_of(since))).load(db))?;
            rows.into_iter()
                .map(|(minute, decision, calls)| {
                    Ok((Timestamp(minute * MILLIS_PER_MINUTE), decision.parse().map_err(corrupt)?, calls))
                })
                .collect()
        })
        .await
    }

    pub async fn rule_hits(&self) -> Result<HashMap<String, i64>> {
        self.store_tally().await?;
        self.read(|connection| Ok(on!(connection, |db| rule_hits::table.load(db))?.into_iter().collect())).await
    }
}
