//! The MCP front end over HTTP: sessions, ids, and its handling of bad and unusual JSON.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::fixture::{Fixture, LEGACY, MODERN, Replies, entries};
use crate::support::mcp::{Client, ERAS, NEWEST_LEGACY, reply, stopped_at, text};
use crate::support::{Home, Sentinel, wait_until};

const RULES: &str = r#"
[[policy.rules]]
tool = "s.forbidden"
decision = "BLOCK"
reason = "Not on this server"
"#;

struct Deployment {
    home: Home,
    sentinel: Sentinel,
    log: PathBuf,
}

impl Deployment {
    fn open(more_config: &str) -> Self {
        let home = Home::new();
        let log = home.path().join("calls");
        let server = Fixture::new().extra_tools(&["forbidden"]).log_to(&log).toml("s");
        let home = home.config(format!("{server}{more_config}\n[policy]\ndefault = \"ALLOW\"\n{RULES}"));
        let sentinel = home.serve();
        sentinel.ready("s");
        Self { home, sentinel, log }
    }

    fn client(&self, revision: &'static str) -> Client {
        Client::connect(&self.sentinel, revision)
    }
}

#[test]
fn a_client_of_any_revision_lists_and_calls() {
    let deployment = Deployment::open("");
    for revision in LEGACY.into_iter().chain([MODERN]) {
        let client = deployment.client(revision);
        if revision == MODERN {
            assert!(client.greeting["supportedVersions"].as_array().unwrap().contains(&json!(MODERN)));
        } else {
            assert_eq!(client.greeting["protocolVersion"], revision);
        }
        let names = client.tool_names();
        assert!(names.contains(&"s__echo".into()) && !names.contains(&"s__forbidden".into()), "{names:?}");
        let result = client.call("s__echo", json!({"a": 1}));
        assert_eq!(text(&result), r#"{"a":1}"#);
        assert_eq!(result["resultType"] == "complete", revision == MODERN, "{result}");
    }
    let records = deployment.sentinel.records();
    assert_eq!(records.len(), 5);
    assert!(records.iter().all(|call| call["door"] == "mcp" && call["toolName"] == "s.echo"), "{records:?}");
}

#[test]
fn refusals_and_failures_are_told_apart() {
    let deployment = Deployment::open("");
    for revision in ERAS {
        let client = deployment.client(revision);
        let blocked = client.call("s__forbidden", json!({}));
        assert_eq!(deployment.sentinel.record(&stopped_at(&blocked, "BLOCKED"))["status"], "BLOCKED");
        assert!(text(&blocked).contains("Not on this server"), "{blocked}");

        let failed = client.call("s__fail", json!({}));
        assert_eq!((text(&failed), &failed["isError"]), ("it failed", &json!(true)));
        assert_eq!(reply(&client.call_raw("s__nothing", "{}"))["error"]["code"], -32602);
        assert_eq!(reply(&client.send(&client.message("no/such", json!({}))))["error"]["code"], -32601);
    }
    assert!(entries(&deployment.log).iter().all(|call| call["name"] == "fail"));
}

#[test]
fn a_legacy_request_needs_a_live_session() {
    let deployment = Deployment::open("");
    let mut client = deployment.client(NEWEST_LEGACY);
    let session = client.session.take();
    assert_eq!(client.call_raw("s__echo", "{}").status, 400);
    client.session = Some("made-up".into());
    assert_eq!(client.call_raw("s__echo", "{}").status, 404);

    client.session = session;
    assert_eq!(client.result("ping", json!({})), json!({}));
    assert!(matches!(client.http("DELETE", &Value::Null, "").unwrap().status, 200 | 204));
    assert_eq!(client.call_raw("s__echo", "{}").status, 404);
    assert!(entries(&deployment.log).is_empty());
}

#[test]
fn a_session_serves_only_the_principal_that_opened_it() {
    let deployment = Deployment::open("");
    let admin = Client::new(&deployment.sentinel, NEWEST_LEGACY).with_key(&deployment.sentinel.admin_key).greet();
    let mut keyless = Client::new(&deployment.sentinel, NEWEST_LEGACY);
    keyless.session = admin.session.clone();
    assert_eq!(keyless.call_raw("s__echo", "{}").status, 404);
    keyless.http("DELETE", &Value::Null, "").unwrap();
    assert_eq!(text(&admin.call("s__echo", json!({}))), "{}");
}

#[test]
fn after_a_restart_an_old_session_still_works_and_can_initialize_again() {
    let deployment = Deployment::open("");
    let old_session = deployment.client(NEWEST_LEGACY).session;
    deployment.sentinel.terminate();
    let sentinel = deployment.home.serve();
    let mut client = Client::new(&sentinel, NEWEST_LEGACY);
    client.session = old_session.clone();
    sentinel.ready("s");
    assert_eq!(text(&client.call("s__echo", json!({}))), "{}");

    let client = client.greet();
    assert_ne!(client.session, old_session);
    assert_eq!(text(&client.call("s__echo", json!({}))), "{}");
}

#[test]
fn requests_with_the_same_id_each_get_their_own_reply() {
    let deployment = Deployment::open("");
    let (first, second, modern) =
        (deployment.client(NEWEST_LEGACY), deployment.client(NEWEST_LEGACY), deployment.client(MODERN));
    let cases = [(&first, &second, json!(1)), (&first, &first, json!(1)), (&modern, &modern, json!("1"))];
    for (round, (slow, fast, id)) in cases.into_iter().enumerate() {
        let call = |client: &Client, tool, arguments: Value| {
            let mut message = client.call_message(tool, arguments.clone());
            message["id"] = id.clone();
            let reply = reply(&client.send(&message));
            assert_eq!((&reply["id"], text(&reply["result"])), (&id, &*arguments.to_string()));
        };
        let gate = deployment.home.path().join(format!("gate-{round}"));
        std::thread::scope(|scope| {
            scope.spawn(|| call(slow, "s__wait_for", json!({"path": gate})));
            wait_until("the slow call to arrive", || entries(&deployment.log).len() == 2 * round + 1);
            call(fast, "s__echo", json!({"fast": round}));
            fs::write(&gate, "").unwrap();
        });
    }
}

#[test]
fn a_tool_s_progress_reaches_its_caller_under_the_caller_s_token() {
    let deployment = Deployment::open("");
    for revision in ERAS {
        let (client, gate) = (deployment.client(revision), deployment.home.path().join(revision));
        let mut message = client.call_message("s__wait_for", json!({"path": gate}));
        message["params"]["_meta"]["progressToken"] = json!("mine");
        let mut call = client.begin(&message);
        let progress = call.next_event()["params"].take();
        assert_eq!((&progress["progressToken"], &progress["message"]), (&json!("mine"), &json!("waiting")));
        fs::write(&gate, "").unwrap();
        assert_eq!(text(&call.result()), json!({"path": gate}).to_string());
    }
}

#[test]
fn a_progress_token_past_the_limit_is_refused() {
    let deployment = Deployment::open("");
    for revision in ERAS {
        let client = deployment.client(revision);
        let mut message = client.call_message("s__echo", json!({}));
        message["params"]["_meta"]["progressToken"] = json!("t".repeat(1024));
        let error = reply(&client.send_as(&message, &message.to_string()))["error"].take();
        assert_eq!(error["code"], -32602);
        assert!(error["message"].as_str().unwrap().contains("limit of 1024 bytes"), "{error}");
    }
}

#[test]
fn malformed_messages_get_a_specific_error_and_run_nothing() {
    let deployment = Deployment::open("");
    let cases = [
        ("", -32700),
        (r#"{"jsonrpc":"2.0","id":1,"method":"#, -32700),
        (r#"{"jsonrpc":"2.0","id":1,"method":"ping"} trailing"#, -32700),
        ("42", -32600),
        ("[]", -32600),
        ("{}", -32600),
        (r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":1,"method":7}"#, -32600),
    ];
    for revision in ERAS {
        let client = deployment.client(revision);
        for (body, code) in cases {
            let response = client.send_as(&client.call_message("s__echo", json!({})), body);
            assert_eq!(
                (response.status, &reply(&response)["error"]["code"]),
                (400, &json!(code)),
                "{body}: {response:?}"
            );
        }
        for arguments in ["[1]", "\"text\"", "7"] {
            assert_eq!(reply(&client.call_raw("s__echo", arguments))["error"]["code"], -32602, "{arguments}");
        }
    }
    assert!(entries(&deployment.log).is_empty());
}

#[test]
fn an_oversized_message_is_refused_by_naming_the_limit() {
    let deployment = Deployment::open("[mcp]\nmax_message_size = 16384\n");
    let client = deployment.client(NEWEST_LEGACY);
    let refused = client.call_raw("s__echo", &json!({"text": "a".repeat(17_000)}).to_string());
    assert_eq!(refused.status, 413);
    assert!(refused.body.contains("max_message_size"), "{refused:?}");
    assert!(entries(&deployment.log).is_empty());

    let fits = json!({"text": "a".repeat(15_000)});
    assert_eq!(text(&client.call("s__echo", fits.clone())), fits.to_string());
}

#[test]
fn over_nested_json_is_refused_and_the_frontend_stays_open() {
    let deployment = Deployment::open("");
    let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    for revision in ERAS {
        let client = deployment.client(revision);
        for depth in [129, 200_000] {
            let refused = client.call_raw("s__echo", &nested(depth));
            assert!(reply(&refused)["error"]["message"].as_str().unwrap().contains("128"), "{refused:?}");
        }
        assert_eq!(text(&reply(&client.call_raw("s__echo", &nested(100)))["result"]), nested(100));
    }
    assert_eq!(entries(&deployment.log).len(), ERAS.len());
}

#[test]
fn duplicate_keys_are_refused_wherever_they_are() {
    let deployment = Deployment::open("");
    for revision in ERAS {
        let client = deployment.client(revision);
        let message = client.call_message("s__echo", json!({}));
        let with = |from, to| client.send_as(&message, &message.to_string().replace(from, to));
        let responses = [
            client.call_raw("s__echo", r#"{"path":"a","path":"b"}"#),
            client.call_raw("s__echo", r#"{"deep":[{"path":"a","p\u0061th":"b"}]}"#),
            with(r#""name":"s__echo""#, r#""name":"s__echo","name":"s__forbidden""#),
            with(r#""arguments":{}"#, r#""arguments":{},"arguments":{"a":1}"#),
            with(r#""method":"tools/call""#, r#""method":"ping","method":"tools/call""#),
        ];
        for response in responses {
            assert!(reply(&response)["error"].is_object(), "{response:?}");
        }
    }
    assert!(entries(&deployment.log).is_empty());
}

#[test]
fn unknown_fields_and_big_numbers_survive_both_ways() {
    let deployment = Deployment::open("");
    let members = [
        r#""content":[{"type":"text","text":"é\ud83d\ude00","x-new":1.10}]"#,
        r#""structuredContent":{"z":123456789012345678901234567890,"a":-0.0}"#,
        r#""futureField":{"n":18446744073709551617}"#,
        r#""_meta":{"example.com/trace":9007199254740993"#,
    ];
    let whole = format!("{{{}}}}}", members.join(","));
    for revision in ERAS {
        let client = deployment.client(revision);
        assert_eq!(text(&reply(&client.call_raw("s__echo", &whole))["result"]), whole);
        let mirrored = client.call_raw("s__mirror", &whole).body;
        for member in members {
            assert!(mirrored.contains(member.trim_start_matches(r#""_meta":{"#)), "{member} is not in {mirrored}");
        }
    }
}

#[test]
fn arguments_that_span_lines_reach_a_stdio_child_as_one_message() {
    let deployment = Deployment::open("");
    let echoed = reply(&deployment.client(NEWEST_LEGACY).call_raw("s__echo", "{\r\n  \"a\": \"x\\ny\"\n}"));
    assert_eq!(serde_json::from_str::<Value>(text(&echoed["result"])).unwrap(), json!({"a": "x\ny"}));
}

#[test]
fn modern_headers_must_agree_with_the_body() {
    let deployment = Deployment::open("");
    let client = deployment.client(MODERN);
    let body = client.call_message("s__echo", json!({})).to_string();
    for claimed in [client.call_message("s__pid", json!({})), client.message("tools/list", json!({})), Value::Null] {
        let response = client.send_as(&claimed, &body);
        assert_eq!((response.status, &reply(&response)["error"]["code"]), (400, &json!(-32020)), "{claimed}");
    }
    assert!(entries(&deployment.log).is_empty());
}

#[test]
fn large_replies_arrive_whole_and_oversized_ones_fail_only_their_call() {
    let upstreams = [Replies::Json, Replies::Sse].map(|replies| Fixture::new().replies(replies).serve_http());
    let tables = upstreams[0].toml("json") + &upstreams[1].toml("sse");
    let deployment = Deployment::open(&format!("{tables}[mcp]\nmax_message_size = 500000\n"));
    let client = deployment.client(NEWEST_LEGACY);
    for server in ["s", "json", "sse"] {
        deployment.sentinel.ready(server);
        let repeat = |times| client.call(&format!("{server}__repeat"), json!({"text": "€", "times": times}));
        let oversized = repeat(200_000);
        stopped_at(&oversized, "UNKNOWN");
        assert!(text(&oversized).contains("max_message_size"), "{server}: {oversized}");
        assert!(text(&repeat(150_000)) == "€".repeat(150_000), "{server}");
    }
    assert_eq!(deployment.sentinel.server("s")["restarts"], 0);
}
