//! Starts and flushes the exporters. The SDK reads the variables for headers, sampling and batching itself.

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, MeterProvider};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use super::client::Client;
use super::names;
use crate::util::net::Endpoint;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_TIMEOUT_MS: u64 = 10_000;
/// With zero in one of these the SDK never rests, and it allocates its whole queue at once.
const BOUNDED_VARIABLES: [(&str, &str, u64); 4] = [
    ("traces", "OTEL_BSP_MAX_QUEUE_SIZE", 100_000),
    ("traces", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 100_000),
    ("traces", "OTEL_BSP_SCHEDULE_DELAY", 86_400_000),
    ("metrics", "OTEL_METRIC_EXPORT_INTERVAL", 86_400_000),
];

pub(super) struct Traces {
    provider: SdkTracerProvider,
    pub tracer: SdkTracer,
}

pub(super) struct Metrics {
    provider: SdkMeterProvider,
    pub server_duration: Histogram<f64>,
    pub client_duration: Histogram<f64>,
}

pub(super) static TRACES: OnceLock<Traces> = OnceLock::new();
pub(super) static METRICS: OnceLock<Metrics> = OnceLock::new();

pub fn is_on() -> bool {
    TRACES.get().is_some() || METRICS.get().is_some()
}

/// Where one signal goes.
#[derive(Debug, PartialEq)]
struct Destination {
    url: String,
    protocol: Protocol,
    timeout: Duration,
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// `signal` is `traces` or `metrics`. The exporter's own default is localhost, so the URL is always given to it.
fn destination(signal: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Destination>, String> {
    let upper = signal.to_uppercase();
    let own = |key: &str| variable(&format!("OTEL_EXPORTER_OTLP_{upper}_{key}"));
    let general = |key: &str| variable(&format!("OTEL_EXPORTER_OTLP_{key}"));
    let setting = |key: &str| own(key).or_else(|| general(key));
    let is = |name: &str, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    if is("OTEL_SDK_DISABLED", "true") || is(&format!("OTEL_{upper}_EXPORTER"), "none") {
        return Ok(None);
    }
    let endpoint = match (own("ENDPOINT"), general("ENDPOINT")) {
        (Some(url), _) => Endpoint::new(&url, []),
        (None, Some(base)) => Endpoint::new(&base, []).and_then(|base| base.join(&format!("v1/{signal}"))),
        (None, None) => return Ok(None),
    };
    let url = endpoint.map_err(|why| format!("in OTEL_EXPORTER_OTLP_ENDPOINT, {why}"))?.uri.to_string();
    let protocol = match setting("PROTOCOL").map(|name| name.to_lowercase()).as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(other) => return Err(format!("OTEL_EXPORTER_OTLP_PROTOCOL is {other}; use http/protobuf or http/json")),
    };
    let timeout = setting("TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT_MS), |text| text.parse());
    let timeout = timeout.map_err(|_| "OTEL_EXPORTER_OTLP_TIMEOUT must be a number of milliseconds")?;
    for (_, name, max) in BOUNDED_VARIABLES.iter().filter(|(own, ..)| *own == signal) {
        if variable(name).is_some_and(|text| !text.parse().is_ok_and(|number| (1..=*max).contains(&number))) {
            return Err(format!("{name} must be a number from 1 to {max}"));
        }
    }
    // Zero asks for no limit, but an export that hangs would stop all later ones.
    let timeout = Duration::from_millis(if timeout == 0 { DEFAULT_TIMEOUT_MS } else { timeout });
    Ok(Some(Destination { url, protocol, timeout }))
}

/// The specification has these percent-encoded, and the SDK does not decode them.
fn decoded_attributes(list: &str) -> Vec<KeyValue> {
    let decoded = |text: &str| percent_encoding::percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| KeyValue::new(decoded(key), decoded(value))).collect()
}

fn resource(node: &str) -> Resource {
    let own = [
        KeyValue::new(names::SERVICE_VERSION, env!("CARGO_PKG_VERSION")),
        KeyValue::new(names::SERVICE_INSTANCE, node.to_owned()),
    ];
    let given = decoded_attributes(&variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default());
    // A later value replaces an earlier one.
    let builder = Resource::builder().with_service_name("sentinel").with_attributes(given).with_attributes(own);
    variable("OTEL_SERVICE_NAME").into_iter().fold(builder, |builder, name| builder.with_service_name(name)).build()
}

fn configured<B: WithExportConfig + WithHttpConfig>(builder: B, signal: &'static str, to: Destination) -> B {
    builder
        .with_endpoint(to.url)
        .with_protocol(to.protocol)
        .with_timeout(to.timeout)
        .with_http_client(Client::new(signal, to.timeout))
}

fn start_traces(node: &str) -> Result<(), String> {
    let Some(to) = destination("traces", variable)? else { return Ok(()) };
    let exporter =
        configured(SpanExporter::builder().with_http(), "traces", to).build().map_err(|error| error.to_string())?;
    let provider = SdkTracerProvider::builder().with_resource(resource(node)).with_batch_exporter(exporter).build();
    TRACES.get_or_init(|| Traces { tracer: provider.tracer("sentinel"), provider });
    Ok(())
}

fn start_metrics(node: &str) -> Result<(), String> {
    let Some(to) = destination("metrics", variable)? else { return Ok(()) };
    let exporter =
        configured(MetricExporter::builder().with_http(), "metrics", to).build().map_err(|error| error.to_string())?;
    let provider = SdkMeterProvider::builder().with_resource(resource(node)).with_periodic_exporter(exporter).build();
    let meter = provider.meter("sentinel");
    let histogram =
        |name| meter.f64_histogram(name).with_unit("s").with_boundaries(names::DURATION_BOUNDS.into()).build();
    let (server_duration, client_duration) = (histogram(names::SERVER_DURATION), histogram(names::CLIENT_DURATION));
    METRICS.get_or_init(|| Metrics { provider, server_duration, client_duration });
    Ok(())
}

/// A setting that cannot be used is logged, because telemetry must never keep the gateway from starting.
pub fn start(node: &str) {
    for (signal, started) in [("traces", start_traces(node)), ("metrics", start_metrics(node))] {
        started.unwrap_or_else(|why| log::warn!("{signal} are not exported: {why}"));
    }
}

/// Sends what is queued, and gives up on a collector that does not answer.
pub async fn flush() {
    // The threads are left behind at the timeout. A runtime would wait for its own blocking threads.
    let (running, mut ended) = tokio::sync::mpsc::channel::<()>(1);
    if let Some((traces, running)) = TRACES.get().zip(Some(running.clone())) {
        std::thread::spawn(move || drop((traces.provider.shutdown(), running)));
    }
    if let Some((metrics, running)) = METRICS.get().zip(Some(running)) {
        std::thread::spawn(move || drop((metrics.provider.shutdown(), running)));
    }
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, ended.recv()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn traces_url(variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let variable =
            |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into());
        Ok(destination("traces", variable)?.map(|to| to.url))
    }

    #[test]
    fn a_value_that_would_exhaust_the_machine_is_refused() {
        for setting in [("OTEL_BSP_MAX_QUEUE_SIZE", "99999999999"), ("OTEL_BSP_SCHEDULE_DELAY", "0")] {
            assert!(
                traces_url(&[("OTEL_EXPORTER_OTLP_ENDPOINT", "http://a"), setting]).unwrap_err().contains(setting.0)
            );
        }
    }

    #[test]
    fn resource_attributes_are_decoded() {
        assert_eq!(decoded_attributes("team = a%2Cb%20c,,x"), [KeyValue::new("team", "a,b c")]);
    }

    #[test]
    fn only_an_endpoint_turns_export_on() {
        let (general, own) =
            (("OTEL_EXPORTER_OTLP_ENDPOINT", "http://a:1/x/"), ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://b/y"));
        assert_eq!(
            traces_url(&[("OTEL_SERVICE_NAME", "s"), ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "http://m")]),
            Ok(None)
        );
        assert_eq!(traces_url(&[general]), Ok(Some("http://a:1/x/v1/traces".into())));
        assert_eq!(traces_url(&[general, own]), Ok(Some("http://b/y".into())));
        assert_eq!(traces_url(&[general, ("OTEL_SDK_DISABLED", "TRUE")]), Ok(None));
        assert_eq!(traces_url(&[general, ("OTEL_TRACES_EXPORTER", "none")]), Ok(None));
        assert!(
            traces_url(&[general, ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]).unwrap_err().contains("use http/protobuf")
        );
    }
}
