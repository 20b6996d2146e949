//! Signing in: Sentinel to its servers, callers to Sentinel, and TLS.

mod callers;
mod issuer;
mod refreshing;
mod servers;
mod tls;

use serde_json::{Value, json};

use crate::support::{Home, Sentinel, data, http};
use issuer::Issuer;

const RULES: &str = "[[policy.rules]]\ntool = '*'\nwhen = 'has(args.held)'\ndecision = 'APPROVAL_REQUIRED'\n\
                     [[policy.rules]]\ntool = '*'\ndecision = 'ALLOW'\n";
const START: &str = r#"mutation { startLogin(serverName: "s", redirectUri: "http://127.0.0.1:1/callback") }"#;
const FINISH: &str = "mutation($to: String!) { finishLogin(redirect: $to) { toolCount error } }";

/// The issuer's own protected server as `s`, with `more` in its table.
fn home_with(issuer: &Issuer, more: &str) -> Home {
    Home::new().config(format!("{RULES}[servers.s]\nurl = '{}/mcp'\n{more}\n", issuer.url))
}

/// Opens the issuer's page as `user`, and returns where it sends the browser.
#[track_caller]
fn authorize(url: &str, user: &str) -> String {
    let response = http::request("GET", &format!("{url}&user={user}"), &[], "").unwrap();
    response.header("location").unwrap_or_else(|| panic!("{response:?}")).to_owned()
}

#[track_caller]
fn log_in(sentinel: &Sentinel, key: &str, user: &str) {
    let url = data(sentinel.with_key(key, START, json!({})));
    let finished = data(sentinel.with_key(key, FINISH, json!({"to": authorize(url.as_str().unwrap(), user)})));
    assert_eq!(finished["error"], Value::Null);
}

#[track_caller]
fn call(sentinel: &Sentinel, key: &str, tool: &str, args: Value) -> Value {
    let propose = "mutation($tool: String!, $args: JSON!) { \
                   proposeToolCall(tool: $tool, args: $args) { toolCallId finalStatus reason result } }";
    data(sentinel.with_key(key, propose, json!({"tool": tool, "args": args})))
}

/// Whom the server takes the holder of this key for.
#[track_caller]
fn whoami(sentinel: &Sentinel, key: &str) -> Value {
    let decision = call(sentinel, key, "s.whoami", json!({}));
    assert_eq!(decision["finalStatus"], "EXECUTED", "{decision}");
    decision["result"].clone()
}
