//! `sentinel tool-runner`, alone and behind `serve`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::fixture::{Fixture, LEGACY, entries};
use crate::support::http::{self, Response};
use crate::support::mcp::Client;
use crate::support::rig::RULES;
use crate::support::servers::wait_for_exit;
use crate::support::{Home, Sentinel, assert_fields, assert_mentions, column, data, stderr, wait_for, wait_until};

pub const SYNC: &str = "mutation($name: String!) { syncMcpTools(serverName: $name) { toolCount } }";
const LIST: &str = "/v1/mcp/list-tools";
const CALL: &str = "/v1/mcp/call-tool";

/// A `sentinel tool-runner` process, which is killed when dropped.
pub struct Runner {
    port: String,
    process: Child,
    log: PathBuf,
    home: Home,
}

impl Runner {
    pub fn start(home: &Home) -> Self {
        Self::on_port(home, "0")
    }

    fn on_port(home: &Home, port: &str) -> Self {
        let log = home.path().join("runner.log");
        let mut command = home.command();
        command.args(["tool-runner", "--port", port]).stderr(File::create(&log).unwrap());
        let mut runner = Self { port: String::new(), process: command.spawn().unwrap(), log, home: home.clone() };
        runner.port = wait_for("the runner to listen", || {
            assert_eq!(runner.process.try_wait().unwrap(), None, "the runner did not start");
            let log = fs::read_to_string(&runner.log).unwrap();
            Some(log.split_once("listening on http://127.0.0.1:")?.1.split_once(' ')?.0.to_owned())
        });
        runner
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Returns the runner's installation, with the variables that make `serve` use the runner.
    pub fn client(&self) -> Home {
        self.home.clone().env("TOOL_BACKEND", "mcp_stdio").env("MCP_TOOL_RUNNER_URL", self.url())
    }

    fn post_with(&self, route: &str, headers: &[(&str, &str)], body: &str) -> Response {
        http::post(&(self.url() + route), headers, body).unwrap()
    }

    fn post(&self, route: &str, body: Value) -> Response {
        self.post_with(route, &[], &body.to_string())
    }

    /// The process id of the child that serves this command.
    #[track_caller]
    fn child_of(&self, command: Value) -> u64 {
        let reply = self.post(CALL, json!({"tool_name": "pid", "args": {}, "command": command}));
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()["result"].as_str().unwrap().parse().unwrap()
    }

    fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the log of the runner\n{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}

pub fn calls(home: &Home) -> Vec<Value> {
    entries(home.path().join("calls"))
}

fn running(home: Home, fixture: Fixture) -> Home {
    let fixture = fixture.log_to(home.path().join("calls"));
    let (command, (variable, options)) = (fixture.command(), fixture.env());
    home.env("MCP_STDIO_CMD", shlex::try_join(command.iter().map(String::as_str)).unwrap()).env(&variable, options)
}

fn plain() -> Home {
    running(Home::new().config(RULES), Fixture::new())
}

fn own_command(home: &Home, more: &str) -> Value {
    json!(format!("{} {more}", home.variable("MCP_STDIO_CMD").unwrap()))
}

pub fn tools_of(sentinel: &Sentinel, name: &str) -> Vec<String> {
    let query = "query($name: String!) { mcpTools(serverName: $name) { name } }";
    column(&data(sentinel.graphql(query, json!({"name": name}))), "name")
}

#[test]
fn the_three_routes_have_senteniels_shapes() {
    let runner = Runner::start(&plain());
    let health = http::request("GET", &(runner.url() + "/healthz"), &[], "").unwrap();
    assert_eq!((health.status, health.json()), (200, json!({"status": "ok"})));
    let listed = runner.post_with(LIST, &[], "").json();
    assert_eq!(listed["count"], listed["tools"].as_array().unwrap().len());
    assert_fields(&listed["tools"][0], json!({"name": "echo", "inputSchema": {"type": "object"}}));

    let says = |text: &str| {
        runner.post(CALL, json!({"tool_name": "repeat", "args": {"text": text, "times": 1}})).json()["result"].clone()
    };
    let results = [r#"{"a": 1}"#, "[1]", "12", "{broken"].map(says);
    assert_eq!(results, [json!({"a": 1}), json!([1]), json!("12"), json!("{broken")]);
    for (tool, detail) in [("fail", "it failed"), ("missing", "unknown tool"), ("crash", "exited")] {
        let failed = runner.post(CALL, json!({"tool_name": tool, "args": {}}));
        assert_eq!(failed.status, 502);
        assert_mentions(&failed.json()["detail"], &[detail]);
    }
    for body in ["{}", "{", r#"{"tool_name": "echo", "args": 1}"#, r#"{"tool_name": "a", "tool_name": "echo"}"#] {
        assert_eq!(runner.post_with(CALL, &[], body).status, 422, "{body}");
    }
}

#[test]
fn a_listing_has_every_page_and_each_name_once() {
    let home = Home::new();
    let tools: Vec<_> = (0..240).map(|n| json!({"name": format!("t{}", n % 120), "inputSchema": {}})).collect();
    let catalogue = home.write("catalogue.json", &json!({"tools": tools}).to_string());
    let home = running(home, Fixture::new().featured("f").catalogue(catalogue));
    let numbered = |runner: Runner| {
        let names = column(&runner.post(LIST, json!({})).json()["tools"], "name");
        names.iter().filter(|name| name.starts_with('t')).count()
    };
    assert_eq!(numbered(Runner::start(&home)), 120);
    assert!(Runner::start(&home).post(LIST, json!({"max_pages": 1})).json()["count"].as_u64().unwrap() <= 50);
    assert!(numbered(Runner::start(&home.env("MCP_STDIO_LIST_MAX_PAGES", "1"))) < 50);
}

#[test]
fn each_command_keeps_one_child_until_the_runner_stops() {
    let home = plain();
    let mut runner = Runner::start(&home);
    let (default, named) = (runner.child_of(Value::Null), runner.child_of(own_command(&home, "--servers a")));
    assert_ne!(default, named);
    assert_eq!(runner.child_of(own_command(&home, "")), default);
    assert_eq!(runner.child_of(own_command(&home, "--servers=a")), named);
    kill_process(Pid::from_child(&runner.process), Signal::TERM).unwrap();
    assert!(wait_for("the runner to exit", || runner.process.try_wait().unwrap()).success());
    [default, named].into_iter().for_each(wait_for_exit);
}

#[test]
fn any_other_command_is_forbidden() {
    let home = plain();
    let (runner, mark) = (Runner::start(&home), home.path().join("mark"));
    let additions = ["--servers", "--servers=", "--servers a,b", "--servers --x", "--servers a --x", "--x", "'"];
    let foreign = [json!(format!("touch {}", mark.display())), json!(["touch", mark]), json!([])];
    for command in additions.map(|more| own_command(&home, more)).into_iter().chain(foreign) {
        for route in [LIST, CALL] {
            let refused = runner.post(route, json!({"tool_name": "echo", "command": command}));
            assert_eq!(refused.status, 403, "{command}");
            assert_mentions(&refused.body, &["MCP_STDIO_CMD"]);
        }
    }
    assert_eq!((mark.exists(), calls(&home)), (false, vec![]));
}

#[test]
fn a_token_is_demanded_where_one_is_set() {
    let runner = Runner::start(&plain().env("MCP_TOOL_RUNNER_TOKEN", "the-runners-token"));
    assert_eq!(runner.post(LIST, json!({})).status, 401);
    assert_eq!(http::request("GET", &(runner.url() + "/healthz"), &[], "").unwrap().status, 200);
    let stranger = runner.client().env("MCP_TOOL_RUNNER_TOKEN", "another-token").serve();
    let refused = stranger.propose("gateway.echo", json!({}));
    assert_eq!(refused["finalStatus"], "FAILED");
    assert_mentions(&refused["reason"], &["401", "MCP_TOOL_RUNNER_TOKEN"]);
    assert_eq!(runner.client().serve().execute("gateway.echo", json!({"a": 1})), r#"{"a":1}"#);
    assert_eq!(calls(&runner.home).len(), 1);
}

#[test]
fn without_a_token_it_serves_only_programs_on_this_machine() {
    let home = plain();
    let exposed = home.run(&["tool-runner", "--host", "0.0.0.0", "--port", "0"]);
    assert!(!exposed.status.success());
    assert_mentions(stderr(&exposed), &["MCP_TOOL_RUNNER_TOKEN"]);
    let runner = Runner::start(&home);
    for header in [("Origin", "https://example.com"), ("Host", "example.com")] {
        assert_eq!(runner.post_with(LIST, &[header], "{}").status, 403, "{header:?}");
    }
}

#[test]
fn a_result_loses_nothing_on_the_way() {
    let runner = Runner::start(&plain());
    let sentinel = runner.client().serve();
    let client = Client::connect(&sentinel, LEGACY[3]);
    let members = [
        r#""content":[{"type":"text","text":"one"},{"type":"image","data":"AA==","mimeType":"image/png","x":1.0}]"#,
        r#""structuredContent":{"big":123456789012345678901234567890}"#,
        r#""x-unknown":[1.50]"#,
    ];
    for is_error in [r#""isError":false"#, r#""isError":true"#] {
        let reply = client.call_raw("gateway__mirror", &format!("{{{},{is_error}}}", members.join(",")));
        assert_mentions(&reply.body, &[&members[..], &[is_error]].concat());
    }
    let long = sentinel.execute("gateway.repeat", json!({"text": "0123456789", "times": 30_000}));
    assert_eq!(long.len(), 300_000);
}

#[test]
fn a_runner_that_is_down_fails_only_its_own_tools_and_heals() {
    let home = plain().config(Fixture::new().toml("near") + RULES);
    let mut runner = Runner::start(&home);
    let sentinel = runner.client().serve();
    sentinel.execute("gateway.echo", json!({}));

    let cut_off = std::thread::scope(|scope| {
        let call = scope.spawn(|| sentinel.propose("gateway.wait_for", json!({"path": home.path().join("never")})));
        wait_until("the call to arrive", || calls(&home).len() == 2);
        runner.kill();
        call.join().unwrap()
    });
    assert_eq!(cut_off["finalStatus"], "UNKNOWN", "{cut_off}");
    let failed = sentinel.propose("gateway.echo", json!({}));
    assert_eq!(failed["finalStatus"], "FAILED", "{failed}");
    assert_mentions(&failed["reason"], &["tool runner", "is down", &runner.url()]);
    sentinel.execute("near.echo", json!({}));
    let started_meanwhile = runner.client().serve();
    assert_mentions(&started_meanwhile.propose("gateway.echo", json!({}))["reason"], &["is down"]);

    let _again = Runner::on_port(&home, &runner.port);
    for node in [&sentinel, &started_meanwhile] {
        wait_until("the tools to heal", || node.propose("gateway.echo", json!({}))["finalStatus"] == "EXECUTED");
    }
    assert_eq!(calls(&home).iter().filter(|call| call["name"] == "wait_for").count(), 1);
}

#[test]
fn a_call_that_outlasts_its_timeout_ends_unknown() {
    let runner = Runner::start(&plain());
    let never = json!({"path": runner.home.path().join("never")});
    runner.child_of(Value::Null);
    let late = runner.post(CALL, json!({"tool_name": "wait_for", "args": never, "timeout": 0.05}));
    assert_eq!(late.status, 502);
    assert_mentions(&late.body, &["did not answer within 50ms"]);
    let sentinel = runner.client().env("MCP_TOOL_RUNNER_TIMEOUT", "0.2").serve();
    data(sentinel.graphql(SYNC, json!({"name": "gateway"})));
    assert_eq!(sentinel.propose("gateway.wait_for", never)["finalStatus"], "UNKNOWN");
}
