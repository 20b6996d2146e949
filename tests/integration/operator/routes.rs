//! Every HTTP route under every role.

use super::{key, key_tables, rig_with};
use crate::support::http;

const CALLERS: [&str; 6] = ["no key", "wrong key", "local", "one", "judge", "boss"];

type Row = [u16; CALLERS.len()];

const PUBLIC: Row = [200; 6];
const ANY_ROLE: Row = [401, 401, 200, 200, 200, 200];
/// These requests pass authentication, and then get 405 because they have no session.
const ANY_ROLE_WITH_A_SESSION: Row = [401, 401, 405, 405, 405, 405];
const ANY_ROLE_WITH_A_STREAM: Row = [401, 401, 404, 404, 404, 404];
const AGENTS: Row = [401, 401, 200, 200, 403, 200];
const LOCAL_OR_APPROVERS: Row = [401, 401, 200, 403, 200, 200];
const NO_KEY_HELPS: Row = [401; 6];

const VIEWER: &str = r#"{"query": "{ viewer { name } }"}"#;
const TASK: &str = r#"{"task": "t.echo"}"#;
const INITIALIZE: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "initialize",
    "params": {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}"#;

const ROUTES: &[(&str, &str, &str, Row)] = &[
    ("GET", "/", "", PUBLIC),
    ("GET", "/assets/explorer.js", "", PUBLIC),
    ("GET", "/healthz", "", PUBLIC),
    ("GET", "/readyz", "", PUBLIC),
    ("GET", "/metrics", "", LOCAL_OR_APPROVERS),
    ("GET", "/metrics/", "", LOCAL_OR_APPROVERS),
    ("POST", "/console/login", r#"{"token": "not the link's"}"#, NO_KEY_HELPS),
    ("POST", "/graphql", VIEWER, ANY_ROLE),
    ("POST", "/graphql/", VIEWER, ANY_ROLE),
    ("POST", "/graphql", r#"[{"query": "{ viewer { name } }"}]"#, ANY_ROLE),
    ("POST", "/graphql", r#"{"query": "{ __schema { types { name } } }"}"#, ANY_ROLE),
    ("GET", "/graphql?query=%7Bviewer%7Bname%7D%7D", "", ANY_ROLE),
    ("POST", "/mcp", INITIALIZE, ANY_ROLE),
    ("POST", "/mcp/", INITIALIZE, ANY_ROLE),
    ("GET", "/mcp", "", ANY_ROLE_WITH_A_SESSION),
    ("DELETE", "/mcp", "", ANY_ROLE_WITH_A_SESSION),
    ("GET", "/sse", "", ANY_ROLE),
    ("POST", "/messages?sessionId=none", INITIALIZE, ANY_ROLE_WITH_A_STREAM),
    ("GET", "/agent/run?task=t.echo", "", AGENTS),
    ("POST", "/agent/run", TASK, AGENTS),
    ("GET", "/agent/crew/run?task=t.echo", "", AGENTS),
    ("POST", "/agent/crew/run", TASK, AGENTS),
    ("GET", "/agent/autogen/run?task=t.echo", "", AGENTS),
    ("POST", "/agent/autogen/run", TASK, AGENTS),
];

#[test]
fn every_route_under_every_role() {
    let (keyed, keyless) = (rig_with(&key_tables()).serve(), rig_with("").serve());
    for (method, path, body, expected) in ROUTES {
        let statuses = CALLERS.map(|who| {
            let (sentinel, bearer) = (if who == "local" { &keyless } else { &keyed }, format!("Bearer {}", key(who)));
            let mut headers =
                vec![("Content-Type", "application/json"), ("Accept", "application/json, text/event-stream")];
            headers.extend((!["no key", "local"].contains(&who)).then_some(("Authorization", &*bearer)));
            let response = http::request(method, &format!("{}{path}", sentinel.url), &headers, body).unwrap();
            let says_how = response.body.contains("admin key");
            assert!(says_how || ![401, 403].contains(&response.status), "{who}, {path}: {response:?}");
            response.status
        });
        assert_eq!(&statuses, expected, "{method} {path}, for {CALLERS:?}");
    }
}

#[test]
fn the_table_has_every_route_of_the_server() {
    let literals = include_str!("../../../src/http/routes.rs").split('"').skip(1).step_by(2);
    let routes: Vec<_> = literals.filter(|text| text.starts_with('/')).collect();
    assert!(routes.contains(&"/graphql"), "the routes have moved");
    for route in routes {
        let is_for = |path: &str| match route.split_once('{') {
            Some((start, _)) => path.starts_with(start),
            None => path.split('?').next() == Some(route),
        };
        assert!(ROUTES.iter().any(|(_, path, ..)| is_for(path)), "the table lacks {route}");
    }
}
