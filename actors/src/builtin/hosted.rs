//! Tools supplied by the program that embeds Sentinel.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use crate::protocol::json::{self, Raw};
use crate::protocol::mcp::{RpcError, content};
use crate::types::arguments::Arguments;
use crate::types::tool::{Failure, Kind, Listing, Reply, Request, ToolServer};

/// The error that your tool returns. The caller receives its text, and the call ends as `FAILED`.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

/// Runs any tool by name, for a host that has its own way of calling tools. See
/// [`Server::from_invoker`](crate::Server::from_invoker).
pub trait Invoker: Send + Sync + 'static {
    /// Runs the tool and returns its result. A string is sent as text, and any other value as JSON text.
    fn invoke(&self, tool: &str, arguments: Arguments) -> impl Future<Output = Result<Value, ToolError>> + Send;
}

type Function = Arc<dyn Fn(Arc<str>, Arguments) -> BoxFuture<'static, Result<Value, ToolError>> + Send + Sync>;

/// A tool implemented by a closure. See [`Server::from_tools`](crate::Server::from_tools).
///
/// ```
/// use sentinel_actors::Tool;
///
/// let length = Tool::new("length", "Counts the characters of a text", |arguments| async move {
///     let arguments: serde_json::Value = arguments.parse()?;
///     Ok(arguments["text"].as_str().ok_or("text is required")?.chars().count().into())
/// });
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tool {
    definition: Value,
    function: Function,
}

impl Tool {
    /// Creates a tool that accepts any object as arguments. A string result is sent as text, and any other value as
    /// JSON text.
    pub fn new<F>(name: &str, description: &str, function: impl Fn(Arguments) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        let definition = json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
        Self { definition, function: Arc::new(move |_, arguments| Box::pin(function(arguments))) }
    }

    /// Sets the JSON Schema that describes the tool's arguments to models.
    pub fn input_schema(mut self, schema: Value) -> Self {
        self.definition["inputSchema"] = schema;
        self
    }

    /// Marks the tool as read-only. Rules can test this as `annotations.readOnlyHint`.
    pub fn read_only(mut self) -> Self {
        self.definition["annotations"] = json!({"readOnlyHint": true});
        self
    }
}

#[derive(Clone)]
pub(crate) struct Hosted {
    tools: Arc<[Tool]>,
    /// Handles calls to any name that is not in `tools`.
    pub fallback: Option<Function>,
}

impl Hosted {
    pub fn of_tools(tools: impl IntoIterator<Item = Tool>) -> Self {
        Self { tools: tools.into_iter().collect(), fallback: None }
    }

    pub fn of_invoker(invoker: impl Invoker) -> Self {
        let invoker = Arc::new(invoker);
        let invoke: Function = Arc::new(move |tool, arguments| {
            let invoker = invoker.clone();
            Box::pin(async move { invoker.invoke(&tool, arguments).await })
        });
        Self { tools: Arc::new([]), fallback: Some(invoke) }
    }
}

impl PartialEq for Hosted {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tools, &other.tools)
    }
}

impl ToolServer for Hosted {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        let tools: Vec<Raw> = self.tools.iter().map(|tool| json::raw(&tool.definition)).collect();
        Box::pin(async { Ok(Listing { tools, ..Listing::default() }) })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        let listed = self.tools.iter().find(|tool| tool.definition["name"] == *request.name).map(|tool| &tool.function);
        Box::pin(async move {
            let Some(function) = listed.or(self.fallback.as_ref()).filter(|_| request.kind == Kind::Tool) else {
                return Ok(Reply::Error(RpcError::invalid_params("This server has only tools")));
            };
            Ok(match function(request.name, request.payload.arguments).await {
                Ok(value) => Reply::Result(content::value_result(&json::raw(&value))),
                Err(error) => Reply::tool_error(&error.to_string()),
            })
        })
    }
}
