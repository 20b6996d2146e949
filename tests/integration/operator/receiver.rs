//! An HTTP server on loopback that records each POST and answers with a configurable status.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

use crate::support::{TIMEOUT, wait_for, wait_until};

#[derive(Clone, Debug)]
pub struct Post {
    /// The headers, keyed by lower-case name.
    pub headers: HashMap<String, String>,
    pub body: String,
    /// The status that the receiver answered with.
    pub status: u16,
    pub at: Instant,
}

impl Post {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// A pseudo-status that makes the receiver close the connection without answering.
pub const HANG_UP: u16 = 0;

pub struct Receiver {
    address: SocketAddr,
    state: Arc<Mutex<(u16, Vec<Post>)>>,
}

impl Receiver {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { address: listener.local_addr().unwrap(), state: Arc::new(Mutex::new((200, Vec::new()))) };
        let state = Arc::downgrade(&receiver.state);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                let Some((headers, body)) = read(&stream) else { continue };
                let (status, posts) = &mut *state.lock().unwrap();
                posts.push(Post { headers, body, status: *status, at: Instant::now() });
                if *status != HANG_UP {
                    let pause = if *status == 429 { "retry-after: 2\r\n" } else { "" };
                    let _ =
                        write!(stream, "HTTP/1.1 {status} So\r\n{pause}content-length: 0\r\nconnection: close\r\n\r\n");
                }
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}/in", self.address)
    }

    pub fn answer(&self, status: u16) {
        self.state.lock().unwrap().0 = status;
    }

    pub fn answered(&self, status: u16) -> Vec<Post> {
        self.state.lock().unwrap().1.iter().filter(|post| post.status == status).cloned().collect()
    }

    #[track_caller]
    pub fn wait_for_answers(&self, status: u16, count: usize) {
        wait_until(&format!("{count} answers of {status}"), || self.answered(status).len() >= count);
    }

    /// Waits for the first post that was answered with 200 and contains this text.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> Post {
        wait_for(&format!("a post with {text}"), || {
            self.answered(200).into_iter().find(|post| post.body.contains(text))
        })
    }

    /// Returns the JSON lines of all posts that were answered with 200.
    pub fn records(&self) -> Vec<Value> {
        self.answered(200).iter().flat_map(|post| super::json_lines(&post.body)).collect()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.state = Arc::default();
        let _wakes_the_listener = TcpStream::connect(self.address);
    }
}

fn read(stream: &TcpStream) -> Option<(HashMap<String, String>, String)> {
    stream.set_read_timeout(Some(TIMEOUT)).ok()?;
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: HashMap<_, _> = head.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some((headers, String::from_utf8(body).ok()?))
}
