//! The stdio transport: one message per line.

use std::sync::LazyLock;
use std::time::Duration;

use regex::bytes::Regex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;

use crate::gateway::link::Link;
use crate::protocol::mcp::framing::{Lines, TooLarge};

const CHUNK_BYTES: usize = 64 * 1024;
/// How long to wait for the end of an oversized line before treating it as endless.
const OVERSIZED_TIMEOUT: Duration = Duration::from_secs(1);

/// Writes messages until the child closes its input. Queued messages are batched into one write.
pub(in crate::gateway) async fn write(stdin: Option<ChildStdin>, mut outbox: mpsc::Receiver<Vec<u8>>) {
    let Some(mut stdin) = stdin else { return };
    while let Some(mut batch) = outbox.recv().await {
        batch.push(b'\n');
        while let Some(message) = (batch.len() < CHUNK_BYTES).then(|| outbox.try_recv().ok()).flatten() {
            batch.extend_from_slice(&message);
            batch.push(b'\n');
        }
        if stdin.write_all(&batch).await.is_err() {
            return;
        }
    }
}

/// Reads and routes messages until the output ends. Fails on an oversized line that matches no request id.
pub(in crate::gateway) async fn read(stdout: ChildStdout, link: &Link) -> Result<(), TooLarge> {
    let mut reader =
        Reader { stdout, chunk: vec![0; CHUNK_BYTES], lines: Lines::new(link.upstream.settings.max_message_size) };
    loop {
        let is_open = reader.fill().await;
        while let Some(line) = reader.lines.pop() {
            match line {
                Ok(line) => link.receive(&line, None),
                Err(oversized) => reader.skip(oversized, link).await?,
            }
        }
        if !is_open {
            return Ok(());
        }
    }
}

struct Reader {
    stdout: ChildStdout,
    chunk: Vec<u8>,
    lines: Lines,
}

impl Reader {
    async fn fill(&mut self) -> bool {
        match self.stdout.read(&mut self.chunk).await {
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

/// Finds a reply's id from the start and end of its text. SDKs put the id first or last.
fn reply_id(start: &[u8], end: &[u8]) -> Option<u64> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let version = r#""jsonrpc"\s*:\s*"2.0""#;
        [
            format!(
                r#"(?-u)^\s*\{{\s*(?:{version}\s*,\s*)?"id"\s*:\s*(\d+)\s*,\s*(?:{version}\s*,\s*)?"(?:result|error)""#
            ),
            format!(r#"(?-u)"id"\s*:\s*(\d+)\s*(?:,\s*{version}\s*)?\}}\s*$"#),
        ]
        .map(|pattern| Regex::new(&pattern).expect("the pattern is valid"))
    });
    let is_request = memchr::memmem::find(start, b"\"method\"").is_some();
    let found = PATTERNS[0].captures(start).or_else(|| PATTERNS[1].captures(end).filter(|_| !is_request))?;
    std::str::from_utf8(&found[1]).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_reply_s_id_at_either_end() {
        assert_eq!(reply_id(br#"{"jsonrpc": "2.0", "id": 7, "result": {"id":1,"#, br#""id":2}}"#), Some(7));
        assert_eq!(reply_id(br#"{"result":{"id":1,"#, br#"x"},"jsonrpc":"2.0","id":8}"#), Some(8));
        assert_eq!(reply_id(br#"{"method":"sampling/createMessage""#, br#"},"id":8}"#), None);
        assert_eq!(reply_id(b"xxxx", b"xxxx"), None);
    }
}
