//! The metrics that `/metrics` reports. Every label has a bounded number of values.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::ledger::{LedgerMetrics, seconds};
use crate::types::decision::Decision;
use crate::types::status::CallStatus;
use crate::util::FastMap;
use crate::util::lock::Lock;

const MAX_TOOL_SERIES: usize = 1_000;
/// The label for tools that no server lists, and for tools beyond [`MAX_TOOL_SERIES`].
const OTHER: &str = "other";

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    decisions: Family<Labels<2>, Counter>,
    series: Lock<FastMap<(Arc<str>, Decision), Counter>>,
    decision_latency: Histogram,
    outcomes: Family<[(&'static str, &'static str); 1], Counter>,
    durations: Histogram,
    servers_up: Family<Labels<1>, Gauge>,
    restarts: Family<Labels<1>, Counter>,
    sinks_behind: Family<Labels<1>, Gauge>,
    pub pending: Gauge,
    pub longest_wait: Gauge,
    pub withheld: Gauge,
    pub live_polls: Gauge,
    pub live_runs: Gauge,
    pub config_version: Gauge,
    pub config_stale: Gauge,
    pub unverified_approvals: Counter,
}

fn registered<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new(ledger: &LedgerMetrics) -> Self {
        let mut registry = Registry::default();
        let all = &mut registry;
        all.register("sentinel_ledger_commit_seconds", "Time taken by a group commit", ledger.commits.clone());
        all.register("sentinel_ledger_writes", "Writes that were committed", ledger.writes.clone());
        all.register("sentinel_ledger_failed_writes", "Writes whose commit failed", ledger.failed.clone());
        Self {
            // These two names keep the spelling that existing Senteniel dashboards query.
            decisions: registered(all, "senteniel_tool_calls", "Calls by tool and policy decision", Family::default()),
            decision_latency: registered(
                all,
                "senteniel_decision_latency_ms",
                "Time taken to decide a call",
                Histogram::new(exponential_buckets(0.01, 4.0, 10)),
            ),
            outcomes: registered(
                all,
                "sentinel_call_outcomes",
                "Calls that went to a tool, by how they came back",
                Family::default(),
            ),
            durations: registered(all, "sentinel_call_duration_seconds", "Time that a tool had a call", seconds()),
            servers_up: registered(
                all,
                "sentinel_server_up",
                "Whether a server is ready, or idle until its next use",
                Family::default(),
            ),
            restarts: registered(all, "sentinel_server_restarts", "Restarts of a stdio server", Family::default()),
            sinks_behind: registered(
                all,
                "sentinel_audit_sink_behind",
                "Records that a sink fed by this node has yet to get",
                Family::default(),
            ),
            pending: registered(
                all,
                "sentinel_approvals_pending",
                "Calls that wait for a person, on all nodes",
                Gauge::default(),
            ),
            longest_wait: registered(
                all,
                "sentinel_approvals_longest_wait_seconds",
                "How long the oldest held call has waited",
                Gauge::default(),
            ),
            withheld: registered(
                all,
                "sentinel_tools_withheld",
                "Tools whose changed definitions wait to be accepted",
                Gauge::default(),
            ),
            live_polls: registered(
                all,
                "sentinel_polls_live",
                "Poll tasks that this node is running",
                Gauge::default(),
            ),
            live_runs: registered(all, "sentinel_runs_live", "Agent runs that this node is running", Gauge::default()),
            config_version: registered(
                all,
                "sentinel_config_version",
                "Configs that this process has applied",
                Gauge::default(),
            ),
            config_stale: registered(
                all,
                "sentinel_config_stale",
                "Whether the newest config is not in force",
                Gauge::default(),
            ),
            unverified_approvals: registered(
                all,
                "sentinel_approvals_unverified",
                "Approvals that history did not prove, whose calls were blocked",
                Counter::default(),
            ),
            series: Lock::default(),
            registry,
        }
    }

    pub fn ran(&self, status: CallStatus, took: Duration) {
        self.outcomes.get_or_create(&[("status", status.as_str())]).inc();
        self.durations.observe(took.as_secs_f64());
    }

    /// Replaces the per-server metrics. Each item is a server's name, whether it is ready, and its restart count.
    pub fn set_servers<'a>(&self, servers: impl Iterator<Item = (&'a str, bool, u32)>) {
        self.servers_up.clear();
        self.restarts.clear();
        for (name, is_up, restarts) in servers {
            let labels = [("server", escape(name))];
            self.servers_up.get_or_create(&labels).set(is_up.into());
            self.restarts.get_or_create(&labels).inner().store(restarts.into(), Ordering::Relaxed);
        }
    }

    pub fn sink_behind(&self, sink: &str) -> Gauge {
        self.sinks_behind.get_or_create_owned(&[("sink", escape(sink))])
    }

    pub fn decided(&self, listed_tool: Option<&Arc<str>>, decision: Decision, took: Duration) {
        self.decision_latency.observe(took.as_secs_f64() * 1000.0);
        let counter = |tool: &str| {
            self.decisions.get_or_create_owned(&[("tool", escape(tool)), ("decision", decision.to_string())])
        };
        let mut series = self.series.lock();
        match listed_tool.map(|tool| (tool.clone(), decision)) {
            Some(key) if series.len() < MAX_TOOL_SERIES || series.contains_key(&key) => {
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

/// Sanitizes a label value. Tool names come from servers, and the encoder does not escape label values.
fn escape(label: &str) -> String {
    label.replace(|letter: char| letter == '"' || letter == '\\' || letter.is_control(), "_")
}
