//! Tells a hung child from one that is busy, or that merely ignores pings.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::gateway::exchange::Outgoing;
use crate::gateway::link::Link;
use crate::protocol::json::Object;
use crate::protocol::mcp::Era;

const MAX_PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Checks the child at intervals and on request. Returns the reason once it must be replaced.
pub(super) async fn until_hung(link: &Arc<Link>, check_requested: &Notify) -> String {
    let settings = &link.upstream.settings;
    let probe_timeout = settings.health_interval.min(MAX_PROBE_TIMEOUT);
    let ping = if link.era() == Era::Modern { "server/discover" } else { "ping" };
    let is_silent = async |method| {
        let before = link.messages_received();
        let _ = link.ask(Outgoing::new(method, Object::new()), probe_timeout).await;
        link.messages_received() == before
    };
    // A server that handles one request at a time is silent for as long as a call may take.
    let may_be_busy = || link.pending.lock().owes_since().is_some_and(|since| since.elapsed() < settings.timeout);
    loop {
        let is_requested = tokio::time::timeout(settings.health_interval, check_requested.notified()).await.is_ok();
        if !is_requested && link.pending.lock().has_calls() {
            continue;
        }
        // Every server answers `tools/list`, if only with an error.
        if is_silent(ping).await && !may_be_busy() && is_silent("tools/list").await && !may_be_busy() {
            let waited = humantime::format_duration(probe_timeout);
            return format!("it hung: no answer to {ping} or tools/list within {waited}");
        }
    }
}
