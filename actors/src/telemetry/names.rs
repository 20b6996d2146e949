//! The names of the MCP and GenAI semantic conventions, which are not stable yet, and Sentinel's own.

pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";

pub const SERVER_DURATION: &str = "mcp.server.operation.duration";
pub const CLIENT_DURATION: &str = "mcp.client.operation.duration";
pub const DURATION_BOUNDS: [f64; 14] = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1., 2., 5., 10., 30., 60., 120., 300.];

pub const EXECUTE_TOOL: &str = "execute_tool";
pub const INVOKE_AGENT: &str = "invoke_agent";
pub const CHAT: &str = "chat";
pub const APPROVAL: &str = "approval";
/// Stands for any name that a caller could make up, so that the number of series stays bounded.
pub const OTHER: &str = "other";
pub const TOOL_ERROR: &str = "tool_error";

pub const METHOD: &str = "mcp.method.name";
pub const PROTOCOL_VERSION: &str = "mcp.protocol.version";
pub const REQUEST_ID: &str = "jsonrpc.request.id";
pub const RESPONSE_CODE: &str = "rpc.response.status_code";
pub const ERROR_TYPE: &str = "error.type";
pub const TRANSPORT: &str = "network.transport";
pub const SERVER_ADDRESS: &str = "server.address";
pub const SERVER_PORT: &str = "server.port";
pub const SERVICE_VERSION: &str = "service.version";
pub const SERVICE_INSTANCE: &str = "service.instance.id";

pub const OPERATION: &str = "gen_ai.operation.name";
pub const TOOL: &str = "gen_ai.tool.name";
pub const PROMPT: &str = "gen_ai.prompt.name";
pub const AGENT: &str = "gen_ai.agent.name";
pub const PROVIDER: &str = "gen_ai.provider.name";
pub const MODEL: &str = "gen_ai.request.model";
pub const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";

pub const CALL_ID: &str = "sentinel.call.id";
pub const CALL_STATUS: &str = "sentinel.call.status";
pub const DECISION: &str = "sentinel.decision";
pub const RULE: &str = "sentinel.rule";
pub const SERVER: &str = "sentinel.server";
pub const PRINCIPAL: &str = "sentinel.principal";

/// The methods that a client can send.
pub const METHODS: [&str; 20] = [
    "initialize",
    "server/discover",
    "ping",
    "tools/list",
    "tools/call",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "completion/complete",
    "logging/setLevel",
    "tasks/get",
    "tasks/list",
    "tasks/result",
    "tasks/update",
    "tasks/cancel",
];
