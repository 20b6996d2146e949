//! Bounds what one request reads and returns. Resolvers charge for their data before juniper copies it.

use std::sync::Arc;

use sentinel_actors::internal::{Account, CallFilter, Claim, Lock, bulk};
use sentinel_actors::{CallId, CallRecord, Error};

use crate::context::{Context, Result};
use crate::document::Document;
use crate::shape::Selected;

/// About what juniper holds for one field of one row, besides its text.
const FIELD_BYTES: usize = 128;
/// What a search of history is charged on top of what it finds, since it may scan 100,000 rows to find nothing.
const SEARCH_BYTES: usize = 256 * 1024;

pub(crate) struct Budget {
    account: Account,
    spent: Lock<Spent>,
    /// juniper runs fields side by side. They read one at a time, so that none reads after the budget has run out.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Spent {
    document: Option<Arc<Document>>,
    claim: Option<Claim>,
    searches: usize,
    refusal: Option<Error>,
}

impl Budget {
    pub fn new(account: Account) -> Self {
        Self { account, spent: Lock::default(), turn: tokio::sync::Mutex::default() }
    }

    /// The operations of a batch share one budget.
    pub async fn begin(&self, document: Arc<Document>) -> Result<(), Error> {
        // juniper answers introspection itself, so that is charged beforehand.
        let bytes = document.shape.introspected.saturating_mul(FIELD_BYTES);
        self.spent.lock().document = Some(document);
        if bytes > 0 {
            self.spend(bytes, 0)?;
            bulk::move_if_large(bytes).await;
        }
        Ok(())
    }

    /// Replaces what was charged for a result by its real size, and starts anew for the next.
    pub fn settle(&self, size: usize) -> Result<Claim, Error> {
        let mut spent = self.spent.lock();
        *spent = Spent { document: spent.document.take(), ..Spent::default() };
        Ok(self.account.claim(size)?)
    }

    fn selected(&self, field: &str) -> Option<Selected> {
        self.spent.lock().document.as_ref()?.shape.under(field)
    }

    fn spend(&self, bytes: usize, searches: usize) -> Result<(), Error> {
        let Spent { claim, searches: searched, refusal, .. } = &mut *self.spent.lock();
        let (claim, limit) = (claim.get_or_insert_with(|| self.account.claim_anyway(0)), self.account.limit() * 5 / 8);
        *searched += searches;
        if claim.amount().saturating_add(bytes).saturating_add(*searched * SEARCH_BYTES) > limit {
            refusal.get_or_insert(Error::Invalid(format!(
                "The request reads more than the limit of {limit} bytes; ask for fewer rows, fields or aliases, or \
                 page through `toolCalls`"
            )));
        }
        if refusal.is_none() {
            *refusal = claim.grow(bytes).err().map(Error::from);
        }
        refusal.clone().map_or(Ok(()), Err)
    }
}

/// A value that a resolver returns.
pub(crate) trait Weight {
    /// About how many bytes of text it holds.
    fn bytes(&self) -> usize;

    fn rows(&self) -> usize {
        1
    }
}

impl<T: Weight> Weight for Vec<T> {
    fn bytes(&self) -> usize {
        self.iter().map(T::bytes).sum()
    }

    fn rows(&self) -> usize {
        self.iter().map(T::rows).sum()
    }
}

impl<T: Weight> Weight for Option<T> {
    fn bytes(&self) -> usize {
        self.as_ref().map_or(0, T::bytes)
    }
}

impl Weight for String {
    fn bytes(&self) -> usize {
        self.len()
    }
}

impl Weight for CallRecord {
    fn bytes(&self) -> usize {
        self.size()
    }
}

impl Context {
    /// Charges for the value of `field`, as many times as the document copies it. Returns the charge.
    fn charge(&self, field: &str, value: &impl Weight) -> Result<usize> {
        let Selected { fields, copies } = self.budget.selected(field).unwrap_or_default();
        let bytes = value.bytes().saturating_mul(copies.max(1)) + value.rows() * fields * FIELD_BYTES;
        self.budget.spend(bytes, 0)?;
        Ok(bytes)
    }

    /// Charges for a value, and moves the request to another thread if that is large.
    pub(crate) async fn charged<T: Weight>(&self, field: &str, value: T) -> Result<T> {
        bulk::move_if_large(self.charge(field, &value)?).await;
        Ok(value)
    }

    /// Copies a value that is in memory already, unless the budget has run out, and charges for it.
    pub(crate) fn copy<T: Weight>(&self, field: &str, copy: impl FnOnce() -> T) -> Result<T> {
        self.budget.spend(0, 0)?;
        let value = copy();
        self.charge(field, &value).map(|_| value)
    }

    /// Reads the value of `field` in its turn, and charges for it.
    pub(crate) async fn load<T: Weight>(&self, field: &str, read: impl Future<Output = Result<T>>) -> Result<T> {
        let _turn = self.budget.turn.lock().await;
        self.budget.spend(0, 0)?;
        self.charged(field, read.await?).await
    }

    /// Runs a query that may scan many rows in its turn, and charges for the search.
    pub(crate) async fn search<T>(&self, query: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let _turn = self.budget.turn.lock().await;
        self.budget.spend(0, 1)?;
        Ok(query.await?)
    }

    /// One page of calls for `field`, and where the next starts.
    pub(crate) async fn call_page(&self, field: &str, filter: CallFilter) -> Result<(Vec<CallRecord>, Option<CallId>)> {
        let _turn = self.budget.turn.lock().await;
        self.budget.spend(0, usize::from(filter.run.is_none()))?;
        let mut page = self.runtime.history().call_page(self.principal(), filter).await?;
        if self.budget.selected("argsRedacted").is_none() {
            page.calls.iter_mut().for_each(CallRecord::forget_arguments);
        }
        Ok((self.charged(field, page.calls).await?, page.next))
    }

    /// As many calls as the filter's limit, over as many pages as that takes.
    pub(crate) async fn calls(&self, field: &str, mut filter: CallFilter) -> Result<Vec<CallRecord>> {
        let mut all = Vec::new();
        while filter.limit > 0 {
            let (calls, next) = self.call_page(field, filter.clone()).await?;
            filter.limit = if next.is_some() { filter.limit - calls.len() } else { 0 };
            filter.after = next;
            all.extend(calls);
        }
        Ok(all)
    }
}
