//! Just enough HTTP/1.1 for both ends of a keep-alive connection.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub struct Connection {
    stream: TcpStream,
    unread: Vec<u8>,
    outgoing: Vec<u8>,
    head: Vec<u8>,
    body: Vec<u8>,
}

/// A request or a response.
pub struct Message<'a> {
    pub head: &'a str,
    pub body: &'a str,
}

impl Connection {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream, unread: Vec::with_capacity(8192), outgoing: Vec::new(), head: Vec::new(), body: Vec::new() })
    }

    /// `head` is the first line and every header but the length, each with its line ending.
    pub async fn send(&mut self, head: &str, body: &str) -> io::Result<()> {
        self.outgoing.clear();
        write!(self.outgoing, "{head}content-length: {}\r\n\r\n{body}", body.len())?;
        self.stream.write_all(&self.outgoing).await
    }

    pub async fn receive(&mut self) -> Result<Message<'_>> {
        let head_length = self.read_through(b"\r\n\r\n").await?;
        self.head.clear();
        self.head.extend(self.unread.drain(..head_length));
        self.body.clear();
        let head = str::from_utf8(&self.head)?;
        match header(head, "content-length") {
            Some(length) => self.read_body(length.parse()?).await?,
            None if header(head, "transfer-encoding").is_some() => self.read_chunks().await?,
            None => {}
        }
        Ok(Message { head: str::from_utf8(&self.head)?, body: str::from_utf8(&self.body)? })
    }

    async fn read_chunks(&mut self) -> Result<()> {
        loop {
            let line = self.read_through(b"\r\n").await?;
            let length = usize::from_str_radix(str::from_utf8(&self.unread[..line])?.trim(), 16)?;
            self.unread.drain(..line);
            self.read_body(length).await?;
            let line_ending = self.read_through(b"\r\n").await?;
            self.unread.drain(..line_ending);
            if length == 0 {
                return Ok(());
            }
        }
    }

    async fn read_body(&mut self, length: usize) -> Result<()> {
        while self.unread.len() < length {
            self.read_more().await?;
        }
        self.body.extend(self.unread.drain(..length));
        Ok(())
    }

    /// Reads until `mark` is buffered, and returns the number of unread bytes through the end of it.
    async fn read_through(&mut self, mark: &[u8]) -> Result<usize> {
        loop {
            if let Some(start) = self.unread.windows(mark.len()).position(|it| it[0] == mark[0] && it == mark) {
                return Ok(start + mark.len());
            }
            self.read_more().await?;
        }
    }

    async fn read_more(&mut self) -> Result<()> {
        let count = self.stream.read_buf(&mut self.unread).await.context("reading from the peer")?;
        ensure!(count > 0, "the peer closed the connection");
        Ok(())
    }
}

pub fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| {
        let (start, rest) = line.split_at_checked(name.len())?;
        rest.strip_prefix(':').filter(|_| start.eq_ignore_ascii_case(name)).map(str::trim)
    })
}
