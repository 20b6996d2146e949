//! What one call's outcome means for a task, and when the next is due.

use std::time::Duration;

use serde_json::Value;

use super::condition::{Condition, Finding};
use super::record::{Plan, PollEntry, PollStatus, State};
use crate::call::Outcome;
use crate::protocol::json::{self, Object, Raw, RawValue};
use crate::protocol::mcp::content::ResultView;
use crate::redact::CUT;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::Reply;

const MAX_FAILURES: u32 = 5;
const MIN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
const MAX_ENTRY: usize = 256 * 1024;

pub(super) enum Tick {
    /// It was throttled, or could not be recorded, and does not count.
    Skipped,
    Failed(String),
    Refused(String),
    Answered(Raw, Finding),
}

impl Tick {
    pub fn of(outcome: &Outcome, condition: &Condition) -> Self {
        match (outcome.status(), &outcome.reply) {
            (CallStatus::Executed, Some(Reply::Result(result))) => {
                let (value, structure) = normalize(result);
                let read = |raw: &RawValue| json::read::<Value>(raw).unwrap_or_default();
                let finding = condition.judge(&read(&value), structure.map(read).as_ref());
                Self::Answered(value, finding)
            }
            (CallStatus::Throttled, _) => Self::Skipped,
            (CallStatus::Blocked, _) => Self::Refused(format!("Blocked by policy: {}", outcome.reason())),
            _ => Self::Failed(outcome.reason()),
        }
    }

    /// Moves the task on, and gives what is to be logged.
    pub fn apply(self, state: &mut State) -> Option<PollEntry> {
        match self {
            Self::Skipped => None,
            Self::Refused(why) => {
                (state.status, state.error) = (PollStatus::Error, Some(why));
                None
            }
            Self::Failed(why) => {
                (state.failures, state.error) = (state.failures + 1, Some(why));
                if state.failures >= MAX_FAILURES {
                    state.status = PollStatus::Error;
                }
                None
            }
            Self::Answered(value, finding) => {
                let logged = match value.get().len() {
                    ..=MAX_ENTRY => value.clone(),
                    size => json::raw(&format!(
                        "{}{CUT}{size} bytes in all]",
                        &value.get()[..value.get().floor_char_boundary(MAX_ENTRY)]
                    )),
                };
                *state = State { count: state.count + 1, ..State::default() };
                match finding {
                    Finding::Met => (state.status, state.result) = (PollStatus::Completed, Some(value)),
                    Finding::Unmet(why) | Finding::Undecided(why) => state.unmet = Some(why),
                }
                Some(PollEntry { number: state.count, at: Timestamp::now(), value: logged })
            }
        }
    }
}

/// The text blocks run together, as JSON if they are JSON; with no text, the content itself. Beside it, where
/// the text is not JSON, the structured content.
fn normalize(result: &RawValue) -> (Raw, Option<&RawValue>) {
    let reading = ResultView::of(result);
    match reading.texts().reduce(|all, next| all + next) {
        Some(text) => serde_json::from_str(&text)
            .map_or_else(|_| (json::raw(&text), reading.structured_content), |value| (value, None)),
        None => {
            let content = Object::open(result).and_then(|result| result.get("content").map(RawValue::to_owned));
            let content = content.filter(|content| content.get() != "[]" || reading.structured_content.is_none());
            (
                content.unwrap_or_else(|| reading.structured_content.unwrap_or(RawValue::NULL).to_owned()),
                reading.structured_content,
            )
        }
    }
}

pub(super) fn deadline(plan: &Plan, created_at: Timestamp) -> Option<Timestamp> {
    plan.timeout_ms.map(|millis| created_at + Duration::from_millis(millis).max(MIN_TIMEOUT))
}

/// The first of the task's own beats that comes after `now`. Beats that a slow call has missed are not made up
/// for, and after failures more and more are left out.
pub(super) fn next_beat(plan: &Plan, created_at: Timestamp, failures: u32, now: Timestamp) -> Timestamp {
    let interval = plan.interval_ms.max(1);
    let backoff =
        Duration::from_millis(interval.saturating_mul((1 << failures.saturating_sub(1)) - 1)).min(MAX_BACKOFF);
    let beats = (now + backoff).since(created_at).as_millis() as u64 / interval + 1;
    created_at + Duration::from_millis(interval.saturating_mul(beats))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::json::literal;

    #[test]
    fn beats_keep_to_their_grid_and_back_off_after_failures() {
        let plan = |interval_ms: u64| -> Plan {
            let stored = serde_json::json!({
                "principal": {"name": "a", "role": "agent"}, "server": "", "tool": "", "name": "", "arguments": {}, "until": {}, "interval_ms": interval_ms,
            });
            serde_json::from_str(&stored.to_string()).unwrap()
        };
        let next = |failures, now| next_beat(&plan(1000), Timestamp(500), failures, Timestamp(now)).0;
        assert_eq!([next(0, 500), next(0, 1499), next(0, 3700)], [1500, 1500, 4500]);
        assert_eq!([1, 2, 3, 4].map(|failures| next(failures, 510)), [1500, 2500, 4500, 8500]);
        assert!(next_beat(&plan(u64::MAX), Timestamp(500), 0, Timestamp(510)).0 > 1 << 47);
    }

    #[test]
    fn text_is_json_where_it_can_be() {
        let normalized = |result: &str| {
            let result = literal(result);
            let (value, structure) = normalize(&result);
            (value.get().to_owned(), structure.is_some())
        };
        assert_eq!(
            normalized(r#"{"content":[{"text":"{\"a\":"},{"text":"1}"}],"structuredContent":{}}"#),
            (r#"{"a":1}"#.into(), false)
        );
        assert_eq!(normalized(r#"{"content":[{"text":"warm"}],"structuredContent":{}}"#), (r#""warm""#.into(), true));
        assert_eq!(normalized(r#"{"content":[{"type":"image"}]}"#), (r#"[{"type":"image"}]"#.into(), false));
    }
}
