//! Bounds the memory that one HTTP server's partly read messages hold.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::util::bulk;

/// A message takes this much without asking, and then more in steps of this size.
const STEP_BYTES: usize = 512 * 1024;
const SHARED_BYTES: usize = 16 << 20;

pub(super) struct ReadBudget {
    steps: Arc<Semaphore>,
    /// One message may always be read to its end, so that several halves cannot wait for each other.
    exemption: Arc<Semaphore>,
}

impl Default for ReadBudget {
    fn default() -> Self {
        Self { steps: Arc::new(Semaphore::new(SHARED_BYTES / STEP_BYTES)), exemption: Arc::new(Semaphore::new(1)) }
    }
}

/// What one partly read message holds of the budget.
#[derive(Default)]
pub(super) struct Share {
    steps: Vec<OwnedSemaphorePermit>,
    exemption: Option<OwnedSemaphorePermit>,
}

impl Share {
    /// Waits until a message of which this much is buffered may be read further.
    pub async fn grow(&mut self, budget: &ReadBudget, buffered: usize) {
        while self.exemption.is_none() && self.steps.len() < buffered / STEP_BYTES {
            if self.steps.is_empty() {
                bulk::move_if_large(buffered).await;
            }
            tokio::select! {
                biased;
                step = budget.steps.clone().acquire_owned() => self.steps.extend(step),
                exemption = budget.exemption.clone().acquire_owned() => self.exemption = exemption.ok(),
            }
            if self.steps.len() == 1 || self.exemption.is_some() {
                bulk::Backlog::wait_for_room(buffered).await;
            }
        }
    }

    /// Gives everything back if the message has ended.
    pub fn shrink(&mut self, buffered: usize) {
        if buffered < STEP_BYTES {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn stalled_messages_hold_only_what_they_have_buffered() {
        let (budget, mut stalled) = (ReadBudget::default(), [(); 8].map(|()| Share::default()));
        for share in &mut stalled {
            share.grow(&budget, STEP_BYTES).await;
        }
        let mut large = Share::default();
        large.grow(&budget, 2 * SHARED_BYTES).await;
        assert_eq!((budget.steps.available_permits(), budget.exemption.available_permits()), (0, 0));
        large.shrink(0);
        assert_eq!(budget.steps.available_permits(), SHARED_BYTES / STEP_BYTES - stalled.len());
    }
}
