//! Checks each node's chain, from its signed tail to its signed head.

use super::calls;
use super::finding::{Verification, VerifyError, fault};
use super::tails::check_tail;
use crate::ledger::{Chain, Chains, Event, EventData, EventId, Head, Ledger, StoredEvent};
use crate::types::error::Error;
use crate::types::ids::NodeId;
use crate::types::time::Timestamp;

const BATCH_SIZE: usize = 2000;

async fn chain_of(ledger: &Ledger, node: NodeId) -> Result<Option<Chain>, VerifyError> {
    Ok(ledger.chains(Chains::From(node, 1)).await?.pop().filter(|chain| chain.node == node))
}

pub(super) async fn compare_head(ledger: &Ledger, head: &str, report: &mut Verification) -> Result<(), VerifyError> {
    let read = |(id, hash): (&str, &str)| Some((id.parse::<EventId>().ok()?, hex::decode(hash).ok()?));
    let (id, hash) = head
        .rsplit_once(':')
        .and_then(read)
        .ok_or_else(|| Error::Invalid(format!("{head:.100} is not a head; one is NODE:NUMBER:HASH")))?;
    let event = ledger.events_by_id(vec![id]).await?.pop();
    let tail = chain_of(ledger, id.node()).await?.map(|chain| chain.tail);
    match event.map(|event| event.hash).or_else(|| tail.clone().filter(|tail| tail.id == id).map(|tail| tail.hash)) {
        Some(stored) if stored == hash => {}
        Some(_) => {
            return fault(format!(
                "record {id} is not the one whose head was kept: history up to it has been rewritten"
            ));
        }
        None if tail.is_some_and(|tail| tail.id > id) => report.pruned_heads.push(head.into()),
        None => {
            return fault(format!(
                "record {id}, whose head was kept, is missing: history has been cut short or rolled back"
            ));
        }
    }
    Ok(())
}

/// Checks one batch of the events after `after`. Returns where to continue, or `None` after the last chain.
pub(super) async fn check(
    ledger: &Ledger,
    after: EventId,
    horizon: Timestamp,
    report: &mut Verification,
) -> Result<Option<EventId>, VerifyError> {
    let (node, newest) = (after.node(), ledger.newest_node().await?);
    let next_chain = EventId::origin(NodeId(node.0 + 1));
    let stray = |event: Option<StoredEvent>| {
        event.map_or(Ok(()), |event| fault(format!("record {} belongs to no chain", event.id)))
    };
    if node.0 == 0 {
        return stray(ledger.events(None, Some(next_chain), 1).await?.pop()).map(|()| Some(next_chain));
    }
    let Some(chain) = chain_of(ledger, node).await? else {
        if node <= newest {
            return fault(format!("chain {node} has been removed"));
        }
        let beyond = ledger.events(Some(EventId::origin(NodeId(node.0 - 1)).end_of_chain()), None, 1).await?.pop();
        // A node may have joined just now.
        return if ledger.newest_node().await? > newest { Ok(Some(after)) } else { stray(beyond).map(|()| None) };
    };
    check_tail(ledger, &chain)?;
    if after <= chain.tail.id {
        stray(
            ledger
                .events(Some(EventId::origin(NodeId(node.0 - 1)).end_of_chain()), Some(chain.tail.id), 1)
                .await?
                .pop(),
        )?;
    }
    match check_batch(ledger, &chain, after, horizon, report).await {
        Ok(reached) => Ok(Some(reached.unwrap_or(next_chain))),
        // The chain was pruned during the check, which can look like missing events. Check it again.
        Err(VerifyError::Fault(_)) if chain_of(ledger, node).await?.is_some_and(|now| now.tail.id > chain.tail.id) => {
            Ok(Some(after))
        }
        Err(error) => Err(error),
    }
}

/// Checks one batch of a chain. Returns the last event checked, or `None` at the end of the chain.
async fn check_batch(
    ledger: &Ledger,
    chain: &Chain,
    after: EventId,
    horizon: Timestamp,
    report: &mut Verification,
) -> Result<Option<EventId>, VerifyError> {
    let hash_at = async |id: EventId| match id <= chain.tail.id {
        true => Ok(chain.tail.clone()),
        false => match ledger.events_by_id(vec![id]).await?.pop() {
            Some(event) => Ok(Head { id, hash: event.hash }),
            None => fault(format!("record {id} has been removed")),
        },
    };
    let mut previous = hash_at(after).await?;
    let events = ledger.events(Some(previous.id), Some(after.end_of_chain()), BATCH_SIZE).await?;
    for event in &events {
        let expected = previous.extended(ledger.keys(), &event.body);
        if event.id != expected.id {
            return fault(format!("record {} has been removed", expected.id));
        }
        if event.hash != expected.hash {
            return fault(format!("record {} has been edited, moved or inserted", event.id));
        }
        previous = expected;
    }
    let parsed: Vec<_> = events.iter().filter_map(|event| Some((event.id, event.parse()?))).collect();
    calls::check_listed(ledger, &parsed, horizon).await?;
    check_pinned(ledger, &parsed).await?;
    report.chained += events.len() as u64;
    if previous.id < chain.head {
        return if events.is_empty() {
            fault(format!("record {} has been removed", previous.id.next()))
        } else {
            Ok(Some(previous.id))
        };
    }
    if chain.head.node() != chain.node
        || chain.head < chain.tail.id
        || chain.head_seal != hash_at(chain.head).await?.seal(ledger.keys())
    {
        return fault(format!(
            "the end of chain {} is not as Sentinel signed it; records from {} on may have been removed",
            chain.node,
            previous.id.next()
        ));
    }
    Ok(None)
}

/// Checks that every recorded pin still exists. A tool whose pin was removed would be pinned again to whatever
/// definition its server offers.
async fn check_pinned(ledger: &Ledger, events: &[(EventId, Event)]) -> Result<(), VerifyError> {
    for (id, event) in events {
        let EventData::ToolsPinned { server, pins } = &event.event else { continue };
        let pinned = ledger.pinned_tools(server.clone()).await?;
        if let Some(tool) = pins.keys().find(|tool| !pinned.contains(*tool)) {
            return fault(format!("the pin of {tool} on the server {server}, made in record {id}, has been removed"));
        }
    }
    Ok(())
}
