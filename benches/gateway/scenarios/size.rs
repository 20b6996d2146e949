//! Measures how many bytes of ledger a call takes. Events are compressed, so that depends on what the calls say.

use std::time::Duration;

use anyhow::{Context, Result};
use diesel::dsl::sql;
use diesel::sql_types::BigInt;
use diesel::{Connection, PgConnection, RunQueryDsl, SqliteConnection};

use super::{FILLER, Target, throughput};
use crate::process::Process;
use crate::report::print_table;
use crate::sentinel::Setup;
use crate::{load, outside, payload};

pub const NAME: &str = "size";

const PROSE: &str = " The nightly build failed again after yesterday's merge. Please find which test broke, explain why \
    it only happens on the older runners, and open a pull request with a fix before the release on Friday.";
const SQLITE_BYTES: &str = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
const POSTGRES_BYTES: &str =
    "SELECT pg_total_relation_size('sentinel_events') + pg_total_relation_size('sentinel_calls')";

pub async fn run(connections: u16, length: Duration) -> Result<()> {
    let random: &str = payload::token(256).leak().trim_matches('"');
    let mut rows = Vec::new();
    for (name, filler) in [("the load's, which repeats itself", FILLER), ("English", PROSE), ("random hex", random)] {
        let target = Target { filler, ..throughput::mcp_http()? };
        let folder = target.gateway.as_ref().and_then(Process::folder).context("Sentinel has no folder")?;
        let mut db = SqliteConnection::establish(&folder.join("sentinel/sentinel.db").to_string_lossy())?;
        let bytes = || Ok(sql::<BigInt>(SQLITE_BYTES).get_result(&mut db)?);
        let on_sqlite = growth_per_call(&target, connections, length, bytes).await?;

        let (_server, url) = outside::postgres()?;
        let setup = Setup { database: Some(url.clone()), ..Setup::default() };
        let target = Target { filler, ..throughput::over_http(1, setup)? };
        let mut db = PgConnection::establish(&url)?;
        let bytes = || Ok(sql::<BigInt>(POSTGRES_BYTES).get_result(&mut db)?);
        let on_postgres = growth_per_call(&target, connections, length, bytes).await?;
        rows.push([name.into(), on_sqlite.to_string(), on_postgres.to_string()]);
    }
    print_table(["message and result, 200 bytes each", "bytes a call on SQLite", "on PostgreSQL"], rows);
    Ok(())
}

async fn growth_per_call(
    target: &Target,
    connections: u16,
    length: Duration,
    mut bytes: impl FnMut() -> Result<i64>,
) -> Result<i64> {
    let before = bytes()?;
    let calls = load::run(target, connections, length).await?.calls();
    Ok((bytes()? - before) / calls as i64)
}
