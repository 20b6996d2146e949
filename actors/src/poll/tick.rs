//! Applies one call's outcome to a poll task, and schedules the next call.

use std::time::Duration;

use serde_json::Value;

use super::condition::{Condition, Evaluation};
use super::record::{Plan, PollEntry, PollStatus, State};
use crate::call::Outcome;
use crate::protocol::json::{self, Object, Raw, RawValue};
use crate::protocol::mcp::content::ResultView;
use crate::redact::TRUNCATION_MARKER;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::Reply;

const MAX_FAILURES: u32 = 5;
const MIN_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(300);
const MAX_ENTRY_BYTES: usize = 256 * 1024;
const MAX_VALUES: usize = 250_000;

/// A parsed value takes up to a hundred times the memory of its text, so the values are counted first.
fn is_too_complex(json: &RawValue) -> bool {
    let (mut in_string, mut is_escaped) = (false, false);
    let starts_value = |byte: &u8| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        !in_string && matches!(byte, b',' | b'[' | b'{')
    };
    json.get().len() > MAX_VALUES && json.get().bytes().filter(starts_value).count() > MAX_VALUES
}

pub(super) enum Tick {
    /// The call was throttled or could not be recorded. It counts as neither a result nor a failure.
    Skipped,
    Failed(String),
    Refused(String),
    Answered(Raw, Evaluation),
}

impl Tick {
    pub fn of(outcome: &Outcome, condition: &Condition) -> Self {
        match (outcome.status(), &outcome.reply) {
            (CallStatus::Executed, Some(Reply::Result(result))) => {
                let (value, structure) = normalize(result);
                if [Some(&*value), structure].into_iter().flatten().any(is_too_complex) {
                    return Self::Failed(format!(
                        "The result has more than {MAX_VALUES} values, too many for a condition"
                    ));
                }
                let read = |raw: &RawValue| json::read::<Value>(raw).unwrap_or_default();
                let evaluation = condition.evaluate(&read(&value), structure.map(read).as_ref());
                Self::Answered(value, evaluation)
            }
            (CallStatus::Throttled, _) => Self::Skipped,
            (CallStatus::Blocked, _) => Self::Refused(format!("Blocked by policy: {}", outcome.reason())),
            _ => Self::Failed(outcome.reason()),
        }
    }

    /// Updates the task's state, and returns the entry to log, if any.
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
            Self::Answered(value, evaluation) => {
                let logged = match value.get().len() {
                    ..=MAX_ENTRY_BYTES => value.clone(),
                    size => json::raw(&format!(
                        "{}{TRUNCATION_MARKER}{size} bytes in all]",
                        &value.get()[..value.get().floor_char_boundary(MAX_ENTRY_BYTES)]
                    )),
                };
                *state = State { count: state.count + 1, ..State::default() };
                match evaluation {
                    Evaluation::Met => (state.status, state.result) = (PollStatus::Completed, Some(value)),
                    Evaluation::Unmet(why) | Evaluation::Undecided(why) => state.unmet = Some(why),
                }
                Some(PollEntry { number: state.count, at: Timestamp::now(), value: logged })
            }
        }
    }
}

/// Returns the value to test: the concatenated text blocks, parsed as JSON if possible, or the content itself if there
/// is no text. Also returns the structured content, unless the text is JSON.
fn normalize(result: &RawValue) -> (Raw, Option<&RawValue>) {
    let view = ResultView::of(result);
    match view.texts().reduce(|all, next| all + next) {
        Some(text) => serde_json::from_str(&text)
            .map_or_else(|_| (json::raw(&text), view.structured_content), |value| (value, None)),
        None => {
            let content = Object::open(result).and_then(|result| result.get("content").map(RawValue::to_owned));
            let content = content.filter(|content| content.get() != "[]" || view.structured_content.is_none());
            (
                content.unwrap_or_else(|| view.structured_content.unwrap_or(RawValue::NULL).to_owned()),
                view.structured_content,
            )
        }
    }
}

pub(super) fn deadline(plan: &Plan, created_at: Timestamp) -> Option<Timestamp> {
    plan.timeout_ms.map(|millis| created_at + Duration::from_millis(millis).max(MIN_TIMEOUT))
}

/// Returns the first time after `now` that is a whole number of intervals from `created_at`. Ticks missed during a slow
/// call are skipped. Repeated failures skip exponentially more ticks.
pub(super) fn next_tick_at(plan: &Plan, created_at: Timestamp, failures: u32, now: Timestamp) -> Timestamp {
    let interval = plan.interval_ms.max(1);
    let backoff =
        Duration::from_millis(interval.saturating_mul((1 << failures.saturating_sub(1)) - 1)).min(MAX_BACKOFF);
    let ticks = (now + backoff).since(created_at).as_millis() as u64 / interval + 1;
    created_at + Duration::from_millis(interval.saturating_mul(ticks))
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
        let next = |failures, now| next_tick_at(&plan(1000), Timestamp(500), failures, Timestamp(now)).0;
        assert_eq!([next(0, 500), next(0, 1499), next(0, 3700)], [1500, 1500, 4500]);
        assert_eq!([1, 2, 3, 4].map(|failures| next(failures, 510)), [1500, 2500, 4500, 8500]);
        assert!(next_tick_at(&plan(u64::MAX), Timestamp(500), 0, Timestamp(510)).0 > 1 << 47);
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
