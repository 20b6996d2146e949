//! Finds the id that a person means by a part of it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use sentinel_actors::json::Object;
use sentinel_actors::{CallId, Timestamp};

use super::Api;

/// A call that was held this recently may be the one that the person saw, even if somebody else has decided it since.
const RECENT: Duration = Duration::from_hours(1);

/// The only one of `matches`. `advice` says where to find ids.
pub fn only(part: &str, noun: &str, matches: BTreeSet<String>, advice: &str) -> Result<String> {
    match &Vec::from_iter(matches)[..] {
        [id] if !part.trim().is_empty() => Ok(id.clone()),
        [] => bail!("there is no {noun} {part}, as that id was not found; {advice}"),
        several => bail!(
            "{part} is part of several ids, such as {}; give more of the one you mean",
            several[..several.len().min(2)].join(" and ")
        ),
    }
}

/// Looks among the calls that wait or were lately held, and then among all.
pub async fn call(api: &Api, part: &str) -> Result<String> {
    if part.parse::<CallId>().is_ok() {
        return Ok(part.into());
    }
    let search = async |filter: &str| {
        let query =
            format!("query($part: String) {{ toolCalls({filter} idPart: $part, limit: 2) {{ calls {{ id }} }} }}");
        let page = api.ask(&query, Object::new().with("part", part.trim())).await?;
        let calls = Object::open_or_empty(Some(&page));
        anyhow::Ok(BTreeSet::from_iter(
            calls.read::<Vec<Object>>("calls").into_iter().flatten().filter_map(|call| call.read("id")),
        ))
    };
    let mut matches = search(r#"status: "PENDING","#).await?;
    matches
        .extend(search(&format!(r#"decision: "APPROVAL_REQUIRED", since: "{}","#, Timestamp::now() - RECENT)).await?);
    if matches.is_empty() {
        matches = search("").await?;
    }
    only(part, "call", matches, "`sentinel approvals list` shows those that wait")
}
