//! Checks each chain's signed tail, which marks where the chain starts after pruning.

use super::finding::{VerifyError, fault};
use crate::ledger::{Chain, Ledger};
use crate::types::time::Timestamp;

pub(super) fn check_tail(ledger: &Ledger, chain: &Chain) -> Result<(), VerifyError> {
    match chain.tail.id.node() == chain.node && chain.tail_seal == chain.tail.seal_as_tail(ledger.keys(), chain.horizon)
    {
        true => Ok(()),
        false => fault(format!(
            "the start of chain {} is not as Sentinel signed it; records up to {} may have been removed",
            chain.node, chain.tail.id
        )),
    }
}

/// Returns the time before which calls may have been pruned.
pub(super) async fn horizon(ledger: &Ledger) -> Result<Timestamp, VerifyError> {
    ledger
        .most_pruned()
        .await?
        .map_or(Ok(Timestamp::default()), |chain| check_tail(ledger, &chain).map(|()| chain.horizon))
}
