//! A scripted OpenAI-compatible server, which validates requests as strictly as the strictest real ones.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

#[derive(Clone)]
pub enum Reply {
    /// An assistant message, sent in chunks if streaming is requested. It costs 10 input and 5 output tokens.
    Message(Value),
    /// The exact body of an event stream.
    Stream(String),
    /// A status, header lines and a body.
    Http(u16, &'static str, String),
    /// No reply until the client disconnects.
    Silence,
}

pub fn say(text: &str) -> Reply {
    Reply::Message(json!({"role": "assistant", "content": text}))
}

pub fn tool_call(id: &str, name: &str, arguments: Value) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
}

pub fn ask_for(calls: impl Into<Value>) -> Reply {
    Reply::Message(json!({"role": "assistant", "content": null, "tool_calls": calls.into()}))
}

pub fn call(name: &str, arguments: Value) -> Reply {
    ask_for([tool_call("call_1", name, arguments)])
}

pub fn refuse(status: u16, message: &str) -> Reply {
    Reply::Http(status, "", json!({"error": {"message": message}}).to_string())
}

pub fn events(chunks: impl IntoIterator<Item = Value>) -> String {
    chunks.into_iter().map(|chunk| format!("data: {chunk}\n\n")).collect()
}

pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

#[derive(Clone)]
pub struct Request {
    pub head: String,
    pub body: Value,
    pub at: Instant,
}

impl Request {
    pub fn messages(&self, role: &str) -> Vec<Value> {
        self.body["messages"].as_array().unwrap().iter().filter(|message| message["role"] == role).cloned().collect()
    }

    /// Returns the text of all messages with this role.
    pub fn text(&self, role: &str) -> String {
        self.messages(role).iter().filter_map(|message| message["content"].as_str()).collect::<Vec<_>>().join("\n")
    }

    pub fn functions(&self) -> Vec<&Value> {
        self.body["tools"].as_array().into_iter().flatten().map(|tool| &tool["function"]).collect()
    }

    pub fn tools(&self) -> Vec<&str> {
        self.functions().iter().map(|function| function["name"].as_str().unwrap()).collect()
    }
}

pub struct Model {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Model {
    /// Gives these replies in order, and refuses any further request.
    pub fn scripted(replies: impl Into<Vec<Reply>>) -> Self {
        let replies = Mutex::new(replies.into().into_iter());
        Self::answering(move |_| replies.lock().unwrap().next().unwrap_or_else(|| refuse(400, "the script has ended")))
    }

    pub fn answering(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, script) = (model.requests.clone(), Arc::new(script));
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (requests, script) = (requests.clone(), script.clone());
                thread::spawn(move || {
                    let request = receive(&stream)?;
                    let reply = objection(&request).map_or_else(|| script(&request), |why| refuse(400, why));
                    let streams = request.body["stream"] == true;
                    requests.lock().unwrap().push(request);
                    send(&mut stream, reply, streams).ok()
                });
            }
        });
        model
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn last(&self) -> Request {
        self.requests().pop().unwrap()
    }
}

fn receive(stream: &TcpStream) -> Option<Request> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).ok()? > "\r\n".len() {}
    let mut body = vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(Request { head, body: serde_json::from_slice(&body).ok()?, at: Instant::now() })
}

fn objection(request: &Request) -> Option<&'static str> {
    let has_blank = |object: &Value| {
        object.as_object().unwrap().values().any(|value| [json!(null), json!(""), json!([])].contains(value))
    };
    let (messages, functions) = (request.body["messages"].as_array().unwrap(), request.functions());
    let calls: Vec<_> = messages.iter().filter_map(|message| message["tool_calls"].as_array()).flatten().collect();
    let results = request.messages("tool");
    let is_name = |function: &Value| {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        function["name"].as_str().is_some_and(|name| (1..=64).contains(&name.len()) && name.chars().all(is_plain))
    };
    let is_json = |text: &Value| text.as_str().is_some_and(|text| serde_json::from_str::<Value>(text).is_ok());
    let faults = [
        (!request.head.starts_with("POST /v1/chat/completions "), "no such route"),
        (messages.iter().chain(functions.clone()).chain([&request.body]).any(has_blank), "a field is null or empty"),
        (functions.iter().any(|function| !function["parameters"]["properties"].is_object()), "properties is missing"),
        (!functions.iter().all(|function| is_name(function)), "a function has an invalid name"),
        (!calls.iter().all(|call| is_name(&call["function"])), "a call has an invalid name"),
        (!calls.iter().all(|call| is_json(&call["function"]["arguments"])), "a call has broken arguments"),
        (
            calls.iter().map(|call| &call["id"]).ne(results.iter().map(|result| &result["tool_call_id"])),
            "each call needs exactly one tool message",
        ),
        (messages.last().unwrap()["role"] == "assistant", "the last message is the assistant's"),
    ];
    faults.into_iter().find_map(|(is_so, why)| is_so.then_some(why))
}

fn send(stream: &mut TcpStream, reply: Reply, streams: bool) -> std::io::Result<()> {
    const EVENTS: &str = "content-type: text/event-stream\r\n";
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5});
    let (status, headers, body) = match reply {
        Reply::Message(message) if streams => {
            let ending = [json!({"choices": [{"finish_reason": "stop"}]}), json!({"choices": [], "usage": usage})];
            (200, EVENTS, events(pieces(message).into_iter().map(delta).chain(ending)) + "data: [DONE]\n\n")
        }
        Reply::Message(message) => (200, "", json!({"choices": [{"message": message}], "usage": usage}).to_string()),
        Reply::Stream(body) => (200, EVENTS, body),
        Reply::Http(status, headers, body) => (status, headers, body),
        Reply::Silence => return stream.read(&mut [0]).map(drop),
    };
    let head = format!("HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all((head + &body).as_bytes())
}

fn pieces(mut message: Value) -> Vec<Value> {
    let cut = |text: Value| -> Vec<String> {
        let letters: Vec<_> = text.as_str().unwrap_or_default().chars().collect();
        letters.chunks(7).map(String::from_iter).collect()
    };
    let (text, calls) = (message["content"].take(), message["tool_calls"].take());
    let mut pieces = vec![message];
    pieces.extend(cut(text).into_iter().map(|text| json!({"content": text})));
    for (index, mut call) in calls.as_array().into_iter().flatten().cloned().enumerate() {
        let arguments = call["function"]["arguments"].clone();
        if arguments.is_string() {
            call["function"]["arguments"] = json!("");
        }
        call["index"] = json!(index);
        pieces.push(json!({"tool_calls": [call]}));
        let piece = |text| json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]});
        pieces.extend(cut(arguments).into_iter().map(piece));
    }
    pieces
}
