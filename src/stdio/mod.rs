//! MCP over standard input and output. Only protocol messages are written to stdout.

pub mod bridge;
pub mod server;

use std::borrow::Cow;
use std::io::{BufWriter, Read, Write};

use bytes::Bytes;
use sentinel_actors::internal::{Quotas, queue};
use sentinel_actors::json::{self, RawValue};
use sentinel_actors::mcp::framing::{Lines, TooLarge};
use sentinel_actors::mcp::{RpcError, encode};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::mcp::{self, Outbound, Outbox, Queued};

/// Standard input and output. Each has its own thread, because a read of standard input cannot be interrupted.
struct Streams {
    lines: mpsc::Receiver<Result<Bytes, TooLarge>>,
    outbox: Outbox,
    /// Completes when every outbox is dropped and all output is written, or when the client stops reading.
    written: oneshot::Receiver<()>,
}

impl Streams {
    fn open(limit: usize) -> Self {
        let quotas = Quotas::default();
        quotas.set_max_message_size(limit);
        let ((sender, lines), (mut outbox, outbound), (done, written)) =
            (mpsc::channel(16), mcp::outbox(quotas.replies.account("the client")), oneshot::channel());
        outbox.is_only_client = true;
        std::thread::spawn(move || read(&sender, limit));
        let runtime = Handle::current();
        std::thread::spawn(move || {
            let _ = write(&runtime, outbound);
            drop(done);
        });
        Self { lines, outbox, written }
    }

    /// Returns the next non-empty line, or `None` at the end of input. An oversized line is answered with an error and
    /// skipped.
    async fn next_line(&mut self) -> Option<Bytes> {
        loop {
            match self.lines.recv().await? {
                Ok(line) if line.trim_ascii().is_empty() => {}
                Ok(line) => {
                    return Some(match json::mend(&line) {
                        Cow::Borrowed(part) => line.slice_ref(part),
                        Cow::Owned(mended) => mended.into(),
                    });
                }
                Err(oversized) => {
                    let id = sentinel_actors::mcp::framing::id_at_start(&oversized.start);
                    refuse(
                        &self.outbox,
                        id.unwrap_or(RawValue::NULL),
                        &RpcError::invalid_request(oversized.to_string()),
                    )
                    .await;
                }
            }
        }
    }

    async fn flush(self) {
        drop(self.outbox);
        let _ = tokio::time::timeout(std::time::Duration::from_secs(2), self.written).await;
    }
}

async fn refuse(outbox: &Outbox, id: &RawValue, error: &RpcError) {
    let _ = outbox.send(Outbound::Interim(encode::response(id, Err(error)))).await;
}

fn read(sender: &mpsc::Sender<Result<Bytes, TooLarge>>, limit: usize) -> Option<()> {
    let (mut chunk, mut lines) = (vec![0; 64 * 1024], Lines::new(limit));
    loop {
        let length = match std::io::stdin().read(&mut chunk) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            read => read.unwrap_or(0),
        };
        if length == 0 {
            lines.finish()
        } else {
            lines.push(&chunk[..length])
        }
        std::iter::from_fn(|| lines.pop()).try_for_each(|line| sender.blocking_send(line)).ok()?;
        if length == 0 {
            return None;
        }
    }
}

fn write(runtime: &Handle, mut outbound: queue::Receiver<Queued>) -> std::io::Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    while let Some((message, _claim)) = runtime.block_on(outbound.recv()) {
        out.write_all(&message.into_message())?;
        out.write_all(b"\n")?;
        if outbound.is_empty() {
            out.flush()?;
        }
    }
    Ok(())
}
