//! Printing text that agents and tools may have written.

use std::io::Write;

pub use sentinel_actors::internal::{visible, visible_lines};

/// Prints lines. A reader that has gone, as `head` does, is no error.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout().lock(), "{}", visible_lines(text));
}
