//! Every GraphQL operation under every role.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::{ask, key, key_tables, meanwhile};
use crate::fixture::{Fixture, HttpFixture};
use crate::support::rig::RULES;
use crate::support::websocket::Socket;
use crate::support::{Home, Sentinel, data};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Served,
    /// Answered as if the thing did not exist.
    Hidden,
    Forbidden,
    /// HTTP 401, or a closed WebSocket.
    Unauthenticated,
}

use Answer::{Forbidden, Hidden, Served, Unauthenticated};

/// Pairs of the caller and the owner of the work that it asks about. `local` uses a Sentinel without keys.
const CALLERS: [(&str, &str); 8] = [
    ("no key", "one"),
    ("wrong key", "one"),
    ("local", "local"),
    ("local", "admin"),
    ("one", "one"),
    ("two", "one"),
    ("judge", "one"),
    ("boss", "one"),
];

type Row = [Answer; CALLERS.len()];

const PUBLIC: Row = [Served, Unauthenticated, Served, Served, Served, Served, Served, Served];
const ANY_ROLE: Row = [Unauthenticated, Unauthenticated, Served, Served, Served, Served, Served, Served];
const AGENTS: Row = [Unauthenticated, Unauthenticated, Served, Served, Served, Served, Forbidden, Served];
const OWNER_OR_APPROVERS: Row = [Unauthenticated, Unauthenticated, Served, Hidden, Served, Hidden, Served, Served];
const OWNER_OR_ADMINS: Row = [Unauthenticated, Unauthenticated, Served, Hidden, Served, Hidden, Forbidden, Served];
const OWN_CONTEXT: Row = [Unauthenticated, Unauthenticated, Served, Forbidden, Served, Forbidden, Served, Served];
const APPROVERS: Row = [Unauthenticated, Unauthenticated, Forbidden, Forbidden, Forbidden, Forbidden, Served, Served];
const LOCAL_OR_APPROVERS: Row =
    [Unauthenticated, Unauthenticated, Served, Served, Forbidden, Forbidden, Served, Served];
const HIDDEN_FROM_KEYED_AGENTS: Row =
    [Unauthenticated, Unauthenticated, Served, Served, Hidden, Hidden, Served, Served];
const LOCAL_OR_ADMINS: Row =
    [Unauthenticated, Unauthenticated, Served, Served, Forbidden, Forbidden, Forbidden, Served];
const ADMINS: Row = [Unauthenticated, Unauthenticated, Forbidden, Forbidden, Forbidden, Forbidden, Forbidden, Served];

/// A selection, the text that shows it was served, and each caller's expected answer.
/// [`Deployment::prepare`] fills in each `@name`.
type Case = (&'static str, &'static str, Row);

const QUERIES: &[Case] = &[
    ("ping", "pong", PUBLIC),
    ("viewer { role }", "role", ANY_ROLE),
    ("tools { name }", "t.echo", ANY_ROLE),
    ("tools(all: true) { name }", "t.crash", HIDDEN_FROM_KEYED_AGENTS),
    ("runs { id }", "@call", OWNER_OR_APPROVERS),
    ("runs { id }", "@run", OWNER_OR_APPROVERS),
    ("run(id: @call) { id }", "@call", OWNER_OR_APPROVERS),
    ("run(id: @run) { id }", "@run", OWNER_OR_APPROVERS),
    ("agentRuns { id }", "@run", OWNER_OR_APPROVERS),
    ("awaitRun(id: @run, steps: 0, seconds: 0) { id }", "@run", OWNER_OR_APPROVERS),
    ("decisions { toolCallId }", "@call", OWNER_OR_APPROVERS),
    ("pendingApprovals { id }", "@call", OWNER_OR_APPROVERS),
    ("toolCalls { calls { id } }", "@call", OWNER_OR_APPROVERS),
    ("toolCalls(principal: @owner) { calls { id } }", "@call", OWNER_OR_APPROVERS),
    ("toolCall(id: @call) { id }", "@call", OWNER_OR_APPROVERS),
    ("awaitToolCall(toolCallId: @call, seconds: 0) { finalStatus }", "PENDING", OWNER_OR_APPROVERS),
    ("polls { id }", "@poll", OWNER_OR_APPROVERS),
    ("poll(id: @poll) { id }", "@poll", OWNER_OR_APPROVERS),
    ("heldGroups { principal }", "@owner", OWNER_OR_APPROVERS),
    ("recentlyDecided { grantId }", "@grant", OWNER_OR_APPROVERS),
    ("grants { id }", "@grant", OWNER_OR_APPROVERS),
    ("changes { kind }", "grant_given", APPROVERS),
    ("blockedBeforeRules", "blockedBeforeRules", APPROVERS),
    ("mcpServers { state }", "READY", LOCAL_OR_APPROVERS),
    ("mcpTools(serverName: \"t\") { name }", "t.echo", LOCAL_OR_APPROVERS),
    ("decisionCounts { held }", "held", APPROVERS),
    ("configStatus { version }", "version", APPROVERS),
    ("policyRules { reason }", "Ask first", APPROVERS),
    ("explainToolCall(tool: \"t.echo\") { reason }", "Go ahead", APPROVERS),
    ("replayPolicy(policy: {}) { findings { call { id } } }", "@call", APPROVERS),
    ("auditRecords", "@call", APPROVERS),
    ("auditRecordCount", "auditRecordCount", APPROVERS),
    ("auditHeads", "\"1:", APPROVERS),
    ("verifyAudit { fault }", "\"fault\":null", APPROVERS),
    ("toolChanges { toolName }", "@changed", APPROVERS),
    ("login(serverName: \"t\") { __typename }", "takes no login", ANY_ROLE),
    ("context(principal: @owner) { principal }", "@owner", OWN_CONTEXT),
    ("contexts { principal }", "contexts", ANY_ROLE),
    ("offersTool(name: \"t.echo\")", "true", ANY_ROLE),
];

const MUTATIONS: &[Case] = &[
    ("proposeToolCall(tool: \"t.echo\") { finalStatus }", "EXECUTED", AGENTS),
    ("startPoll(server: \"t\", tool: \"echo\", until: {is: \"exists\"}) { id }", "sentinel_", AGENTS),
    ("startRun(task: \"t.echo\") { task }", "t.echo", AGENTS),
    ("cancelToolCall(toolCallId: @call) { finalStatus }", "CANCELLED", OWNER_OR_ADMINS),
    ("cancelPoll(id: @poll) { status }", "cancelled", OWNER_OR_ADMINS),
    ("cancelRun(id: @run) { status }", "cancelled", OWNER_OR_ADMINS),
    ("approveToolCall(toolCallId: @call) { finalStatus }", "EXECUTED", APPROVERS),
    ("denyToolCall(toolCallId: @call) { finalStatus }", "DENIED", APPROVERS),
    ("approveToolCalls(toolCallIds: [@call]) { reason }", "Approved", APPROVERS),
    ("denyToolCalls(toolCallIds: [@call]) { finalStatus }", "DENIED", APPROVERS),
    ("revokeGrant(id: @grant)", "true", APPROVERS),
    ("startLogin(serverName: \"t\")", "takes no login", ANY_ROLE),
    ("finishLogin(redirect: \"nowhere\") { __typename }", "address", ANY_ROLE),
    ("logout(serverName: \"t\") { revoked }", "takes no login", ANY_ROLE),
    ("releaseAgentCall(call: @hook) { released }", "hooks are off", AGENTS),
    ("reportAgentCall(call: @hook, result: \"\", isError: false)", "hooks are off", AGENTS),
    ("recordPrompt(text: \"hello\")", "false", AGENTS),
    ("clearContext(principal: @owner)", "false", APPROVERS),
    ("acceptToolChange(serverName: \"t\", toolName: @changed)", "true", APPROVERS),
    ("syncMcpTools(serverName: \"t\") { toolCount }", "toolCount", LOCAL_OR_ADMINS),
    ("registerMcpServer(name: \"more\", baseUrl: @url, toolPrefix: \"more.\") { name }", "more", ADMINS),
];

/// Subscriptions without an id report work that the test keeps creating in the background.
const SUBSCRIPTIONS: &[Case] = &[
    ("runUpdated(id: @run) { principal }", "@owner", OWNER_OR_APPROVERS),
    ("pollEnded(id: @ended) { principal }", "@owner", OWNER_OR_APPROVERS),
    ("pollEnded { principal }", "@owner", OWNER_OR_APPROVERS),
    ("approvalRequested { principal }", "@owner", OWNER_OR_APPROVERS),
    ("toolCallUpdated { principal }", "@owner", OWNER_OR_APPROVERS),
];

struct Deployment {
    sentinel: Sentinel,
    home: Home,
    unregistered: HttpFixture,
    made: AtomicUsize,
}

impl Deployment {
    fn new(keys: &str) -> Self {
        let home = Home::new();
        let server = Fixture::new().extra_tools(&["shifty"]).described_by(home.path().join("description")).toml("t");
        let settings = "[approvals]\nmax_pending = 100000\n[[policy.rules]]\ntool = 't.crash'\ndecision = 'BLOCK'\n";
        let home = home.config(format!("{server}{keys}{settings}{RULES}"));
        let sentinel = home.serve();
        sentinel.ready("t");
        Self { sentinel, home, unregistered: Fixture::new().serve_http(), made: AtomicUsize::new(0) }
    }

    fn key_of(&self, who: &str) -> Option<String> {
        match who {
            "no key" | "local" => None,
            "admin" => Some(self.sentinel.admin_key.clone()),
            name => Some(key(name)),
        }
    }

    fn post(&self, who: &str, query: &str) -> (u16, Value) {
        let bearer = self.key_of(who).map(|key| format!("Bearer {key}"));
        let headers: Vec<_> = bearer.iter().map(|bearer| ("Authorization", &**bearer)).collect();
        let response = self.sentinel.post("/graphql", &headers, &json!({"query": query}).to_string());
        (response.status, response.json())
    }

    /// Creates the object that a `@name` stands for, and returns its id or name as a GraphQL string.
    fn make(&self, name: &str, owner: &str) -> Value {
        let number = self.made.fetch_add(1, Ordering::Relaxed);
        let start = |field: &str| data(self.post(owner, &format!("mutation {{ {field} }}")).1)["id"].take();
        let poll = "startPoll(server: \"t\", tool: \"echo\", interval: 3600000, args: {a: 1}";
        match name {
            "@call" => {
                start(&format!("proposeToolCall(tool: \"t.echo\", args: {{held: {number}}}) {{ id: toolCallId }}"))
            }
            "@grant" => {
                ask(&self.sentinel, "{ grants { id } }").as_array().into_iter().flatten().for_each(|grant| {
                    ask(&self.sentinel, &format!("mutation {{ revokeGrant(id: {}) }}", grant["id"]));
                });
                let call = start("proposeToolCall(tool: \"t.pid\", args: {held: 1}) { id: toolCallId }");
                let approval =
                    format!("mutation {{ approveToolCall(toolCallId: {call}, grantSeconds: 600) {{ grantId }} }}");
                ask(&self.sentinel, &approval)["grantId"].take()
            }
            "@run" => start(&format!("startRun(task: \"t.echo held={number}\") {{ id }}")),
            "@poll" => start(&format!("{poll}, until: {{path: \"b\", is: \"exists\"}}) {{ id }}")),
            "@ended" => start(&format!("{poll}, until: {{path: \"a\", is: \"exists\"}}) {{ id }}")),
            "@changed" => {
                self.home.write("description", &format!("Version {number}"));
                ask(&self.sentinel, "mutation { syncMcpTools(serverName: \"t\") { toolCount } }");
                json!("shifty")
            }
            "@url" => json!(self.unregistered.url),
            "@hook" => json!(
                r#"{"tool": "agent.shell", "args": {}, "agent": "a", "session": "", "signature": "", "machine": ""}"#
            ),
            _ => json!(owner),
        }
    }

    fn prepare(&self, mut texts: [String; 2], owner: &str) -> [String; 2] {
        for name in ["@call", "@grant", "@run", "@poll", "@ended", "@changed", "@url", "@hook", "@owner"] {
            if texts.iter().any(|text| text.contains(name)) {
                let made = self.make(name, owner).to_string();
                texts = texts.map(|text| text.replace(name, &made));
            }
        }
        texts
    }

    fn request(&self, (who, _): (&str, &str), operation: &str, sign: &str) -> Answer {
        match self.post(who, operation) {
            (401, reply) if reply["data"].is_null() => Unauthenticated,
            (200, reply) => judge(&reply, sign),
            other => panic!("{who}, {operation}: {other:?}"),
        }
    }

    fn subscribe(&self, (who, owner): (&str, &str), operation: &str, sign: &str) -> Answer {
        let mut socket = Socket::open(&self.sentinel);
        let greeting = self.key_of(who).map(|key| json!({"Authorization": format!("Bearer {key}")}));
        socket.send(json!({"type": "connection_init", "payload": greeting}));
        if who.ends_with(" key") {
            socket.subscribe("it", operation, json!({}));
            assert_eq!(socket.close_code(), 4403);
            return Unauthenticated;
        }
        assert_eq!(socket.receive()["type"], "connection_ack");
        socket.subscribe("it", operation, json!({}));
        let mut next = || match socket.receive() {
            message if message["type"] == "error" => judge(&json!({"errors": message["payload"]}), sign),
            message => judge(&message["payload"], sign),
        };
        if operation.contains("(id:") {
            return next();
        }
        // Another agent's work alternates with the owner's, so a leak of the owner's events would show between its own.
        let is_stranger = who != owner && ["local", "two"].contains(&who);
        let work = || {
            for maker in [owner].into_iter().chain(is_stranger.then_some(who)) {
                self.make(if operation.contains("pollEnded") { "@ended" } else { "@call" }, maker);
            }
            std::thread::sleep(Duration::from_millis(20));
        };
        let most = if is_stranger { 8 } else { usize::MAX };
        meanwhile(1, work, || (0..most).map(|_| next()).find(|answer| *answer != Hidden).unwrap_or(Hidden))
    }
}

fn judge(reply: &Value, sign: &str) -> Answer {
    match reply["errors"][0]["extensions"]["code"].as_str() {
        Some("FORBIDDEN") => Forbidden,
        Some("NOT_FOUND") => Hidden,
        // The request got past the check of its role.
        _ if reply["errors"][0]["message"].as_str().is_some_and(|message| message.contains(sign)) => Served,
        _ if !reply["errors"].is_null() => panic!("{reply}"),
        _ if reply["data"].to_string().contains(sign) => Served,
        _ => Hidden,
    }
}

fn try_all(kind: &str, cases: &[Case], attempt: impl Fn(&Deployment, (&str, &str), &str, &str) -> Answer) {
    let (keyed, keyless) = (Deployment::new(&key_tables()), Deployment::new(""));
    for (selection, sign, expected) in cases {
        let answers = CALLERS.map(|caller @ (who, owner)| {
            let deployment = if who == "local" { &keyless } else { &keyed };
            let [operation, sign] = deployment.prepare([format!("{kind} {{ {selection} }}"), sign.to_string()], owner);
            attempt(deployment, caller, &operation, &sign)
        });
        assert_eq!(&answers, expected, "{selection}, for {CALLERS:?}");
    }
}

#[test]
fn every_query_under_every_role() {
    try_all("query", QUERIES, Deployment::request);
}

#[test]
fn every_mutation_under_every_role() {
    try_all("mutation", MUTATIONS, Deployment::request);
}

#[test]
fn every_subscription_under_every_role() {
    try_all("subscription", SUBSCRIPTIONS, Deployment::subscribe);
}

#[test]
fn the_table_has_every_root_field_of_the_schema() {
    let name = |text: &'static str| text.split(['(', ':', ' ']).next().unwrap();
    for (root, cases) in [("Query", QUERIES), ("Mutation", MUTATIONS), ("Subscription", SUBSCRIPTIONS)] {
        let (_, rest) =
            include_str!("../../../schema/schema.graphql").split_once(&format!("\ntype {root} {{\n")).unwrap();
        let members = rest.lines().take_while(|line| *line != "}").filter_map(|line| line.strip_prefix("  "));
        // Descriptions are quoted, or indented further.
        let fields: BTreeSet<_> = members.filter(|line| line.starts_with(char::is_alphabetic)).map(name).collect();
        assert_eq!(cases.iter().map(|case| name(case.0)).collect::<BTreeSet<_>>(), fields, "{root}");
    }
}
