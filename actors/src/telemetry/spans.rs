//! The kinds of span. Only names that the config or a server's list gives are put in one, never a caller's data.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Link, SpanBuilder, SpanKind};

use super::export::{METRICS, is_on};
use super::{Span, names};
use crate::protocol::json::{self, Object, RawValue};
use crate::protocol::mcp::Revision;
use crate::types::time::Timestamp;
use crate::types::tool::Kind;
use crate::util::net::Endpoint;

const MAX_REQUEST_ID_BYTES: usize = 64;

fn link_to(span: &Span) -> Vec<Link> {
    span.identity().into_iter().map(Link::with_context).collect()
}

impl Span {
    /// A client's MCP request. The current span, if there is one, is the one that its HTTP headers name.
    pub fn mcp_request(
        method: &str,
        id: &RawValue,
        params: Option<&RawValue>,
        revision: Revision,
        is_pipe: bool,
    ) -> Self {
        if !is_on() {
            return Self::default();
        }
        let method = names::METHODS.into_iter().find(|known| *known == method).unwrap_or(names::OTHER);
        let (params, from_headers) = (Object::open_or_empty(params), Self::current());
        let meta = params.child("_meta");
        let from_meta = Self::remote(|name| meta.string(name));
        let mut builder = SpanBuilder::from_name(method).with_kind(SpanKind::Server);
        if from_meta.is_on() && from_meta.ids() != from_headers.ids() {
            builder = builder.with_links(link_to(&from_headers));
        }
        let parent = if from_meta.is_on() { &from_meta } else { &from_headers };
        let span = Self::start(builder, parent, METRICS.get().map(|metrics| &metrics.server_duration));
        let id = json::string(id).unwrap_or(id.get().into());
        span.describe_mcp(
            method,
            names::OTHER,
            &id[..id.floor_char_boundary(MAX_REQUEST_ID_BYTES)],
            Some(revision),
            is_pipe,
        );
        span
    }

    /// A request to a server, which has no endpoint if it is a child.
    pub(crate) fn upstream_request(
        method: &str,
        id: u64,
        params: &Object,
        revision: Option<Revision>,
        server: &str,
        endpoint: Option<&Endpoint>,
    ) -> Self {
        if !is_on() {
            return Self::default();
        }
        let (parent, builder) =
            (Self::current(), SpanBuilder::from_name(method.to_owned()).with_kind(SpanKind::Client));
        let span = Self::start(builder, &parent, METRICS.get().map(|metrics| &metrics.client_duration));
        let name = params.string("name").filter(|_| parent.has_listed_target());
        span.describe_mcp(
            method,
            name.as_deref().unwrap_or(names::OTHER),
            &id.to_string(),
            revision,
            endpoint.is_none(),
        );
        span.set(names::SERVER, server.to_owned());
        endpoint.inspect(|endpoint| span.describe_peer(endpoint));
        span
    }

    fn describe_mcp(&self, method: &str, target: &str, id: &str, revision: Option<Revision>, is_pipe: bool) {
        self.set(names::METHOD, method.to_owned());
        self.set(names::REQUEST_ID, id.to_owned());
        self.set(names::TRANSPORT, if is_pipe { "pipe" } else { "tcp" });
        revision.inspect(|revision| self.set(names::PROTOCOL_VERSION, revision.as_str()));
        Kind::ALL.into_iter().filter(|kind| kind.method() == method).for_each(|kind| self.set_target(kind, target));
        if method == Kind::Tool.method() {
            self.set(names::OPERATION, names::EXECUTE_TOOL);
        }
    }

    fn describe_peer(&self, Endpoint { uri, .. }: &Endpoint) {
        let default_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
        self.set(names::SERVER_ADDRESS, uri.host().unwrap_or_default().to_owned());
        self.set(names::SERVER_PORT, i64::from(uri.port_u16().unwrap_or(default_port)));
    }

    fn operation(
        operation: &'static str,
        of: &str,
        parent: &Self,
        build: impl FnOnce(SpanBuilder) -> SpanBuilder,
    ) -> Self {
        if !is_on() {
            return Self::default();
        }
        let span = Self::start(build(SpanBuilder::from_name(format!("{operation} {of}"))), parent, None);
        span.set(names::OPERATION, operation);
        span
    }

    /// A call that is no MCP request. It is named when its tool has been found.
    pub(crate) fn execute_tool(parent: &Self) -> Self {
        Self::operation(names::EXECUTE_TOOL, names::OTHER, parent, |builder| builder)
    }

    /// One call of a poll task. Each starts a trace, because a task may poll for days.
    pub(crate) fn poll(started_by: &Self) -> Self {
        Self::operation(names::EXECUTE_TOOL, names::OTHER, &Self::default(), |builder| {
            builder.with_links(link_to(started_by))
        })
    }

    pub(crate) fn invoke_agent(name: &str, parent: &Self) -> Self {
        let span = Self::operation(names::INVOKE_AGENT, name, parent, |builder| builder);
        span.set(names::AGENT, name.to_owned());
        span
    }

    pub(crate) fn chat(model: &str, endpoint: &Endpoint) -> Self {
        let span = Self::operation(names::CHAT, model, &Self::current(), |builder| builder.with_kind(SpanKind::Client));
        span.set(names::PROVIDER, "openai");
        span.set(names::MODEL, model.to_owned());
        span.describe_peer(endpoint);
        span
    }

    /// A wait for a person that has just ended. It is built afterwards, because it may have begun on another node.
    pub(crate) fn approval(parent: &Self, held_at: Timestamp) -> Self {
        if !is_on() {
            return Self::default();
        }
        let waited: Duration = Timestamp::now().since(held_at);
        Self::start(SpanBuilder::from_name(names::APPROVAL).with_start_time(SystemTime::now() - waited), parent, None)
    }
}
