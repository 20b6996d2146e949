//! The stdio transport: one message per line.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;

use super::indented::Indented;
use crate::gateway::link::Link;
use crate::protocol::mcp::framing::{Lines, TooLarge};
use crate::protocol::mcp::salvage::reply_id;
use crate::throttle::{Claim, Quota, QuotaLimits};
use crate::util::bulk;
use crate::util::worker::Pipe;

const CHUNK_BYTES: usize = 64 * 1024;
/// How long to wait for the end of an oversized line before treating it as endless.
const OVERSIZED_TIMEOUT: Duration = Duration::from_secs(1);

/// A shorter answer is parsed in less time than it may wait for a bulk thread, and the lines behind it wait as well.
const MIN_OFFLOADED_BYTES: usize = 2 << 20;
/// A request or a notification nearly always names its method within this many bytes.
const ENVELOPE_BYTES: usize = 128;
const MAX_QUEUED_MESSAGES: usize = 4096;

type Queued = (Vec<u8>, Claim);

/// The queue of messages for a child. A call that times out leaves its message here, so the queue has its own bound.
pub(in crate::gateway) struct PipeSender {
    queue: mpsc::Sender<Queued>,
    unread: Quota,
}

pub(in crate::gateway) fn channel(max_message_size: usize) -> (PipeSender, mpsc::Receiver<Queued>) {
    let (queue, outgoing) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let unit = max_message_size.max(16 << 20);
    let limits = QuotaLimits { reserved: 2 << 20, per_principal: 3 * unit, total: 4 * unit };
    (PipeSender { queue, unread: Quota::new("bytes that the server has yet to read", limits) }, outgoing)
}

impl PipeSender {
    pub fn send(&self, principal: Option<&str>, message: Vec<u8>) -> Result<(), String> {
        let claim = self.unread.claim(principal.unwrap_or("Sentinel"), message.len());
        let queued = (message, claim.map_err(|exceeded| exceeded.to_string())?);
        self.queue.try_send(queued).map_err(|_| "the server is not reading its input".into())
    }
}

/// Writes messages until the child closes its input. Queued messages are batched into one write.
pub(in crate::gateway) async fn write(stdin: Option<ChildStdin>, mut outbox: mpsc::Receiver<Queued>) {
    let Some(mut stdin) = stdin.map(|stdin| Pipe::<pipe::Sender>::new(stdin.into_owned_fd())) else { return };
    while let Some((mut batch, _claim)) = outbox.recv().await {
        batch.push(b'\n');
        while let Some((message, _)) = (batch.len() < CHUNK_BYTES).then(|| outbox.try_recv().ok()).flatten() {
            batch.extend_from_slice(&message);
            batch.push(b'\n');
        }
        if async { stdin.get()?.write_all(&batch).await }.await.is_err() {
            return;
        }
    }
}

/// Reads and routes messages until the output ends. Fails on an oversized line that matches no request id.
pub(in crate::gateway) async fn read(stdout: ChildStdout, link: &Arc<Link>) -> Result<(), TooLarge> {
    let stdout = Pipe::new(stdout.into_owned_fd());
    let mut reader =
        Reader { stdout, chunk: vec![0; CHUNK_BYTES], lines: Lines::new(link.upstream.settings.max_message_size) };
    let mut indented = Indented::default();
    loop {
        let is_open = reader.fill().await;
        while let Some(line) = reader.lines.pop() {
            bulk::Backlog::wait_for_room(line.as_ref().map_or(0, |line| line.len())).await;
            if let Some(whole) = line.as_ref().ok().and_then(|line| indented.push(line)) {
                link.receive(&whole, None);
            }
            match line {
                _ if indented.has_last_line() => {}
                Ok(line) if is_offloaded(&line) => {
                    let owned = link.clone();
                    bulk::run(&link.upstream.name, line.len(), move || owned.receive(&line, None)).await;
                }
                Ok(line) => _ = link.receive(&line, None),
                Err(oversized) => reader.skip(oversized, link).await?,
            }
            link.upstream.pacer.wait().await;
        }
        if !is_open {
            return Ok(());
        }
    }
}

/// An answer moves to its caller's thread once it is parsed. All the work on any other message is done where it is read.
fn is_offloaded(line: &[u8]) -> bool {
    let names_method = || memchr::memmem::find(&line[..ENVELOPE_BYTES], b"\"method\"").is_some();
    line.len() >= MIN_OFFLOADED_BYTES || (line.len() >= bulk::LARGE_BYTES && names_method())
}

struct Reader {
    stdout: Pipe<pipe::Receiver>,
    chunk: Vec<u8>,
    lines: Lines,
}

impl Reader {
    async fn fill(&mut self) -> bool {
        match async { self.stdout.get()?.read(&mut self.chunk).await }.await {
            Ok(length @ 1..) => self.lines.push(&self.chunk[..length]),
            _ => {
                self.lines.finish();
                return false;
            }
        }
        true
    }

    /// Skips an oversized reply and fails only its call. Returns an error if the call cannot be identified.
    async fn skip(&mut self, oversized: TooLarge, link: &Link) -> Result<(), TooLarge> {
        let end = tokio::time::timeout(OVERSIZED_TIMEOUT, async {
            while !self.lines.skip_oversized() && self.fill().await {}
        });
        let _ = end.await;
        let request = self.lines.end_of_oversized().and_then(|end| reply_id(&oversized.start, end));
        match request {
            Some(id) => link.fail(id, oversized.to_string()),
            None => return Err(oversized),
        }
        Ok(())
    }
}
