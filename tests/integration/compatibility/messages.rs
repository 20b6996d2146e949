//! Messages that are not quite JSON-RPC.

use super::*;
use crate::support::mcp::reply;
use crate::support::piped::Piped;
use crate::support::rig::Rig;

#[test]
fn a_flawed_reply_ends_its_call_at_once_and_the_next_call_works() {
    let sentinel = Home::new().serve_allowing(Fixture::new().extra_tools(&["print"]).toml("s"));
    let pid = sentinel.execute("s.pid", json!({}));
    for (line, status, part) in [
        (r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"ty"#, "UNKNOWN", "may have run"),
        (
            r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"café"}]}}"#,
            "EXECUTED",
            "caf\u{fffd}",
        ),
        (
            r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"a \ud83d"}]}}"#,
            "EXECUTED",
            "a \u{fffd}",
        ),
        (
            r#"{"jsonrpc":"2.0","id":"ID","error":null,"result":{"content":[{"type":"text","text":"both"}]}}"#,
            "EXECUTED",
            "both",
        ),
        (r#"{"jsonrpc":"2.0","id":ID,"error":"the disk is full"}"#, "FAILED", "the disk is full"),
        (r#"{"id":ID,"error":{"code":"ENOENT","message":"no such file"}}"#, "FAILED", "no such file"),
        (r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"cannot parse"}}"#, "UNKNOWN", "cannot parse"),
        (r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"db is down"}}"#, "UNKNOWN", "db is down"),
        (r#"{"jsonrpc":"2.0","id":ID,"method":"tools/call","error":"echoed"}"#, "FAILED", "echoed"),
        ("{\n  \"jsonrpc\": \"2.0\",\n  \"id\": ID,\n  \"error\": \"indented\"\n}", "FAILED", "indented"),
        (
            concat!(r#"sending {"jsonrpc":"2.0","id":ID,"err..."#, "\n", r#"{"jsonrpc":"2.0","id":ID,"error":"real"}"#),
            "FAILED",
            "real",
        ),
        (r#"{"jsonrpc":"2.0","id":ID}"#, "UNKNOWN", "not valid"),
    ] {
        let outcome = sentinel.propose("s.print", json!({"line": line}));
        assert_eq!(outcome["finalStatus"], status, "{line}: {outcome}");
        assert_mentions(format!("{} {}", outcome["result"], outcome["reason"]), &[part]);
        assert_eq!(sentinel.execute("s.pid", json!({})), pid);
    }
}

#[test]
fn output_may_start_with_a_byte_order_mark_and_ids_may_be_floats() {
    let home = Home::new();
    let files = home.listing("marked", &[tool("read")]);
    let args = json!(["-c", r#"printf '\357\273\277'; exec sh "$@""#, "sh", files[0], files[1]]);
    let marked = format!("[servers.marked]\ncommand = 'sh'\nargs = {args}\nprotocol = '2025-11-25'\n");
    let sentinel = home.serve_allowing(marked + &Fixture::new().quirk(Quirk::FloatIds).toml("float"));
    assert_eq!(["marked.read", "float.echo"].map(|tool| sentinel.execute(tool, json!({}))), ["done", "{}"]);
}

#[test]
fn half_a_surrogate_pair_is_replaced_before_the_call_is_judged() {
    let rules = "[[policy.rules]]\ntool = '*'\nwhen = \"args.text == 'cut \u{fffd}'\"\ndecision = 'ALLOW'";
    let (rig, arguments) = (Rig::new().configured(rules), r#"{"text":"cut \ud83d"}"#);
    let sentinel = rig.serve();
    reply(&Client::connect(&sentinel, NEWEST_LEGACY).call_raw("t__echo", arguments));
    let query = "mutation($args: JSON!) { proposeToolCall(tool: \"t.echo\", args: $args) { finalStatus } }";
    sentinel.post("/graphql", &[], &format!(r#"{{"query":{},"variables":{{"args":{arguments}}}}}"#, json!(query)));
    sentinel.graphql(query, json!({"args": arguments}));
    assert!(rig.home.run(&["run", &format!("t.echo {arguments}")]).status.success());
    let mut piped = Piped::connect(&rig.home, NEWEST_LEGACY, &[]);
    piped.write(&format!(
        r#"{{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{{"name":"t__echo","arguments":{arguments}}}}}"#
    ));
    piped.reply_to(9);
    let mended = json!({"text": "cut \u{fffd}"});
    assert_eq!(rig.received(), vec![mended.clone(); 5]);
    assert!(sentinel.records().iter().all(|record| record["argsRedacted"] == mended));
}

#[test]
fn what_an_http_server_says_in_place_of_an_answer_reaches_the_caller() {
    let upstream =
        Fixture::new().serve_http().intercept(|request| {
            match request.message()["params"]["arguments"]["as"].as_str()? {
                "json" => response(200, "content-type: application/json\r\n", r#"{"error": "quota exceeded"}"#),
                "event" => {
                    response(200, "content-type: text/event-stream\r\n", "event: error\ndata: quota exceeded\n\n")
                }
                "page" => response(200, "content-type: text/html\r\n", "<p>\nquota exceeded\n</p>"),
                _ => response(202, "content-type: application/json\r\n", answer(request, says("quota exceeded"))),
            }
        });
    let sentinel = Home::new().serve_allowing(upstream.toml("s"));
    for form in ["json", "event", "page", "accepted"] {
        assert_mentions(sentinel.propose("s.echo", json!({"as": form})), &["quota exceeded"]);
    }
}
