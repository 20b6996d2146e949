//! Progress reports for long commands, on standard error.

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

    /// Updates one line on a terminal, or else prints a line every two seconds. A quick command shows nothing.
    pub fn show(&mut self, text: impl std::fmt::Display) {
        if self.shown_at.elapsed() >= Duration::from_millis(if self.is_terminal { 250 } else { 2000 }) {
            self.shown_at = Instant::now();
            if self.is_terminal { eprint!("\x1b[K{text}\r") } else { eprintln!("{text}") }
        }
    }

    /// Erases the progress line, so that other output can be printed.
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
