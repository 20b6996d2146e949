//! The upstream: a minimal MCP server with one tool, `echo`, built to add as little overhead as possible.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, BufWriter, Write as _};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::net::{TcpListener, TcpStream};

use crate::process::Process;
use crate::wire::Connection;
use crate::workload::{REVISION, mcp_head};

const TOOL_COUNT_VAR: &str = "ECHO_TOOLS";
const LOG_MESSAGE_BYTES: usize = 1_000_000;

/// Results that are built ahead of time, so that a small call can have a large result of any shape.
static STORED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Transport {
    Http,
    Stdio,
}

#[derive(Deserialize)]
struct Request<'a> {
    id: Option<&'a RawValue>,
    method: &'a str,
    #[serde(default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    arguments: Option<Arguments<'a>>,
    /// The name under which the method `store` keeps `message`.
    store: Option<&'a str>,
}

#[derive(Deserialize)]
struct Arguments<'a> {
    #[serde(borrow)]
    message: &'a RawValue,
    /// Asks for a text of this many bytes instead.
    bytes: Option<usize>,
    /// Asks for the result that is stored under this name instead.
    stored: Option<&'a str>,
    /// Asks for this many large log messages before the result. Only the stdio upstream sends them.
    #[serde(default)]
    logs: usize,
}

/// Runs this program again, as an HTTP upstream.
pub fn start_http() -> Result<(Process, SocketAddr)> {
    start_http_with(1)
}

/// Starts an HTTP upstream that lists this many tools. The first is `echo`; the others, from `tool1`, also take a `path`.
pub fn start_http_with(tools: usize) -> Result<(Process, SocketAddr)> {
    Process::listening(
        Command::new(std::env::current_exe()?).args(["--echo", "http"]).env(TOOL_COUNT_VAR, tools.to_string()),
    )
}

/// Returns the `sentinel.toml` server settings that run this program as a stdio upstream.
pub fn stdio_config() -> Result<String> {
    Ok(format!("command = {}\nargs = ['--echo', 'stdio']", serde_json::to_string(&std::env::current_exe()?)?))
}

pub fn http_config(address: SocketAddr) -> String {
    format!("url = 'http://{address}/mcp'")
}

/// Gives an HTTP upstream the structured content for calls that have the argument `"stored": name`.
pub async fn store(address: SocketAddr, name: &str, content: &str) -> Result<()> {
    let mut connection = Connection::new(TcpStream::connect(address).await?)?;
    let params = format!(r#"{{"store":"{name}","arguments":{{"message":{content}}}}}"#);
    connection.send(&mcp_head(address), &format!(r#"{{"id":1,"method":"store","params":{params}}}"#)).await?;
    connection.receive().await.map(drop)
}

pub async fn serve(transport: Transport) -> Result<()> {
    match transport {
        Transport::Http => serve_http().await,
        Transport::Stdio => serve_stdio(),
    }
}

async fn serve_http() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    loop {
        tokio::spawn(serve_connection(listener.accept().await?.0));
    }
}

async fn serve_connection(stream: TcpStream) -> Result<()> {
    let mut connection = Connection::new(stream)?;
    let mut reply = String::new();
    loop {
        let request = connection.receive().await?;
        reply.clear();
        let head = if request.head.starts_with("POST ") {
            answer(serde_json::from_str(request.body)?, &mut reply)?;
            if reply.is_empty() {
                "HTTP/1.1 202 Accepted\r\n"
            } else {
                "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
            }
        } else {
            "HTTP/1.1 405 Method Not Allowed\r\n"
        };
        connection.send(head, &reply).await?;
    }
}

fn serve_stdio() -> Result<()> {
    let mut input = BufReader::with_capacity(64 * 1024, io::stdin().lock());
    let mut output = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
    let (mut line, mut reply) = (String::new(), String::new());
    while input.read_line(&mut line)? > 0 {
        let request: Request = serde_json::from_str(&line)?;
        for _ in 0..request.params.arguments.as_ref().map_or(0, |arguments| arguments.logs) {
            let params = format_args!(r#"{{"level":"error","data":"{}"}}"#, "log ".repeat(LOG_MESSAGE_BYTES / 4));
            writeln!(output, r#"{{"jsonrpc":"2.0","method":"notifications/message","params":{params}}}"#)?;
        }
        answer(request, &mut reply)?;
        if !reply.is_empty() {
            writeln!(output, "{reply}")?;
        }
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
        line.clear();
        reply.clear();
    }
    Ok(())
}

/// Writes the response to `request` into `reply`. Writes nothing for a notification.
fn answer(request: Request, reply: &mut String) -> Result<()> {
    let Request { id: Some(id), method, params } = request else { return Ok(()) };
    write!(reply, r#"{{"jsonrpc":"2.0","id":{id},"#)?;
    let stored = || STORED.lock().unwrap_or_else(PoisonError::into_inner);
    let result = match (method, params.arguments) {
        ("store", Some(Arguments { message, .. })) => {
            stored().insert(params.store.unwrap_or_default().into(), message.get().into());
            json!({})
        }
        ("tools/call", Some(Arguments { stored: Some(name), .. })) => {
            let stored = stored();
            let content = stored.get(name).context("no result is stored under that name")?;
            return Ok(write!(reply, r#""result":{{"content":[],"structuredContent":{content}}}}}"#)?);
        }
        ("tools/call", Some(Arguments { bytes: Some(bytes), .. })) => {
            json!({"content": [{"type": "text", "text": "A long text. ".repeat(bytes / 13)}]})
        }
        ("tools/call", Some(Arguments { message, .. })) => {
            return Ok(write!(reply, r#""result":{{"content":[{{"type":"text","text":{message}}}]}}}}"#)?);
        }
        ("initialize", _) => json!({
            "protocolVersion": REVISION,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }),
        ("tools/list", _) => {
            let others = (1..std::env::var(TOOL_COUNT_VAR).map_or(Ok(1), |count| count.parse())?)
                .map(|number: usize| format!("tool{number}"));
            let text = json!({"type": "string"});
            let tool =
                |name, properties| json!({"name": name, "inputSchema": {"type": "object", "properties": properties}});
            let others = others.map(|name| tool(name, json!({"message": text, "path": text})));
            let echo = tool("echo".into(), json!({"message": text}));
            json!({"tools": std::iter::once(echo).chain(others).collect::<Vec<_>>()})
        }
        ("ping", _) => json!({}),
        _ => return Ok(write!(reply, r#""error":{{"code":-32601,"message":"Method not found"}}}}"#)?),
    };
    Ok(write!(reply, r#""result":{result}}}"#)?)
}
