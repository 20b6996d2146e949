//! Writes a large sealed value in parts, each in a commit of its own, so that no other write waits long behind it.
//!
//! The parts are written first. The value exists only once its head, which they all name, is stored under its label.

use std::time::Duration;

use bytes::Bytes;
use diesel::dsl::{exists, not};
use diesel::prelude::*;
use tokio::time::Instant;

use super::connection::{Connection, on};
use super::keyring::SEAL_HEAD_BYTES;
use super::schema::{sealed, sealed_parts as parts};
use super::{Durability, Ledger};
use crate::types::error::Result;
use crate::types::time::Timestamp;

const PART_BYTES: usize = 512 * 1024;
const MAX_REST: Duration = Duration::from_millis(500);
/// Parts that have no head are kept this long, because it may be about to come.
const HEAD_TIMEOUT: Duration = Duration::from_hours(1);

pub(super) fn is_large(bytes: usize) -> bool {
    bytes > 2 * PART_BYTES
}

impl Ledger {
    /// Stores all of `data` but its head, which is then all that is left of it.
    pub(super) async fn write_parts(&self, label: &str, data: &mut Bytes, durability: Durability) -> Result<()> {
        let rest = data.split_off(SEAL_HEAD_BYTES);
        for (number, part) in (0i64..).zip(rest.chunks(PART_BYTES)) {
            let (label, head, part) = (label.to_owned(), data.clone(), rest.slice_ref(part));
            // Parts take turns and rest in between, which leaves at least half of the time to other writes.
            let mut rest_until = self.0.next_part.lock().await;
            tokio::time::sleep_until(*rest_until).await;
            let began = Instant::now();
            let written = self.write(durability, move |tx| {
                let row = (
                    parts::label.eq(&label),
                    parts::head.eq(&*head),
                    parts::number.eq(number),
                    parts::written_at.eq(Timestamp::now().0),
                    parts::data.eq(&*part),
                );
                tx.written_bytes += part.len();
                on!(tx.connection, |db| diesel::insert_into(parts::table)
                    .values(row)
                    .on_conflict_do_nothing()
                    .execute(db))
            });
            written.await?;
            *rest_until = Instant::now() + began.elapsed().min(MAX_REST);
        }
        Ok(())
    }
}

/// Reads a value with its parts. That takes one statement, so that a value which is deleted meanwhile is whole or gone.
pub(super) fn read_whole(connection: &mut Connection, label: &str) -> QueryResult<Option<Vec<u8>>> {
    let with_parts =
        sealed::table.left_join(parts::table.on(parts::label.eq(sealed::label).and(parts::head.eq(sealed::data))));
    let query =
        with_parts.filter(sealed::label.eq(label)).select((sealed::data, (parts::number, parts::data).nullable()));
    type Row = (Vec<u8>, Option<(i64, Vec<u8>)>);
    let mut rows: Vec<Row> = on!(connection, |db| query.load(db))?;
    rows.sort_unstable_by_key(|(_, part)| part.as_ref().map(|(number, _)| *number));
    let Some(mut whole) = rows.first_mut().map(|(head, _)| std::mem::take(head)) else { return Ok(None) };
    whole.reserve_exact(rows.iter().flat_map(|(_, part)| part).map(|(_, data)| data.len()).sum());
    rows.into_iter().filter_map(|(_, part)| part).for_each(|(_, data)| whole.extend(data));
    Ok(Some(whole))
}

/// Deletes the parts of any earlier value under the label. Fails unless all of the new value's own are there.
pub(super) fn keep_only(connection: &mut Connection, label: &str, head: &[u8], rest_bytes: usize) -> QueryResult<()> {
    if rest_bytes == 0 {
        return discard(connection, label);
    }
    let labelled = || parts::table.filter(parts::label.eq(label));
    on!(connection, |db| diesel::delete(labelled().filter(parts::head.ne(head))).execute(db))?;
    let written = rest_bytes.div_ceil(PART_BYTES) as i64;
    if on!(connection, |db| labelled().count().get_result::<i64>(db))? != written {
        return Err(diesel::result::Error::QueryBuilderError("writing a large value took too long".into()));
    }
    Ok(())
}

pub(super) fn discard(connection: &mut Connection, label: &str) -> QueryResult<()> {
    on!(connection, |db| diesel::delete(parts::table.filter(parts::label.eq(label))).execute(db)).map(drop)
}

/// Deletes the parts of values that have expired by `now`, or that were never completed.
pub(super) fn discard_expired(connection: &mut Connection, now: Timestamp) -> QueryResult<()> {
    let expired = sealed::table.filter(sealed::expires_at.lt(now.0)).select(sealed::label);
    on!(connection, |db| diesel::delete(parts::table.filter(parts::label.eq_any(expired))).execute(db))?;
    let own_head = sealed::table.filter(sealed::label.eq(parts::label).and(sealed::data.eq(parts::head)));
    let old = parts::table.filter(parts::written_at.lt(now.0 - HEAD_TIMEOUT.as_millis() as i64));
    on!(connection, |db| diesel::delete(old.filter(not(exists(own_head)))).execute(db)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{Slot, with_scratch_ledger};

    #[test]
    fn a_value_is_whole_or_absent_and_leaves_no_parts_behind() {
        with_scratch_ledger(async |ledger| {
            let text = |first: usize| String::from_iter((first..first + 200_000).map(|number| format!("{number:06}")));
            let write_parts = async |first| {
                let mut value = ledger.seal("a", Slot::Reply, &text(first), None);
                ledger.write_parts(&value.label, &mut value.data, Durability::Committed).await.unwrap();
                value
            };
            let read = async || ledger.unseal::<String>("a", Slot::Reply).await.unwrap();
            let count_after = async |sql: &'static str| {
                ledger.write(Durability::Committed, move |tx| tx.connection.run(sql)).await.unwrap();
                ledger.discard_expired().await.unwrap();
                ledger
                    .read(|connection| on!(connection, |db| parts::table.count().get_result::<i64>(db)))
                    .await
                    .unwrap()
            };

            let first = write_parts(0).await;
            assert!(read().await.is_none());
            ledger.store_sealed(first).await.unwrap();
            let second = write_parts(1).await;
            assert!(read().await == Some(text(0)));
            assert_eq!(count_after("SELECT 1").await, 6);
            ledger.store_sealed(second).await.unwrap();
            assert_eq!(count_after("SELECT 1").await, 3);
            let late = write_parts(2).await;
            assert_eq!(count_after("UPDATE sentinel_sealed_parts SET written_at = 0").await, 3);
            assert!(ledger.store_sealed(late).await.is_err());
            assert!(read().await == Some(text(1)));

            count_after("DELETE FROM sentinel_sealed_parts WHERE number = 1").await;
            assert!(ledger.unseal::<String>("a", Slot::Reply).await.is_err());
            assert_eq!(count_after("UPDATE sentinel_sealed SET expires_at = 0").await, 0);
        });
    }
}
