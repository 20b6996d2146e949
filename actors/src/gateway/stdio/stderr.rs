//! Reads a child's stderr continuously, so that the child never blocks on it, and keeps the tail.

use std::collections::VecDeque;

use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;

use crate::gateway::Upstream;
use crate::protocol::mcp::framing::Lines;
use crate::util::lock::Lock;

const SHOWN_BYTES: usize = 4096;
/// Twice the shown size, so that a secret truncated at the start of the buffer is not shown.
const BUFFER_BYTES: usize = 2 * SHOWN_BYTES;

#[derive(Default)]
pub(in crate::gateway) struct StderrTail(Lock<VecDeque<u8>>);

impl StderrTail {
    pub async fn drain(&self, mut stderr: ChildStderr, upstream: &Upstream) {
        let (mut chunk, mut lines) = (vec![0; BUFFER_BYTES], Lines::new(BUFFER_BYTES));
        while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
            self.push(&chunk[..length]);
            if log::log_enabled!(log::Level::Debug) {
                lines.push(&chunk[..length]);
                for line in std::iter::from_fn(|| lines.pop()).flatten() {
                    log::debug!("server {}: {}", upstream.name, upstream.sanitize(&line));
                }
            }
            upstream.pacer.charge(1, length);
            upstream.pacer.wait().await;
        }
    }

    fn push(&self, bytes: &[u8]) {
        let mut buffer = self.0.lock();
        buffer.extend(bytes);
        let excess = buffer.len().saturating_sub(BUFFER_BYTES);
        buffer.drain(..excess);
    }

    pub fn scrubbed(&self, upstream: &Upstream) -> String {
        let buffer = String::from_utf8_lossy(self.0.lock().make_contiguous()).into_owned();
        let clean = upstream.secrets.scrub(&buffer);
        clean[clean.ceil_char_boundary(clean.len().saturating_sub(SHOWN_BYTES))..].to_owned()
    }

    /// Returns the end of the last non-empty line, where a failing program usually prints its error.
    pub fn last_line(&self, upstream: &Upstream) -> Option<String> {
        let scrubbed = self.scrubbed(upstream);
        let line = scrubbed.lines().rfind(|line| !line.trim().is_empty())?.trim();
        Some(line[line.ceil_char_boundary(line.len().saturating_sub(200))..].replace(char::is_control, " "))
    }
}
