//! A small MCP client for `/mcp`, in any revision.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::Sentinel;
use super::http::{self, Response};
use crate::fixture::{LEGACY, MODERN};

pub const NEWEST_LEGACY: &str = LEGACY[3];
/// One revision of each era.
pub const ERAS: [&str; 2] = [NEWEST_LEGACY, MODERN];

pub struct Client {
    pub session: Option<String>,
    /// The result of `initialize`, or of `server/discover`.
    pub greeting: Value,
    pub(super) origin: String,
    revision: &'static str,
    key: Option<String>,
    next_id: AtomicU64,
}

impl Client {
    #[track_caller]
    pub fn connect(sentinel: &Sentinel, revision: &'static str) -> Self {
        Self::new(sentinel, revision).greet()
    }

    /// A client that has sent nothing yet.
    pub fn new(sentinel: &Sentinel, revision: &'static str) -> Self {
        let origin = sentinel.url.clone();
        Self { session: None, greeting: Value::Null, origin, revision, key: None, next_id: AtomicU64::new(1000) }
    }

    pub fn with_key(self, key: &str) -> Self {
        Self { key: Some(key.to_owned()), ..self }
    }

    #[track_caller]
    pub fn greet(mut self) -> Self {
        if self.revision == MODERN {
            self.greeting = self.result("server/discover", json!({}));
            return self;
        }
        let client = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": self.revision, "capabilities": {}, "clientInfo": client});
        let response = self.send(&self.message("initialize", params));
        self.greeting = result_of(reply(&response));
        self.session = response.header("mcp-session-id").map(str::to_owned);
        self.notify("notifications/initialized", json!({}));
        self
    }

    /// Builds a request with a new id and the `_meta` that the revision requires.
    pub fn message(&self, method: &str, mut params: Value) -> Value {
        if self.revision == MODERN {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(MODERN);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        json!({"jsonrpc": "2.0", "id": self.next_id.fetch_add(1, Ordering::Relaxed), "method": method, "params": params})
    }

    pub fn call_message(&self, tool: &str, arguments: Value) -> Value {
        self.message("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn result(&self, method: &str, params: Value) -> Value {
        result_of(reply(&self.send(&self.message(method, params))))
    }

    /// Calls a tool and returns its result.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        result_of(reply(&self.send(&self.call_message(tool, arguments))))
    }

    /// Calls a tool with arguments that are sent as written.
    #[track_caller]
    pub fn call_raw(&self, tool: &str, arguments: &str) -> Response {
        let message = self.call_message(tool, json!("ARGUMENTS"));
        self.send_as(&message, &message.to_string().replace("\"ARGUMENTS\"", arguments))
    }

    #[track_caller]
    pub fn tool_names(&self) -> Vec<String> {
        let listed = self.result("tools/list", json!({}));
        listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn notify(&self, method: &str, params: Value) {
        let response = self.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
        assert_eq!((response.status, &*response.body), (202, ""));
    }

    #[track_caller]
    pub fn send(&self, message: &Value) -> Response {
        self.send_as(message, &message.to_string())
    }

    /// Posts an arbitrary body with the headers that `message` would have.
    #[track_caller]
    pub fn send_as(&self, message: &Value, body: &str) -> Response {
        self.http("POST", message, body).unwrap()
    }

    pub fn http(&self, method: &str, message: &Value, body: &str) -> Result<Response, ureq::Error> {
        let headers = self.headers(message);
        let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, &**value)).collect();
        http::request(method, &format!("{}/mcp", self.origin), &headers, body)
    }

    /// Sends a request on a connection of its own, and leaves the reply to be read.
    pub fn begin(&self, message: &Value) -> OpenRequest {
        self.open("POST", message, &message.to_string())
    }

    fn open(&self, method: &str, message: &Value, body: &str) -> OpenRequest {
        let host = self.origin.trim_start_matches("http://");
        let headers: String =
            self.headers(message).iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let length = body.len();
        let request =
            format!("{method} /mcp HTTP/1.1\r\nhost: {host}\r\n{headers}content-length: {length}\r\n\r\n{body}");
        let mut socket = TcpStream::connect(host).unwrap();
        socket.set_read_timeout(Some(super::TIMEOUT)).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        OpenRequest(BufReader::new(socket))
    }

    /// Opens a legacy session's stream of unsolicited messages.
    #[track_caller]
    pub fn listen(&self) -> OpenRequest {
        let mut stream = self.open("GET", &Value::Null, "");
        let status = stream.line();
        assert!(status.starts_with("HTTP/1.1 200"), "{status}");
        stream
    }

    pub(super) fn headers(&self, message: &Value) -> Vec<(&'static str, String)> {
        let mirrored = |value: &Value| value.as_str().filter(|_| self.revision == MODERN).map(str::to_owned);
        let names_revision = self.revision >= "2025-06-18" && message["method"] != "initialize";
        let headers = [
            ("content-type", Some("application/json".to_owned())),
            ("accept", Some("application/json, text/event-stream".to_owned())),
            ("authorization", self.key.as_ref().map(|key| format!("Bearer {key}"))),
            ("mcp-session-id", self.session.clone()),
            ("mcp-protocol-version", names_revision.then(|| self.revision.to_owned())),
            ("mcp-method", mirrored(&message["method"])),
            ("mcp-name", ["name", "uri", "taskId"].iter().find_map(|member| mirrored(&message["params"][member]))),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

/// A request whose response has not been read yet. Dropping it closes the connection.
pub struct OpenRequest(BufReader<TcpStream>);

impl OpenRequest {
    /// Sends a GET. `headers` holds complete lines.
    pub fn get(sentinel: &Sentinel, path: &str, headers: &str) -> Self {
        let host = sentinel.url.trim_start_matches("http://");
        let mut socket = TcpStream::connect(host).unwrap();
        socket.set_read_timeout(Some(super::TIMEOUT)).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nhost: {host}\r\n{headers}\r\n").unwrap();
        Self(BufReader::new(socket))
    }

    /// Reads a response that is not a stream.
    #[track_caller]
    pub fn rest_of_body(&mut self) -> String {
        let mut body = vec![0; self.line_after("content-length:").parse().unwrap()];
        self.line_after("\r");
        self.0.read_exact(&mut body).unwrap();
        String::from_utf8(body).unwrap()
    }

    /// Returns the rest of the next line that starts like this.
    #[track_caller]
    pub fn line_after(&mut self, start: &str) -> String {
        loop {
            if let Some(rest) = self.line().strip_prefix(start) {
                return rest.trim().to_owned();
            }
        }
    }

    /// Reads the next message of an event stream. Assumes that no event is split between chunks.
    #[track_caller]
    pub fn next_event(&mut self) -> Value {
        loop {
            if let Some(message) = event_data(&self.line()) {
                return message;
            }
        }
    }

    /// The result that ends an event stream.
    #[track_caller]
    pub fn result(mut self) -> Value {
        loop {
            let message = self.next_event();
            if message.get("method").is_none() {
                return result_of(message);
            }
        }
    }

    /// Waits until Sentinel ends the stream, which it does with an empty chunk.
    #[track_caller]
    pub fn wait_for_end(self) {
        let began = std::time::Instant::now();
        let mut lines = self.0.lines().map(Result::unwrap).take_while(|_| began.elapsed() < super::TIMEOUT);
        assert!(lines.any(|line| line == "0"), "the stream did not end");
    }

    /// Disconnects, and waits until Sentinel has closed its side too.
    pub fn hang_up(mut self) {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
        let rest = std::io::copy(&mut self.0, &mut std::io::sink());
        assert!(rest.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::ConnectionReset), "{rest:?}");
    }

    #[track_caller]
    fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "the connection was closed");
        line
    }
}

pub(super) fn event_data(line: &str) -> Option<Value> {
    let data = line.strip_prefix("data:").filter(|data| !data.trim().is_empty())?;
    Some(serde_json::from_str(data).unwrap())
}

/// The last message of a response, whether it is JSON or an event stream.
#[track_caller]
pub fn reply(response: &Response) -> Value {
    if !response.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream")) {
        return response.json();
    }
    response.body.lines().rev().find_map(event_data).unwrap_or_else(|| panic!("no message in {response:?}"))
}

#[track_caller]
pub(super) fn result_of(mut reply: Value) -> Value {
    assert!(reply["result"].is_object(), "{reply}");
    reply["result"].take()
}

/// The text of a tool's result.
#[track_caller]
pub fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

/// Asserts that this is Sentinel's own error result for a call with this status, and returns the call's id.
#[track_caller]
pub fn stopped_at(result: &Value, status: &str) -> String {
    let call = &result["_meta"]["sentinel/call"];
    assert!(result["isError"] == true && call["status"] == status, "expected {status} in {result}");
    call["id"].as_str().unwrap().to_owned()
}
