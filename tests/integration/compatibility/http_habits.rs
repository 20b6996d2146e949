//! Servers behind frameworks, firewalls, CDNs and balancers.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use super::*;

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
}

#[test]
fn a_redirect_is_followed_only_within_the_origin_and_only_if_it_keeps_the_request() {
    let (home, elsewhere) = (Home::new(), Fixture::new().serve_http());
    let redirecting = |status, to: &str| {
        let location = format!("location: {to}\r\n");
        let fixture = Fixture::new().log_to(home.path().join("calls")).serve_http();
        fixture.intercept(move |request| response(status, &location, "").filter(|_| request.target == "/mcp"))
    };
    let servers = [(307, "/mcp/"), (308, "mcp/"), (307, &elsewhere.url), (307, "/mcp"), (302, "/mcp/")];
    let servers = servers.map(|(status, to)| redirecting(status, to));
    let sentinel =
        home.serve_allowing((0..).zip(&servers).map(|(n, server)| server.toml(&format!("s{n}"))).collect::<String>());
    let statuses = [0, 1, 2, 3, 4].map(|n| sentinel.propose(&format!("s{n}.echo"), json!({}))["finalStatus"].clone());
    assert_eq!(statuses, ["EXECUTED", "EXECUTED", "FAILED", "FAILED", "FAILED"]);
    assert_eq!((entries(home.path().join("calls")).len(), elsewhere.requests().len()), (2, 0));
    assert_mentions(&sentinel.server("s2")["error"], &["307", "configure the URL"]);
}

#[test]
fn the_proxy_of_the_environment_is_used_but_not_for_this_machine() {
    let (proxy, local) = (Fixture::new().serve_http(), Fixture::new().serve_http());
    let address = proxy.url.replace("://", "://me:secret@").replace("/mcp", "");
    let servers = format!("[servers.far]\nurl = 'http://far.invalid/mcp'\n{}", local.toml("near"));
    let sentinel = Home::new().env("HTTP_PROXY", address).serve_allowing(servers);
    assert_eq!(["far.echo", "near.echo"].map(|tool| sentinel.execute(tool, json!({}))), ["{}", "{}"]);
    for request in proxy.requests() {
        assert_eq!(
            [&*request.target, &request.headers["proxy-authorization"]],
            ["http://far.invalid/mcp", "Basic bWU6c2VjcmV0"]
        );
    }
}

#[test]
fn a_compressed_reply_is_decoded_and_its_decoded_size_is_limited() {
    let upstream = Fixture::new().serve_http().intercept(|request| {
        let reply = |text: &str| answer(request, says(text));
        let json = |encoding: &str, body| response(200, &format!("content-type: application/json\r\n{encoding}"), body);
        match request.message()["params"]["arguments"]["as"].as_str()? {
            "gzip" => json("content-encoding: gzip\r\n", gzip(&reply("gzip"))),
            "bom" => json("", format!("\u{feff}{}", reply("bom")).into()),
            "deflate" => {
                let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(reply("deflate").as_bytes()).unwrap();
                json("content-encoding: deflate\r\n", encoder.finish().unwrap())
            }
            "events" => {
                let headers = "content-type: text/event-stream\r\ncontent-encoding: gzip\r\n";
                response(200, headers, gzip(&format!("\u{feff}data: {}\r\r", reply("events"))))
            }
            _ => json("content-encoding: gzip\r\n", gzip(&reply(&"a".repeat(200_000)))),
        }
    });
    let sentinel = Home::new().serve_allowing(upstream.toml("s") + "[mcp]\nmax_message_size = '64KiB'");
    for form in ["gzip", "bom", "deflate", "events"] {
        assert_eq!(sentinel.execute("s.echo", json!({"as": form})), form);
    }
    let large = sentinel.propose("s.echo", json!({"as": "large"}));
    assert_mentions(large, &["UNKNOWN", "65536"]);
}

#[test]
fn requests_name_their_sender_unless_the_config_does() {
    let (plain, named) = (Fixture::new().serve_http(), Fixture::new().serve_http());
    let sentinel = Home::new().serve_allowing(plain.toml("a") + &named.toml("b") + "headers = { User-Agent = 'mine' }");
    ["a.echo", "b.echo"].iter().for_each(|tool| drop(sentinel.execute(tool, json!({}))));
    assert!(plain.requests().iter().all(|request| request.headers["user-agent"].starts_with("sentinel/")));
    assert!(named.requests().iter().all(|request| request.headers["user-agent"] == "mine"));
}

#[test]
fn a_balancer_s_cookie_comes_back_within_its_session_alone() {
    let sessions = Counter::default();
    let upstream = Fixture::new().serve_http().intercept(move |request| {
        let cookie = request.headers.get("cookie");
        match () {
            () if is(request, "initialize") && cookie.is_none() => {
                response(307, &format!("location: /mcp\r\nset-cookie: backend={}; Path=/\r\n", sessions.next()), "")
            }
            () if is(request, "tools/call") => response(200, "", answer(request, says(cookie?))),
            () => None,
        }
    });
    let sentinel = Home::new().serve_allowing(upstream.toml("s"));
    let admin = Client::new(&sentinel, NEWEST_LEGACY).with_key(&sentinel.admin_key).greet();
    assert_eq!(sentinel.execute("s.echo", json!({})), "backend=1");
    assert_eq!(text(&admin.call("s__echo", json!({}))), "backend=2");
}

#[test]
fn a_plain_refusal_of_the_probe_means_an_older_server() {
    for (status, outcome) in [(422, "EXECUTED"), (406, "EXECUTED"), (415, "EXECUTED"), (403, "FAILED")] {
        let upstream = Fixture::new().serve_http();
        let upstream =
            upstream.intercept(move |request| response(status, "", "No").filter(|_| is(request, "server/discover")));
        let sentinel = Home::new().serve_allowing(upstream.toml("s"));
        assert_eq!(sentinel.propose("s.echo", json!({}))["finalStatus"], outcome, "{status}");
    }
}

#[test]
fn a_slow_server_that_is_configured_as_modern_is_not_taken_for_an_older_one() {
    let upstream = Fixture::new().revisions(&[MODERN]).serve_http().intercept(|request| {
        if request.message()["method"] == "server/discover" {
            std::thread::sleep(std::time::Duration::from_secs(6));
        }
        None
    });
    let sentinel = Home::new().serve_allowing(upstream.toml("s") + "protocol = '2026-07-28'\n");
    assert_eq!(sentinel.execute("s.echo", json!({})), "{}");
    assert!(upstream.requests().iter().all(|request| request.message()["method"] != "initialize"));
}

#[test]
fn a_session_that_is_refused_with_401_is_renewed() {
    let (home, calls, forgotten) = (Home::new(), Counter::default(), std::sync::OnceLock::new());
    let upstream = Fixture::new().log_to(home.path().join("calls")).serve_http().intercept(move |request| {
        let session = request.headers.get("mcp-session-id")?;
        if is(request, "tools/call") && calls.next() == 1 {
            forgotten.get_or_init(|| session.clone());
        }
        response(401, "", "Session not found").filter(|_| forgotten.get() == Some(session))
    });
    let sentinel = home.serve_allowing(upstream.toml("s"));
    sentinel.execute("s.echo", json!({}));
    let before = upstream.sessions_opened();
    sentinel.execute("s.echo", json!({}));
    assert_eq!((upstream.sessions_opened(), entries(home.path().join("calls")).len()), (before + 1, 2));
}

#[test]
fn a_call_that_is_answered_with_401_on_a_live_session_is_not_sent_again() {
    let upstream = Fixture::new().serve_http().intercept(|request| {
        let error =
            json!({"jsonrpc": "2.0", "id": request.message()["id"], "error": {"code": 1, "message": "Expired"}});
        let is_plain = request.message()["params"]["arguments"]["plain"].as_bool()?;
        response(401, "", if is_plain { "Expired".into() } else { error.to_string() })
    });
    let sentinel = Home::new().serve_allowing(upstream.toml("s"));
    [true, false]
        .iter()
        .for_each(|plain| assert_mentions(sentinel.propose("s.echo", json!({"plain": plain})), &["Expired"]));
    assert_eq!(upstream.requests().iter().filter(|request| is(request, "tools/call")).count(), 2);
}
