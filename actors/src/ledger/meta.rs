//! Values that belong to the database as a whole, such as its format and its id.

use diesel::prelude::*;

use super::connection::{Connection, on};
use super::schema::meta;

pub(super) fn get_meta(connection: &mut Connection, key: &str) -> QueryResult<String> {
    on!(connection, |db| meta::table.find(key).select(meta::value).first(db))
}

pub(super) fn set_meta(connection: &mut Connection, key: &str, value: &str) -> QueryResult<()> {
    let row = (meta::key.eq(key), meta::value.eq(value));
    on!(connection, |db| diesel::insert_into(meta::table)
        .values(row)
        .on_conflict(meta::key)
        .do_update()
        .set(meta::value.eq(value))
        .execute(db))?;
    Ok(())
}
