//! A span and its duration metric, and how a task finds the span that it runs in.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use opentelemetry::metrics::Histogram;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanBuilder, SpanContext, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::export::{TRACES, is_on};
use super::names;
use crate::types::tool::Kind;
use crate::util::lock::Lock;

/// W3C Trace Context asks that this much of `tracestate` be passed on.
const MAX_CONTEXT_VALUE_BYTES: usize = 512;

/// `traceparent` and `tracestate` by name. It is stored with work that outlasts a process.
pub(crate) type TraceContext = HashMap<String, String>;

tokio::task_local! {
    static CURRENT: Span;
}

/// With export off this is empty, and every method does nothing. It ends with [`Span::end`], or with its last clone.
#[derive(Clone, Default)]
pub struct Span(Option<Arc<Started>>);

struct Started {
    context: Context,
    /// The first word of the name, which is also the metric's method.
    operation: String,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    timer: Option<(&'static Histogram<f64>, Instant)>,
    /// The attribute that names the tool or prompt.
    target: Option<KeyValue>,
    error: Option<String>,
    is_held: bool,
}

impl Span {
    pub(super) fn start(builder: SpanBuilder, parent: &Self, histogram: Option<&'static Histogram<f64>>) -> Self {
        let operation = builder.name.split(' ').next().unwrap_or_default().to_owned();
        let parent = parent.0.as_ref().map_or_else(Context::new, |parent| parent.context.clone());
        let span = TRACES.get().map(|traces| traces.tracer.build_with_context(builder, &parent));
        let context = span.map_or_else(Context::new, |span| parent.with_span(span));
        let state = State { timer: histogram.map(|histogram| (histogram, Instant::now())), ..State::default() };
        Self(Some(Arc::new(Started { context, operation, state: Lock::new(state) })))
    }

    /// Another process's span, which can only be a parent or a link. It is empty if `traceparent` is malformed.
    pub fn remote<T: AsRef<str>>(read: impl Fn(&'static str) -> Option<T>) -> Self {
        if TRACES.get().is_none() {
            return Self::default();
        }
        let entry = |name: &'static str| {
            let value = read(name).filter(|value| value.as_ref().len() <= MAX_CONTEXT_VALUE_BYTES)?;
            Some((name.to_owned(), value.as_ref().to_owned()))
        };
        let carrier: TraceContext = [names::TRACEPARENT, names::TRACESTATE].into_iter().filter_map(entry).collect();
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        let is_valid = context.span().span_context().is_valid();
        Self(is_valid.then(|| Arc::new(Started { context, operation: String::new(), state: Lock::default() })))
    }

    pub(crate) fn stored(context: &TraceContext) -> Self {
        Self::remote(|name| context.get(name))
    }

    pub fn current() -> Self {
        if is_on() { CURRENT.try_with(Clone::clone).unwrap_or_default() } else { Self::default() }
    }

    /// Makes this the current span of `work`.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }

    pub(super) fn identity(&self) -> Option<SpanContext> {
        Some(self.0.as_ref()?.context.span().span_context().clone()).filter(SpanContext::is_valid)
    }

    /// The trace's id and the span's, in hex.
    pub fn ids(&self) -> Option<(String, String)> {
        self.identity().map(|span| (span.trace_id().to_string(), span.span_id().to_string()))
    }

    pub(crate) fn context(&self) -> TraceContext {
        let mut carrier = TraceContext::new();
        self.0.iter().for_each(|span| TraceContextPropagator::new().inject_context(&span.context, &mut carrier));
        carrier.retain(|_, value| !value.is_empty());
        carrier
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn set(&self, name: &'static str, value: impl Into<Value>) {
        if let Some(span) = &self.0 {
            span.context.span().set_attribute(KeyValue::new(name, value));
        }
    }

    /// Names the tool or prompt. A resource's URI is never exported.
    pub(crate) fn set_target(&self, kind: Kind, name: &str) {
        let Some(span) = self.0.as_ref().filter(|_| kind != Kind::Resource) else { return };
        span.context.span().update_name(format!("{} {name}", span.operation));
        let key = if kind == Kind::Tool { names::TOOL } else { names::PROMPT };
        span.state.lock().target = Some(KeyValue::new(key, name.to_owned()));
    }

    pub(super) fn has_listed_target(&self) -> bool {
        let is_listed = |target: &KeyValue| target.value.as_str() != names::OTHER;
        self.0.as_ref().is_some_and(|span| span.state.lock().target.as_ref().is_some_and(is_listed))
    }

    /// Says how things stand. A later call replaces this.
    pub(crate) fn set_error(&self, error_type: Option<&str>, is_held: bool) {
        if let Some(mut state) = self.0.as_ref().map(|span| span.state.lock()) {
            (state.error, state.is_held) = (error_type.map(str::to_owned), is_held);
        }
    }

    /// Notes a JSON-RPC error. One that only tells the client of a held call is no failure.
    pub fn set_error_code(&self, code: i64) {
        if self.0.as_ref().is_some_and(|span| !span.state.lock().is_held) {
            self.set(names::RESPONSE_CODE, code.to_string());
            self.set_error(Some(&code.to_string()), false);
        }
    }

    pub fn end(&self) {
        self.0.iter().for_each(|span| span.end());
    }
}

impl Started {
    fn end(&self) {
        let (span, mut state) = (self.context.span(), self.state.lock());
        let error = state.error.take().map(|error| KeyValue::new(names::ERROR_TYPE, error));
        if error.is_some() {
            span.set_status(Status::error(""));
        }
        let mut labels = Vec::from_iter(state.target.iter().cloned().chain(error));
        span.set_attributes(labels.clone());
        span.end();
        if let Some((histogram, began)) = state.timer.take() {
            labels.push(KeyValue::new(names::METHOD, self.operation.clone()));
            histogram.record(began.elapsed().as_secs_f64(), &labels);
        }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.end();
    }
}
