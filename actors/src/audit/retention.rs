//! Prunes history that is older than `[ledger] retain` and no longer needed.

use std::collections::HashSet;
use std::time::Duration;

use super::webhook;
use crate::ledger::{Chain, Chains, Cursors, EventId, Ledger};
use crate::types::error::Result;
use crate::types::ids::NodeId;
use crate::types::time::Timestamp;

/// The batch is small, so that calls which share a commit with the pruning are barely delayed.
const BATCH_SIZE: usize = 500;
const MAX_DELAY: Duration = Duration::from_secs(60);

/// Prunes periodically, forever. Keeps the events that `sinks` have not received, and the calls that a live job of
/// `job_kind` may still repeat by idempotency key.
pub(crate) async fn prune_periodically(ledger: Ledger, retain: Duration, sinks: Vec<String>, job_kind: &'static str) {
    loop {
        if let Err(error) = prune(&ledger, retain, &sinks, job_kind).await {
            log::warn!("old history was not pruned: {error}");
        }
        tokio::time::sleep((retain / 4).clamp(Duration::from_millis(250), MAX_DELAY)).await;
    }
}

async fn prune(ledger: &Ledger, retain: Duration, sinks: &[String], job_kind: &'static str) -> Result<()> {
    let horizon = Timestamp::now() - retain;
    let horizon = ledger.oldest_unfinished(job_kind).await?.map_or(horizon, |oldest| oldest.min(horizon));
    // Other nodes may own sinks that are not configured here. The webhook is ignored, because it reports only open
    // calls, which are never pruned.
    let (mut others, mut delivered) = (ledger.active_sinks().await?, Vec::<Cursors>::new());
    others.retain(|sink| sink != webhook::SINK_NAME && !sinks.contains(sink));
    for sink in sinks.iter().chain(&others) {
        delivered.push(ledger.sink_cursors(sink).await?);
    }
    let mut from = NodeId(0);
    loop {
        let chains = ledger.chains(Chains::From(from, 1000)).await?;
        let Some(last) = chains.last() else { return Ok(()) };
        from = NodeId(last.node.0 + 1);
        for chain in chains {
            // On PostgreSQL, two live nodes that pruned each other's chains would deadlock on their rows.
            if chain.is_live && chain.node != ledger.node() {
                continue;
            }
            let through = delivered
                .iter()
                .map(|cursors| cursors.get(&chain.node).copied().unwrap_or(chain.tail.id))
                .fold(chain.head, EventId::min);
            prune_chain(ledger, chain, through, horizon).await?;
        }
    }
}

async fn prune_chain(ledger: &Ledger, mut chain: Chain, through: EventId, horizon: Timestamp) -> Result<()> {
    // Read one event first. For most chains, that is enough to show that nothing is old enough to prune.
    let mut limit = 1;
    while chain.tail.id < through {
        let events =
            ledger.events(Some(chain.tail.id), Some(through), std::mem::replace(&mut limit, BATCH_SIZE)).await?;
        // Pruning signs the new tail, so verify the events first. Otherwise it could erase evidence of tampering.
        let mut is_intact = chain.tail_seal == chain.tail.seal_as_tail(ledger.keys(), chain.horizon);
        let (mut tail, mut old) = (chain.tail.clone(), Vec::new());
        for stored in &events {
            let next = tail.extended(ledger.keys(), &stored.body);
            is_intact &= (next.id, &next.hash) == (stored.id, &stored.hash);
            let Some(event) = stored.parse().filter(|event| {
                is_intact && event.at < horizon && event.event.call().is_none_or(|call| call.time() < horizon)
            }) else {
                break;
            };
            old.push((stored, event.event.call()));
            tail = next;
        }
        if !is_intact {
            log::error!(
                "the chain of node {} does not verify, so it is not pruned; run `sentinel audit verify`",
                chain.node
            );
        }
        // A call's row is deleted with its first event, so keep that event until the call has ended and its last event
        // is old too.
        let calls = ledger.calls_by_id(old.iter().filter_map(|(_, call)| *call).collect()).await?;
        let recent: HashSet<_> = calls
            .iter()
            .filter(|call| !call.status().is_final() || call.updated_at() >= horizon)
            .map(|call| Some(call.id()))
            .collect();
        old.truncate(old.iter().take_while(|(_, call)| !recent.contains(call)).count());
        let Some((last, _)) = old.last() else { break };
        let calls = old.iter().filter_map(|(_, call)| *call).collect();
        if ledger.prune(&chain, last, calls, horizon).await?.is_none() {
            break;
        }
        let Some(pruned) = ledger.chains(Chains::From(chain.node, 1)).await?.pop() else { break };
        chain = pruned;
    }
    Ok(())
}
