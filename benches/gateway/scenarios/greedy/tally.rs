//! Repeats an abuse, and counts what becomes of its attempts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::abuses::{Abuse, Greedy};
use super::client::Outcome;

pub const HEADINGS: [&str; 5] = ["abuse", "served", "refused", "open at the end", "first refusal"];

pub struct Tally {
    abuse: &'static Abuse,
    served: AtomicUsize,
    refused: AtomicUsize,
    open: AtomicUsize,
    /// Shows whether the abuse met the bound that it is meant for.
    first_refusal: OnceLock<String>,
}

impl Tally {
    /// Starts the abuse's callers in `tasks`.
    pub fn start(abuse: &'static Abuse, greedy: &Arc<Greedy>, tasks: &mut JoinSet<()>) -> Arc<Self> {
        let tally = Arc::new(Self {
            abuse,
            served: 0.into(),
            refused: 0.into(),
            open: 0.into(),
            first_refusal: OnceLock::new(),
        });
        for caller in 0..abuse.callers {
            tasks.spawn(tally.clone().repeat(greedy.clone(), caller));
        }
        tally
    }

    async fn repeat(self: Arc<Self>, greedy: Arc<Greedy>, caller: u32) {
        // The callers are spread over one pause, so that they do not all overflow the listen queue at once.
        sleep(self.abuse.pause * caller / self.abuse.callers).await;
        for _ in 0..self.abuse.attempts {
            self.open.fetch_add(1, Relaxed);
            let outcome = (self.abuse.attempt)(&greedy).await;
            self.open.fetch_sub(1, Relaxed);
            match outcome.unwrap_or_else(|error| Outcome::Refused(error.to_string())) {
                Outcome::Served => self.served.fetch_add(1, Relaxed),
                Outcome::Refused(reason) => {
                    self.first_refusal.get_or_init(|| reason);
                    self.refused.fetch_add(1, Relaxed)
                }
            };
            sleep(self.abuse.pause).await;
        }
    }

    pub fn cells(&self) -> [String; HEADINGS.len()] {
        let [served, refused, open] =
            [&self.served, &self.refused, &self.open].map(|count| count.load(Relaxed).to_string());
        [self.abuse.name.into(), served, refused, open, self.first_refusal.get().cloned().unwrap_or_default()]
    }
}
