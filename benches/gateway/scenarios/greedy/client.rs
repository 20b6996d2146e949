//! An HTTP client for abuses. It neither copies a large request nor parses a large reply, so that it stays cheap.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// A refusal is short, so this much of a reply tells the outcome.
const KEPT_BYTES: usize = 2048;
const REFUSAL_MARKS: [&str; 3] = [r#""isError":true"#, r#""error":{"#, r#""errors":["#];

pub enum Outcome {
    Served,
    /// Holds the reason. A closed connection counts as a refusal.
    Refused(String),
}

impl Outcome {
    /// Judges a reply by its start. A call that is held counts as served.
    pub fn of(reply: &[u8]) -> Self {
        let reply = String::from_utf8_lossy(reply);
        let Some((head, body)) = reply.split_once("\r\n\r\n") else { return Self::Refused("closed".into()) };
        let status = head.split(' ').nth(1).unwrap_or_default();
        let is_error = REFUSAL_MARKS.iter().any(|mark| body.contains(mark)) && !body.contains(r#""status":"PENDING""#);
        if matches!(status, "200" | "101") && !is_error {
            return Self::Served;
        }
        let reason = [r#""message":""#, r#""text":""#].iter().find_map(|mark| body.split_once(mark));
        let reason = reason.map_or(body, |(_, rest)| rest).split(['"', '\r', '\n']).next().unwrap_or_default();
        Self::Refused(format!("{status} {reason:.90}"))
    }
}

/// A request on a connection of its own. Its body is `start` and then `rest`, which many requests can share.
pub struct Request<'a> {
    pub address: SocketAddr,
    pub head: String,
    pub start: String,
    pub rest: &'a str,
}

impl Request<'_> {
    /// Sends everything before `rest`.
    pub async fn begin(&self) -> io::Result<TcpStream> {
        let Self { address, head, start, rest } = self;
        let mut stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let length = start.len() + rest.len();
        stream
            .write_all(format!("{head}connection: close\r\ncontent-length: {length}\r\n\r\n{start}").as_bytes())
            .await?;
        Ok(stream)
    }

    /// Sends the request, and reads the whole reply.
    pub async fn exchange(&self) -> io::Result<Outcome> {
        self.send_only(self.rest.len()).await
    }

    /// Sends this many bytes of `rest`, and reads the whole reply.
    pub async fn send_only(&self, bytes: usize) -> io::Result<Outcome> {
        let mut stream = self.begin().await?;
        let (reader, mut writer) = stream.split();
        // A refusal can come before the body is sent, and then the write fails or never ends.
        let write = async {
            let _ = writer.write_all(&self.rest.as_bytes()[..bytes]).await;
            std::future::pending().await
        };
        tokio::select! {
            outcome = read_reply(reader) => Ok(outcome),
            never = write => never,
        }
    }
}

/// Reads until the connection ends, and keeps only the start.
pub async fn read_reply(mut reader: impl AsyncReadExt + Unpin) -> Outcome {
    let mut start = Vec::new();
    // A reset can follow a whole refusal, so what was read still counts.
    let _ = (&mut reader).take(KEPT_BYTES as u64).read_to_end(&mut start).await;
    if start.len() == KEPT_BYTES {
        let mut reader = tokio::io::BufReader::with_capacity(256 * 1024, reader);
        if tokio::io::copy_buf(&mut reader, &mut tokio::io::sink()).await.is_err() {
            return Outcome::Refused("closed within the reply".into());
        }
    }
    Outcome::of(&start)
}

/// Reads only what arrives first.
pub async fn read_start(stream: &mut TcpStream) -> io::Result<Outcome> {
    let mut start = [0; KEPT_BYTES];
    let count = stream.read(&mut start).await?;
    Ok(Outcome::of(&start[..count]))
}
