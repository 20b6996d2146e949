//! A client for Senteniel's non-MCP tool servers: `POST {base}/tools {tool, args}` returns `{result}`.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Upstream, error};
use crate::protocol::json::{self, Object, Raw, RawValue};
use crate::protocol::mcp::{RpcError, content};
use crate::types::tool::{Failure, Kind, Listing, Reply, Request, ToolServer};
use crate::util::net::{self, Endpoint};

pub(crate) struct PlainServer {
    pub upstream: Arc<Upstream>,
    /// The server's `/tools` endpoint.
    pub endpoint: Endpoint,
    /// Prepended to each tool name, because the server expects full names.
    pub prefix: String,
    /// The tools that the server is known to have. It cannot list them itself.
    pub tools: Vec<Raw>,
}

impl ToolServer for PlainServer {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(async { Ok(Listing { tools: self.tools.clone(), ..Listing::default() }) })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async move {
            if request.kind != Kind::Tool {
                return Ok(Reply::Error(RpcError::method_not_found(request.kind.method())));
            }
            let body = Object::new()
                .with("tool", &format!("{}{}", self.prefix, request.name))
                .with("args", &request.payload.arguments);
            let failure = |error| error::failure(&self.upstream, &error);
            let response = self.endpoint.post(json::text(&body)).await.map_err(failure)?;
            let status = response.status();
            let body = net::read_body(response, self.upstream.settings.max_message_size).await.map_err(failure)?;
            let answer = Object::open_or_empty(serde_json::from_slice::<&RawValue>(&body).ok());
            match answer.get("result") {
                Some(result) if status.is_success() => Ok(Reply::Result(content::value_result(result))),
                _ => {
                    let detail =
                        self.upstream.sanitize(answer.string("detail").as_deref().map_or(&body, str::as_bytes));
                    if status.is_client_error() {
                        Ok(Reply::tool_error(&detail))
                    } else {
                        Err(Failure::Lost(format!("it answered HTTP {status} without a result: {detail}")))
                    }
                }
            }
        })
    }
}
