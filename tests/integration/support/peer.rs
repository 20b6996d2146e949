//! An MCP client that receives Sentinel's notifications and answers its requests, through any front end.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use serde_json::{Value, json};

use super::mcp::{Client, event_data, result_of};
use super::{Home, Sentinel, TIMEOUT, http};
use crate::fixture::MODERN;

#[derive(Clone, Copy, Debug)]
pub enum Frontend {
    Http,
    /// `sentinel mcp --url`
    Bridge,
    /// `sentinel mcp`
    Stdio,
}

pub struct Peer {
    /// The capabilities sent by `greet`, or with each modern request.
    pub capabilities: Value,
    /// Messages that have arrived but have not been taken, oldest first.
    pub unread: Vec<Value>,
    pub revision: &'static str,
    client: Client,
    child: Option<Child>,
    inbox: (Sender<Value>, Receiver<Value>),
}

impl Peer {
    /// Creates an HTTP client that supports elicitation, sampling and roots. It has sent nothing yet.
    pub fn new(sentinel: &Sentinel, revision: &'static str) -> Self {
        let capabilities = json!({"elicitation": {}, "sampling": {}, "roots": {}});
        let client = Client::new(sentinel, revision);
        Self { capabilities, unread: Vec::new(), revision, client, child: None, inbox: mpsc::channel() }
    }

    #[track_caller]
    pub fn connect(sentinel: &Sentinel, revision: &'static str) -> Self {
        Self::new(sentinel, revision).greet()
    }

    pub fn with_key(mut self, sentinel: &Sentinel, key: &str) -> Self {
        self.client = Client::new(sentinel, self.revision).with_key(key);
        self
    }

    pub fn through(self, frontend: Frontend, home: &Home) -> Self {
        let url = format!("{}/mcp", self.client.origin);
        match frontend {
            Frontend::Http => self,
            Frontend::Bridge => self.over_stdio(home.command().args(["mcp", "--url", &url])),
            Frontend::Stdio => self.over_stdio(home.command().arg("mcp")),
        }
    }

    fn over_stdio(mut self, command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (output, inbox) = (self.child.insert(child).stdout.take().unwrap(), self.inbox.0.clone());
        let mut lines = BufReader::new(output).lines().map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| inbox.send(serde_json::from_str(&line).unwrap())));
        self
    }

    #[track_caller]
    pub fn greet(mut self) -> Self {
        if self.revision == MODERN {
            return self;
        }
        let client = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": self.revision, "capabilities": self.capabilities, "clientInfo": client});
        assert_eq!(self.result("initialize", params)["protocolVersion"], self.revision);
        self.notify("initialized", json!({}));
        if self.child.is_none() {
            self.http("GET", &Value::Null);
        }
        self
    }

    pub fn send(&mut self, message: &Value) {
        match &mut self.child {
            Some(child) => child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap(),
            None => self.http("POST", message),
        }
    }

    /// Returns once the response's headers arrive. A background thread reads the body.
    fn http(&mut self, method: &str, message: &Value) {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}/mcp", self.client.origin));
        let request = self
            .client
            .headers(message)
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value));
        let response = match method {
            "GET" => http::agent().run(request.body(()).unwrap()),
            _ => http::agent().run(request.body(message.to_string()).unwrap()),
        };
        let (head, body) = response.unwrap().into_parts();
        let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap().to_owned());
        self.client.session = header("mcp-session-id").or(self.client.session.take());
        let is_stream = header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"));
        let (mut body, inbox) = (BufReader::new(body.into_reader()), self.inbox.0.clone());
        thread::spawn(move || {
            let mut whole = String::new();
            if is_stream {
                let _ = body
                    .lines()
                    .map_while(Result::ok)
                    .filter_map(|line| event_data(&line))
                    .try_for_each(|message| inbox.send(message));
            } else if body.read_to_string(&mut whole).is_ok_and(|length| length > 0) {
                let _ = inbox.send(serde_json::from_str(&whole).unwrap());
            }
        });
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(&json!({"jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params}));
    }

    /// Sends a request and returns its id.
    pub fn start(&mut self, method: &str, params: Value) -> Value {
        let mut message = self.client.message(method, params);
        if self.revision == MODERN {
            message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        self.send(&message);
        message["id"].take()
    }

    /// Takes the first matching message, waiting for it if necessary.
    #[track_caller]
    pub fn take(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(place) = self.unread.iter().position(&fits) {
                return self.unread.remove(place);
            }
            let Ok(message) = self.inbox.1.recv_timeout(TIMEOUT) else { panic!("nothing fits in {:?}", self.unread) };
            self.unread.push(message);
        }
    }

    /// Waits for the next notification of this kind and returns its `params`.
    #[track_caller]
    pub fn next_notification(&mut self, method: &str) -> Value {
        let method = format!("notifications/{method}");
        self.take(|message| message["method"] == method)["params"].take()
    }

    /// Takes the `params` of the notifications of this kind that came before the last message taken.
    pub fn take_notifications(&mut self, method: &str) -> Vec<Value> {
        let method = format!("notifications/{method}");
        self.unread
            .extract_if(.., |message| message["method"] == method)
            .map(|mut message| message["params"].take())
            .collect()
    }

    #[track_caller]
    pub fn reply_to(&mut self, id: &Value) -> Value {
        self.take(|message| message["id"] == *id && message.get("method").is_none())
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.start(method, params);
        self.reply_to(&id)
    }

    #[track_caller]
    pub fn result(&mut self, method: &str, params: Value) -> Value {
        result_of(self.request(method, params))
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// Makes a request and replies to each of the server's questions with `answer`, as the revision requires. Returns
    /// the questions and the result.
    #[track_caller]
    pub fn converse(&mut self, method: &str, mut params: Value, answer: &Value) -> (Vec<Value>, Value) {
        let (mut questions, mut id) = (Vec::new(), self.start(method, params.clone()));
        loop {
            let message = self.take(|message| {
                message["id"] == id || (message.get("id").is_some() && message.get("method").is_some())
            });
            if message.get("method").is_some() {
                assert_ne!(self.revision, MODERN, "a modern client was sent {message}");
                self.send(&json!({"jsonrpc": "2.0", "id": message["id"], "result": answer}));
                questions.push(message);
                continue;
            }
            let result = result_of(message);
            if self.revision != MODERN || result["resultType"] != "input_required" {
                return (questions, result);
            }
            let asked = result["inputRequests"].as_object().unwrap();
            questions.extend(asked.values().cloned());
            params["inputResponses"] = asked.keys().map(|key| (key.clone(), answer.clone())).collect();
            params["requestState"] = result["requestState"].clone();
            id = self.start(method, params.clone());
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
