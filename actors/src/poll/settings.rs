//! The limits on poll tasks.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct PollSettings {
    /// The maximum number of unfinished tasks per principal.
    pub max_live: usize,
    /// How many of its newest results a task keeps.
    pub max_logged: u64,
    /// How long a task is kept once it has ended.
    pub keep_for: Duration,
}

impl Default for PollSettings {
    fn default() -> Self {
        Self { max_live: 20_000, max_logged: 1000, keep_for: Duration::from_secs(30 * 24 * 3600) }
    }
}
