//! The listing of a server at which each principal has an account: the union of what the accounts list.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::Instances;
use crate::gateway::OAuth;
use crate::types::tool::{Failure, Lifetime, Listing, ToolServer};

/// Accounts that are not in use are listed only if they are among this many newest.
const MAX_LISTED_ACCOUNTS: usize = 64;
const MAX_CONCURRENT_LISTINGS: usize = 8;
const LIFETIME: Lifetime = Lifetime { for_lists: Duration::from_secs(15), for_calls: Duration::from_mins(5) };

/// Each account's last listing, by its principal and the time of its login.
pub(super) type Listings = HashMap<(String, i64), Listing>;

impl Instances {
    /// Returns `None` if nobody has signed in.
    pub(super) async fn list_accounts(&self, oauth: &OAuth) -> Result<Option<Listing>, Failure> {
        let logins = oauth.signed_in().await.map_err(|error| Failure::NotSent(error.to_string()))?;
        let (mut known, in_use) = (self.listings.lock().await, self.table.all());
        // To list an idle account again would keep its login alive for good.
        let is_due = |(position, login): &(usize, &(String, i64))| {
            in_use.iter().any(|instance| *instance.key.principal == login.0)
                || (!known.contains_key(login) && position + MAX_LISTED_ACCOUNTS >= logins.len())
        };
        let due = Vec::from_iter(logins.iter().enumerate().filter(is_due).map(|(_, login)| login.clone()));
        let list = async |login: (String, i64)| {
            let listing = async { self.make(Some(&login.0), None).await?.list().await }.await;
            (login, listing)
        };
        let mut failure = None;
        let listings = Vec::from_iter(due.into_iter().map(list));
        for (login, listing) in stream::iter(listings).buffered(MAX_CONCURRENT_LISTINGS).collect::<Vec<_>>().await {
            match listing {
                Ok(listing) => drop(known.insert(login, listing)),
                Err(error) => failure = Some(error),
            }
        }
        let current: Vec<_> = logins.into_iter().filter_map(|login| known.remove_entry(&login)).collect();
        let union = current.iter().map(|(_, listing)| listing.clone()).reduce(merge);
        *known = current.into_iter().collect();
        // An account's resources are not for all to see.
        let union =
            union.map(|union| Listing { resources: Vec::new(), is_partial: false, lifetime: Some(LIFETIME), ..union });
        failure.filter(|_| union.is_none()).map_or(Ok(union), Err)
    }
}

/// The catalog keeps the first of two definitions with one name.
fn merge(mut all: Listing, one: Listing) -> Listing {
    for (merged, more) in
        [(&mut all.tools, one.tools), (&mut all.prompts, one.prompts), (&mut all.templates, one.templates)]
    {
        let known: std::collections::HashSet<_> = merged.iter().map(|definition| definition.get().to_owned()).collect();
        merged.extend(more.into_iter().filter(|definition| !known.contains(definition.get())));
    }
    Listing { serves_resources: all.serves_resources || one.serves_resources, ..all }
}
