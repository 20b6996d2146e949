//! The `TOOL_BACKEND=mock` backend. It returns fixed results, so a policy can be tried without running any tool.

use futures_util::future::BoxFuture;

use crate::protocol::json::Raw;
use crate::protocol::mcp::RpcError;
use crate::types::tool::{Failure, Kind, Listing, Reply, Request, ToolServer};

pub(crate) struct Mock {
    pub prefix: &'static str,
    pub tools: Vec<Raw>,
}

impl ToolServer for Mock {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(async { Ok(Listing { tools: self.tools.clone(), ..Listing::default() }) })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        let path: String = request.payload.arguments.members().read("path").unwrap_or_default();
        let reply = match (&*format!("{}{}", self.prefix, request.name), path.rsplit('/').next()) {
            _ if request.kind != Kind::Tool => Reply::Error(RpcError::invalid_params("The mock has only tools")),
            ("fs.list_dir", _) => Reply::text(r#"["example.txt"]"#),
            ("fs.read_file", Some("hello.txt")) => Reply::text("Hello from mock backend."),
            ("fs.read_file", Some("example.txt")) => Reply::text("Example content."),
            ("fs.read_file", _) => Reply::text(""),
            ("fs.write_file", _) => Reply::text("OK"),
            (name, _) => Reply::text(&format!("[MOCK] {name}")),
        };
        Box::pin(async { Ok(reply) })
    }
}
