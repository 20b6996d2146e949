//! Prints untrusted text, which agents or tools may have written.

use std::io::Write;

pub use sentinel_actors::internal::{visible, visible_lines};

/// Prints lines. Write errors are ignored, because a reader such as `head` may close the pipe early.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout().lock(), "{}", visible_lines(text));
}
