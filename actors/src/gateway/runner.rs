//! A client for a stdio server that runs under a tool runner, using the runner's two HTTP routes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::StatusCode;
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;

use super::{Upstream, error::failure};
use crate::protocol::json::{self, Object, Raw, RawValue};
use crate::protocol::mcp::{RpcError, content};
use crate::types::tool::{Failure, Kind, Listing, Reply, Request, ServerEvent, ToolServer};
use crate::util::net::{self, Endpoint};

/// How often the tools are listed again. The runner cannot send change notifications.
const LIST_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct RunnerServer {
    upstream: Arc<Upstream>,
    runner: Endpoint,
    /// The server's command line, shell-quoted.
    command: String,
    timeout: Duration,
    ticker: std::sync::OnceLock<AbortOnDropHandle<()>>,
}

impl RunnerServer {
    pub fn new(upstream: Arc<Upstream>, runner: Endpoint, command: String, timeout: Duration) -> Self {
        Self { upstream, runner, command, timeout, ticker: std::sync::OnceLock::new() }
    }

    async fn post(&self, route: &str, body: Object<'_>, timeout: Duration) -> Result<(StatusCode, Raw), Failure> {
        let body = json::text(&body.with("command", &self.command).with("timeout", &timeout.as_secs_f64()));
        let endpoint = self.runner.join(route).map_err(Failure::NotSent)?;
        let fail = |error| match failure(&self.upstream, &error) {
            Failure::NotSent(why) => Failure::NotSent(format!(
                "the tool runner at {} is down ({why}); start `sentinel tool-runner`, or check MCP_TOOL_RUNNER_URL",
                self.runner.shown()
            )),
            Failure::Lost(why) => Failure::Lost(format!("the tool runner went away: {why}")),
        };
        let response = endpoint.post(body).await.map_err(fail)?;
        let status = response.status();
        // The limit is raised because the body holds the result twice: in full, and in Senteniel's short form.
        let body =
            net::read_body(response, self.upstream.settings.max_message_size.saturating_mul(3)).await.map_err(fail)?;
        Ok((
            status,
            serde_json::from_slice(&body)
                .unwrap_or_else(|_| Object::new().with("detail", &self.upstream.sanitize(&body)).to_raw()),
        ))
    }

    fn failure_from(&self, status: StatusCode, answer: &Object) -> Failure {
        let why = format!(
            "the tool runner answered HTTP {status}: {}",
            self.upstream.sanitize(answer.string("detail").unwrap_or_default().as_bytes())
        );
        if status.is_client_error() || answer.read("delivered") == Some(false) {
            Failure::NotSent(why)
        } else {
            Failure::Lost(why)
        }
    }
}

impl ToolServer for RunnerServer {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(async {
            let (settings, upstream) = (&self.upstream.settings, self.upstream.clone());
            self.ticker.get_or_init(|| {
                AbortOnDropHandle::new(tokio::spawn(async move {
                    loop {
                        tokio::time::sleep(LIST_INTERVAL).await;
                        upstream.emit(ServerEvent::Connected);
                    }
                }))
            });
            let request = self.post(
                "v1/mcp/list-tools",
                Object::new().with("max_pages", &settings.max_pages),
                settings.startup_timeout,
            );
            let timed_out = |_| Failure::NotSent("the tool runner did not answer".into());
            let (status, answer) =
                tokio::time::timeout(settings.startup_timeout + LIST_INTERVAL, request).await.map_err(timed_out)??;
            let answer = Object::open_or_empty(Some(&answer));
            let tools = answer
                .read("tools")
                .filter(|_| status.is_success())
                .ok_or_else(|| self.failure_from(status, &answer))?;
            Ok(Listing { tools, instructions: answer.read("instructions"), ..Listing::default() })
        })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async move {
            if request.kind != Kind::Tool {
                return Ok(Reply::Error(RpcError::method_not_found(request.kind.method())));
            }
            let body = Object::new()
                .with("tool_name", &request.name)
                .with("args", &request.payload.arguments)
                .with("params", &request.payload.extra);
            let (status, answer) = self.post("v1/mcp/call-tool", body, self.timeout).await?;
            let answer = Object::open_or_empty(Some(&answer));
            // Senteniel's own runner returns only the short form.
            let short = || answer.get("result").filter(|_| status.is_success()).map(content::value_result);
            let result = answer.get("mcp_result").map(RawValue::to_owned).or_else(short).map(Reply::Result);
            result
                .or_else(|| answer.read("mcp_error").map(Reply::Error))
                .ok_or_else(|| self.failure_from(status, &answer))
        })
    }

    fn events(&self) -> Option<broadcast::Receiver<ServerEvent>> {
        Some(self.upstream.events.subscribe())
    }
}
