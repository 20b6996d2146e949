//! Faults that pass are waited out, and the call is still sent only once.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::*;

#[test]
fn a_task_outlasts_failed_polls() {
    for (revision, poll) in [(MODERN, "tasks/get"), (NEWEST_LEGACY, "tasks/result")] {
        let (home, polls) = (Home::new(), Counter::default());
        let upstream = Fixture::new().revisions(&[revision]).featured("s").serve_http();
        let upstream = upstream.intercept(move |request| match is(request, poll).then(|| polls.next())? {
            0 => response(503, "", ""),
            1 => Some(Vec::new()),
            2 => response(429, "retry-after: 0\r\n", ""),
            _ => None,
        });
        let sentinel = home.serve_allowing(upstream.toml("s"));
        assert_mentions(sentinel.execute("s.job", json!({"path": home.path()})), &["done"]);
        let count = |method| upstream.requests().iter().filter(|request| is(request, method)).count();
        assert_eq!(["tools/call", "tasks/cancel", poll].map(count), [1, 0, 4], "{revision}");
    }
}

#[test]
fn a_task_is_polled_no_sooner_than_its_server_asks() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    let upstream = Fixture::new().revisions(&[MODERN]).featured("s").serve_http().intercept(move |request| {
        let mut times = noted.lock().unwrap();
        times.extend(is(request, "tasks/get").then(Instant::now));
        let working = json!({"taskId": "0", "status": "working", "pollIntervalMs": 5500});
        response(200, "", answer(request, working)).filter(|_| is(request, "tasks/get") && times.len() == 1)
    });
    let home = Home::new();
    home.serve_allowing(upstream.toml("s")).execute("s.job", json!({"path": home.path()}));
    let times = times.lock().unwrap();
    assert!(times[1] - times[0] >= Duration::from_millis(5500));
}

#[test]
fn a_reply_is_resumed_as_often_as_its_server_closes_it() {
    let (resumptions, reply) = (Counter::default(), Mutex::new(String::new()));
    let upstream = Fixture::new().serve_http().intercept(move |request| {
        let events = |body: &str| response(200, "content-type: text/event-stream\r\n", body);
        if is(request, "tools/call") {
            *reply.lock().unwrap() = answer(request, says("at last"));
            return events("id: 1\nretry: 5\ndata:\n\n");
        }
        match request.headers.get("last-event-id").map(|_| resumptions.next())? {
            3 => response(502, "", ""),
            4 => Some(Vec::new()),
            0..12 => events(""),
            _ => events(&format!("id: 2\ndata: {}\n\n", reply.lock().unwrap())),
        }
    });
    assert_eq!(Home::new().serve_allowing(upstream.toml("s")).execute("s.echo", json!({})), "at last");
    assert_eq!(upstream.requests().iter().filter(|request| is(request, "tools/call")).count(), 1);
}

#[test]
fn a_session_s_own_stream_is_reopened_no_sooner_than_its_server_asks() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    let upstream = Fixture::new().featured("s").serve_http().intercept(move |request| {
        (request.method == "GET").then(|| noted.lock().unwrap().push(Instant::now()))?;
        response(200, "content-type: text/event-stream\r\n", "retry: 2000\n\n")
    });
    let _sentinel = Home::new().serve_allowing(upstream.toml("s"));
    let gap =
        wait_for("a second stream", || times.lock().unwrap().first_chunk().map(|[first, second]| *second - *first));
    assert!(gap >= Duration::from_secs(2), "{gap:?}");
}

#[test]
fn a_call_waits_for_a_server_that_is_too_busy_for_a_handshake() {
    let handshakes = Counter::default();
    let upstream = Fixture::new().serve_http().intercept(move |request| {
        response(503, "", "").filter(|_| is(request, "initialize") && (1..=4).contains(&handshakes.next()))
    });
    assert_eq!(Home::new().serve_allowing(upstream.toml("s")).execute("s.echo", json!({})), "{}");
}
