//! Draining a child's error stream, so that it never blocks, and keeping the end of it.

use std::collections::VecDeque;

use tokio::io::AsyncReadExt;
use tokio::process::ChildStderr;

use crate::gateway::Upstream;
use crate::protocol::mcp::framing::Lines;
use crate::util::lock::Lock;

const SHOWN: usize = 4096;
/// Twice what is shown, so that a secret cut by the start of the buffer is out of sight.
const KEPT: usize = 2 * SHOWN;

#[derive(Default)]
pub(in crate::gateway) struct Tail(Lock<VecDeque<u8>>);

impl Tail {
    pub async fn drain(&self, mut stderr: ChildStderr, upstream: &Upstream) {
        let (mut chunk, mut lines) = (vec![0; KEPT], Lines::new(KEPT));
        while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
            self.push(&chunk[..length]);
            if log::log_enabled!(log::Level::Debug) {
                lines.push(&chunk[..length]);
                for line in std::iter::from_fn(|| lines.pop()).flatten() {
                    log::debug!("server {}: {}", upstream.name, upstream.quote(&line));
                }
            }
        }
    }

    fn push(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(KEPT);
        kept.drain(..excess);
    }

    pub fn shown(&self, upstream: &Upstream) -> String {
        let kept = String::from_utf8_lossy(self.0.lock().make_contiguous()).into_owned();
        let clean = upstream.secrets.scrub(&kept);
        clean[clean.ceil_char_boundary(clean.len().saturating_sub(SHOWN))..].to_owned()
    }

    /// The end of the last line, which is where a dying program usually says why.
    pub fn last_line(&self, upstream: &Upstream) -> Option<String> {
        let shown = self.shown(upstream);
        let line = shown.lines().rfind(|line| !line.trim().is_empty())?.trim();
        Some(line[line.ceil_char_boundary(line.len().saturating_sub(200))..].replace(char::is_control, " "))
    }
}
