//! A client of `sentinel mcp`. A line on its output that is not JSON-RPC fails the test.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::sentinel::Process;
use super::{Home, TIMEOUT};
use crate::fixture::MODERN;

pub struct Piped {
    input: Option<ChildStdin>,
    lines: Receiver<String>,
    revision: &'static str,
    last_id: u64,
    log: NamedTempFile,
    process: Process,
}

impl Piped {
    /// Runs `sentinel mcp` with these arguments, and sends nothing yet.
    pub fn start(home: &Home, revision: &'static str, args: &[&str]) -> Self {
        let (log, (sender, lines)) = (NamedTempFile::new().unwrap(), channel());
        let ((their_input, input), (output, their_output)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let mut command = home.command();
        command.arg("mcp").args(args).stdin(their_input).stdout(their_output);
        let process = Process::spawn(command.stderr(Stdio::from(log.as_file().try_clone().unwrap())));
        std::thread::spawn(move || BufReader::new(output).lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { input: Some(std::os::fd::OwnedFd::from(input).into()), lines, revision, last_id: 0, log, process }
    }

    #[track_caller]
    pub fn connect(home: &Home, revision: &'static str, args: &[&str]) -> Self {
        let mut client = Self::start(home, revision, args);
        let greeting = client.greet();
        assert!(greeting["result"]["capabilities"].is_object(), "{greeting}");
        if revision != MODERN {
            client.write(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        }
        client
    }

    #[track_caller]
    pub fn greet(&mut self) -> Value {
        if self.revision == MODERN {
            return self.ask("server/discover", json!({}));
        }
        let client = json!({"name": "test", "version": "1"});
        self.ask("initialize", json!({"protocolVersion": self.revision, "capabilities": {}, "clientInfo": client}))
    }

    pub fn write(&mut self, line: &str) {
        self.input.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Sends a request and returns its id.
    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        if self.revision == MODERN {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(MODERN);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        }
        self.last_id += 1;
        self.write(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}).to_string());
        self.last_id
    }

    /// Returns the next matching message, and drops those before it.
    #[track_caller]
    pub fn until(&self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let lines = std::iter::from_fn(|| self.lines.recv_timeout(TIMEOUT).ok());
        lines.map(protocol).find(is_wanted).unwrap_or_else(|| panic!("no such message; the log:\n{}", self.log()))
    }

    #[track_caller]
    pub fn reply_to(&self, id: u64) -> Value {
        self.until(|message| message["id"] == id && message.get("method").is_none())
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.reply_to(id)
    }

    /// Calls a tool and returns the whole JSON-RPC reply.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    pub fn end_input(&mut self) {
        self.input = None;
    }

    /// Ends the input, checks the rest of the output, and waits for the exit.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        self.end_input();
        let status = self.process.wait();
        self.lines.iter().for_each(|line| drop(protocol(line)));
        status
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }
}

fn protocol(line: String) -> Value {
    let message: Value = serde_json::from_str(&line).unwrap_or_default();
    assert_eq!(message["jsonrpc"], "2.0", "not protocol: {line}");
    message
}
