//! Reading and verifying the ledger.

use std::sync::Arc;

use tokio::sync::broadcast;

use super::HistoryApi;
use crate::audit::{self, AuditRecord, Verification};
use crate::ledger::{CallFilter, CallPage, CallRecord, Change, EventId, HeldGroup};
use crate::types::decision::Decision;
use crate::types::error::{Error, Result};
use crate::types::principal::{Principal, Role};
use crate::types::time::Timestamp;

const MAX_PAGE_BYTES: usize = 8 << 20;
const EVENTS_PER_QUERY: usize = 200;

fn record_id(text: &str) -> Result<EventId> {
    text.parse().map_err(|_| Error::Invalid("a record's id is NODE:NUMBER".into()))
}

impl HistoryApi<'_> {
    pub async fn calls(self, viewer: &Principal, filter: CallFilter) -> Result<Vec<CallRecord>> {
        match filter.visible_to(viewer) {
            Some(filter) => self.0.ledger().calls(filter).await,
            None => Ok(Vec::new()),
        }
    }

    pub async fn call_page(self, viewer: &Principal, filter: CallFilter) -> Result<CallPage> {
        match filter.visible_to(viewer) {
            Some(filter) => self.0.ledger().call_page(filter).await,
            None => Ok(CallPage { calls: Vec::new(), next: None }),
        }
    }

    /// How many calls match, and whether that is all of them.
    pub async fn count_calls(self, viewer: &Principal, filter: CallFilter) -> Result<(i64, bool)> {
        match filter.visible_to(viewer) {
            Some(filter) => self.0.ledger().count_calls(filter).await,
            None => Ok((0, true)),
        }
    }

    pub async fn held_groups(self, viewer: &Principal, limit: usize) -> Result<Vec<HeldGroup>> {
        self.0.ledger().held_groups(viewer.owner_filter(), limit).await
    }

    pub async fn recently_decided(self, viewer: &Principal, limit: usize) -> Result<Vec<CallRecord>> {
        self.0.ledger().recently_decided(viewer.owner_filter(), limit).await
    }

    pub async fn changes(self, viewer: &Principal, after: Option<&str>, limit: usize) -> Result<Vec<Change>> {
        viewer.require(Role::Viewer, "read history")?;
        self.0.ledger().changes(after.map(record_id).transpose()?, limit).await
    }

    /// Every principal's calls, each time their status changes.
    pub async fn moving_calls(self) -> Result<broadcast::Receiver<Arc<CallRecord>>> {
        self.0.live.subscribe().await
    }

    pub async fn decisions_since(
        self,
        viewer: &Principal,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, Decision, i64)>> {
        viewer.require(Role::Viewer, "see the statistics")?;
        self.0.ledger().decisions_since(since).await
    }

    /// Reads the events of one node after those of another. The page is empty only at the end.
    pub async fn audit_records(
        self,
        viewer: &Principal,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<AuditRecord>> {
        viewer.require(Role::Viewer, "read history")?;
        let mut after = after.map(record_id).transpose()?;
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < limit && bytes < MAX_PAGE_BYTES {
            let events = self.0.ledger().events(after, None, EVENTS_PER_QUERY.min(limit - records.len())).await?;
            let Some(last) = events.last() else { break };
            after = Some(last.id);
            bytes += events.iter().map(|event| event.body.len()).sum::<usize>();
            records.extend(events.iter().map(AuditRecord::of));
        }
        Ok(records)
    }

    pub async fn audit_record_count(self, viewer: &Principal) -> Result<u64> {
        viewer.require(Role::Viewer, "read history")?;
        self.0.ledger().event_count().await
    }

    pub async fn audit_heads(self, viewer: &Principal) -> Result<Vec<String>> {
        viewer.require(Role::Viewer, "read history")?;
        audit::heads(self.0.ledger()).await
    }

    pub async fn verify(self, viewer: &Principal, from: Option<&str>, kept_heads: &str) -> Result<Verification> {
        viewer.require(Role::Viewer, "verify history")?;
        audit::verify(self.0.ledger(), from, kept_heads).await
    }
}
