//! The tools' replies, in Markdown with mcp-sentinel's labels.

use crate::poll::{PollLog, PollRecord, PollStatus};
use crate::protocol::json::{self, RawValue};

fn field(label: &str, value: impl std::fmt::Display) -> String {
    format!("**{label}:** {value}\n")
}

fn optional(label: &str, value: Option<impl std::fmt::Display>) -> String {
    value.map(|value| field(label, value)).unwrap_or_default()
}

fn fenced(value: &RawValue) -> String {
    format!("\n```json\n{}\n```", json::pretty(value))
}

fn id(label: &str, poll: &PollRecord) -> String {
    field(label, format_args!("`{}`", poll.id()))
}

fn target(poll: &PollRecord) -> String {
    field("Server", poll.server()) + &field("Tool", poll.tool())
}

fn timeout(poll: &PollRecord) -> String {
    field("Timeout", poll.timeout().map_or_else(|| "none".into(), |timeout| format!("{}ms", timeout.as_millis())))
}

pub(super) fn started(poll: &PollRecord) -> String {
    let interval = field("Interval", format_args!("{}ms", poll.interval().as_millis()));
    let next = "Wait for its end with `mcp_sentinel_attach`, or look at it with `mcp_sentinel_status`.";
    format!("Polling started.\n\n{}{}{interval}{}\n{next}", id("ID", poll), target(poll), timeout(poll))
}

pub(super) fn status(poll: &PollRecord) -> String {
    [
        id("ID", poll),
        field("Status", poll.status()),
        target(poll),
        field("Poll count", poll.count()),
        field("Created", poll.created_at()),
        poll.ended_at().map_or_else(|| "*Still running.*\n".into(), |ended| field("Resolved", ended)),
        optional("Not met", poll.unmet()),
        optional("Last result", poll.raw_result().map(fenced)),
        optional("Error", poll.error()),
    ]
    .concat()
}

pub(super) fn list(live: &[PollRecord], finished: &[PollRecord]) -> String {
    let line = |poll: &PollRecord| {
        format!(
            "- `{}` | {}/{} | count={} | {}",
            poll.id(),
            poll.server(),
            poll.tool(),
            poll.count(),
            poll.created_at()
        )
    };
    let mut text = if live.is_empty() {
        "No active poll tasks.".into()
    } else {
        live.iter().map(line).collect::<Vec<_>>().join("\n")
    };
    if !finished.is_empty() {
        text.push_str("\n\nFinished, newest first:");
        text.extend(finished.iter().map(|poll| format!("\n{} | {}", line(poll), poll.status())));
    }
    text
}

pub(super) fn still_polling(poll: &PollRecord, limit: Option<u64>) -> String {
    let cause =
        limit.map_or_else(|| "Sentinel is restarting".into(), |millis| format!("Stopped waiting after {millis}ms"));
    format!(
        "{cause}. The task `{}` is still polling, with {} polls so far; attach again to go on waiting.\n{}",
        poll.id(),
        poll.count(),
        optional("Not met", poll.unmet())
    )
}

pub(super) fn ended(poll: &PollRecord) -> String {
    let heading = match poll.status() {
        PollStatus::Completed => "## Polling completed".into(),
        other => format!("Polling ended: {other}."),
    };
    let duration = poll.ended_at().map(|ended| format!("{:.1}s", ended.since(poll.created_at()).as_secs_f64()));
    [
        heading + "\n\n",
        id("ID", poll),
        target(poll),
        field("Polls", poll.count()),
        optional("Duration", duration),
        optional("Not met", poll.unmet()),
        optional("Error", poll.error()),
        optional("Result", poll.raw_result().map(fenced)),
    ]
    .concat()
}

pub(super) fn log(
    poll: &PollRecord,
    PollLog { retained, entries }: &PollLog,
    offset: Option<u64>,
    limit: u64,
) -> String {
    if *retained == 0 {
        return format!(
            "No output yet from `{}` (status: {}).\n{}",
            poll.id(),
            poll.status(),
            optional("Error", poll.error())
        );
    }
    if entries.is_empty() {
        let offset = offset.map_or_else(|| "end".into(), |offset| offset.to_string());
        return format!("No entries in that range: {retained} retained, offset {offset}, limit {limit}.");
    }
    let heading = [
        id("Sentinel", poll),
        field("Status", poll.status()),
        field("Total polls", poll.count()),
        target(poll),
        timeout(poll),
        optional("Error", poll.error()),
    ];
    let mut text = format!("{}\nShowing {} of {retained} retained.\n", heading.concat(), entries.len());
    text.extend(
        entries
            .iter()
            .map(|entry| format!("\n--- Poll #{} ({}) ---{}\n", entry.number, entry.at, fenced(&entry.value))),
    );
    text
}
