//! What `/metrics` reports. No label can grow without bound.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::decision::Decision;
use crate::lock::Lock;

const MOST_TOOL_SERIES: usize = 1_000;
/// The label of tools that no server lists, and of those past the bound.
const OTHER: &str = "other";

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    decisions: Family<Labels<2>, Counter>,
    series: Lock<HashMap<(Arc<str>, Decision), Counter>>,
    decision_latency: Histogram,
    pub live_polls: Gauge,
    pub live_runs: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let decisions = Family::default();
        let decision_latency = Histogram::new(exponential_buckets(0.01, 4.0, 10));
        let mut registry = Registry::default();
        // Senteniel's dashboards know these two by its spelling.
        registry.register("senteniel_tool_calls", "Calls by tool and policy decision", decisions.clone());
        registry.register("senteniel_decision_latency_ms", "Time taken to decide a call", decision_latency.clone());
        let live_polls = Gauge::default();
        registry.register("sentinel_polls_live", "Poll tasks that this node is running", live_polls.clone());
        let live_runs = Gauge::default();
        registry.register("sentinel_runs_live", "Agent runs that this node is running", live_runs.clone());
        Self { live_polls, live_runs, registry, decisions, series: Lock::default(), decision_latency }
    }

    pub fn decided(&self, listed_tool: Option<&Arc<str>>, decision: Decision, took: Duration) {
        self.decision_latency.observe(took.as_secs_f64() * 1000.0);
        let counter = |tool: &str| {
            self.decisions.get_or_create_owned(&[("tool", escape(tool)), ("decision", decision.to_string())])
        };
        let mut series = self.series.lock();
        match listed_tool.map(|tool| (tool.clone(), decision)) {
            Some(key) if series.len() < MOST_TOOL_SERIES || series.contains_key(&key) => {
                series.entry(key).or_insert_with_key(|(tool, _)| counter(tool)).inc()
            }
            _ => counter(OTHER).inc(),
        };
    }

    pub fn render(&self) -> String {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("writing to a String cannot fail");
        page
    }
}

/// Tool names come from servers, and the encoder writes label values as they are.
fn escape(label: &str) -> String {
    label.replace(|letter: char| letter == '"' || letter == '\\' || letter.is_control(), "_")
}
