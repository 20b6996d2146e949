//! A host that supplies its own tool invoker, and its own notifier for ended tasks.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sentinel_actors::{
    Arguments, Decision, Error, Invoker, Policy, PollRecord, PollRequest, PollStatus, Principal, Rule, Runtime, Server,
    ToolError,
};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::support::TIMEOUT;

/// An invoker that echoes its request, with a counter that goes up on each call.
struct Counter(AtomicU64);

impl Invoker for Counter {
    async fn invoke(&self, tool: &str, arguments: Arguments) -> Result<Value, ToolError> {
        let count = self.0.fetch_add(1, Ordering::Relaxed) + 1;
        Ok(json!({"tool": tool, "arguments": arguments.parse::<Value>()?, "count": count}))
    }
}

async fn host(folder: &Path, count: u64) -> (Runtime, UnboundedReceiver<PollRecord>) {
    let (sender, endings) = unbounded_channel();
    let builder = Runtime::builder(folder)
        .server(Server::from_invoker("ci", Counter(count.into())))
        .policy(Policy::new(Decision::Block).with(Rule::new(Decision::Allow).tool("ci.get_*")).unwrap())
        .on_poll_end(move |poll| drop(sender.send(poll.clone())));
    (builder.start().await.unwrap(), endings)
}

fn agent() -> Principal {
    Principal::agent("builder")
}

fn until_count(tool: &str, count: u64) -> PollRequest {
    PollRequest::new(agent(), "ci", tool, &json!({"path": "count", "is": "gte", "value": count}))
        .interval(Duration::from_millis(1))
}

async fn next_ending(endings: &mut UnboundedReceiver<PollRecord>) -> PollRecord {
    tokio::time::timeout(TIMEOUT, endings.recv()).await.unwrap().unwrap()
}

#[tokio::test]
async fn the_hosts_invoker_is_polled_and_its_notifier_is_told_of_each_end_once() {
    let folder = tempfile::tempdir().unwrap();
    let (sentinel, mut endings) = host(folder.path(), 0).await;
    assert!(matches!(sentinel.start_poll(until_count("deploy", 1)).await, Err(Error::Forbidden(_))));

    let request = until_count("get_build", 2).arguments(r#"{"id": 7}"#.parse().unwrap());
    let started = sentinel.start_poll(request).await.unwrap();
    assert_eq!(started.interval(), Duration::from_secs(1));
    let ended = next_ending(&mut endings).await;
    assert_eq!((ended.id(), ended.status(), ended.count()), (started.id(), PollStatus::Completed, 2));
    let result: Value = serde_json::from_str(ended.result().unwrap()).unwrap();
    assert_eq!(result, json!({"tool": "get_build", "arguments": {"id": 7}, "count": 2}));
    assert_eq!(sentinel.poll_log(&ended, None, 10).await.unwrap().retained, 2);

    let second = sentinel.start_poll(until_count("get_build", 4)).await.unwrap();
    assert_eq!(sentinel.wait_for_poll(&agent(), second.id()).await.unwrap().status(), PollStatus::Completed);
    assert_eq!(next_ending(&mut endings).await.id(), second.id());
    sentinel.shutdown().await;
}

#[tokio::test]
async fn a_task_goes_on_in_the_hosts_next_run() {
    let folder = tempfile::tempdir().unwrap();
    let (first, _) = host(folder.path(), 0).await;
    let started = first.start_poll(until_count("get_build", 1000)).await.unwrap();
    first.shutdown().await;

    let (second, mut endings) = host(folder.path(), 1000).await;
    let ended = next_ending(&mut endings).await;
    assert_eq!((ended.id(), ended.status()), (started.id(), PollStatus::Completed));
    second.shutdown().await;
}
