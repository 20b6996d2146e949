//! The configuration in force, and changing it.

use std::sync::Arc;

use super::ConfigApi;
use crate::ledger::{EventData, Slot};
use crate::policy::{ConfigStatus, Snapshot};
use crate::redact::Secrets;
use crate::runtime::{Server, Setup};
use crate::types::error::Result;
use crate::types::principal::Principal;

const MAX_RECORDED_CHANGES: usize = 100;
const MAX_CHANGE_BYTES: usize = 1000;

fn recordable(text: &str) -> String {
    Secrets::default().excerpt(text, MAX_CHANGE_BYTES).into()
}

impl ConfigApi<'_> {
    /// Applies all of `setup`, or none of it. Servers that have not changed are not restarted.
    pub async fn apply(self, setup: Setup) -> Result<()> {
        let (polls, runs) = (setup.polls.clone(), setup.runs.clone());
        self.0.registry.apply(setup).await?;
        self.0.polls.reconfigure(polls);
        self.0.runs.reconfigure(runs);
        self.0.calls.pipeline.catalog.notify_all_lists_changed();
        Ok(())
    }

    /// Notes why the newest config is not in force. The next successful [`ConfigApi::apply`] clears it.
    pub fn report_failure(self, error: String) {
        self.0.calls.pipeline.policy.report_failure(error);
    }

    /// What this config file said when it was last put in force, by any node.
    pub async fn last_applied(self, file: &str) -> Result<Option<serde_json::Value>> {
        self.0.ledger().unseal(file, Slot::Config).await
    }

    /// Puts what has changed in history, and keeps `content` to compare the next config with.
    pub async fn record_applied(self, file: &str, content: &serde_json::Value, changes: &[String]) -> Result<()> {
        let mut shown = Vec::from_iter(changes.iter().take(MAX_RECORDED_CHANGES).map(|line| recordable(line)));
        shown.extend(
            changes.len().checked_sub(shown.len()).filter(|left| *left > 0).map(|left| format!("and {left} more")),
        );
        let event = (!changes.is_empty()).then(|| EventData::ConfigChanged { file: file.into(), changes: shown });
        self.0.ledger().record_change(event, Some(self.0.ledger().seal(file, Slot::Config, content, None))).await
    }

    pub async fn record_refused(self, file: &str, why: &str) -> Result<()> {
        self.0
            .ledger()
            .record_change(Some(EventData::ConfigRefused { file: file.into(), detail: recordable(why) }), None)
            .await
    }

    /// The servers that were added through the API.
    pub async fn registered_servers(self) -> Vec<Server> {
        self.0.registry.registered_servers().await
    }

    pub fn status(self) -> ConfigStatus {
        self.0.calls.pipeline.policy.status()
    }

    pub fn snapshot(self) -> Arc<Snapshot> {
        self.0.calls.pipeline.policy.snapshot()
    }

    /// Whether the principal still has its key and its role.
    pub fn is_in_good_standing(self, principal: &Principal) -> bool {
        self.snapshot().access.standing(principal).is_ok_and(|now| now == *principal)
    }

    /// Waits until `condition` holds. It is asked now, and after each change of the configuration.
    pub async fn wait_until(self, mut condition: impl FnMut() -> bool) {
        self.0.calls.pipeline.policy.wait_until(|_| condition()).await;
    }
}
