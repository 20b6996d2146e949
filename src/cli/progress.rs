//! Showing how far a long command has come, on standard error.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

pub struct Progress {
    is_terminal: bool,
    shown_at: Instant,
}

impl Progress {
    pub fn start() -> Self {
        Self { is_terminal: std::io::stderr().is_terminal(), shown_at: Instant::now() }
    }

    /// A terminal gets one line that changes, and a log a new one now and then. A quick command shows nothing.
    pub fn show(&mut self, text: impl std::fmt::Display) {
        if self.shown_at.elapsed() >= Duration::from_millis(if self.is_terminal { 250 } else { 2000 }) {
            self.shown_at = Instant::now();
            if self.is_terminal { eprint!("\x1b[K{text}\r") } else { eprintln!("{text}") }
        }
    }

    /// Makes room for a line of output.
    pub fn clear(&self) {
        if self.is_terminal {
            eprint!("\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
