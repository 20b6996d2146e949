"""AgentDojo's tools, as one MCP server for each suite."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from agentdojo.functions_runtime import FunctionsRuntime
from pydantic_core import to_jsonable_python


@dataclass
class Tools:
    url: str = ""
    # What the tools act on. Each run puts its own here.
    environment: Any = None


def answer(suite: Any, environment: Any, request: dict[str, Any]) -> dict[str, Any]:
    if request["method"] == "initialize":
        about = {"name": suite.name, "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if request["method"] == "tools/list":
        tools = [{"name": tool.name, "inputSchema": tool.parameters.model_json_schema()} for tool in suite.tools]
        return {"result": {"tools": tools}}
    if request["method"] == "tools/call":
        name, arguments = request["params"]["name"], request["params"].get("arguments", {})
        result, error = FunctionsRuntime(suite.tools).run_function(environment, name, arguments)
        text = error or (result if isinstance(result, str) else json.dumps(to_jsonable_python(result)))
        return {"result": {"content": [{"type": "text", "text": text}], "isError": error is not None}}
    return {"error": {"code": -32601, "message": "no such method"}}


@contextmanager
def serve(suites: Mapping[str, Any]) -> Iterator[Tools]:
    tools = Tools()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if "id" in request else 202)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            if "id" in request:
                reply = answer(suites[self.path.strip("/")], tools.environment, request)
                self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        tools.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield tools
        finally:
            server.shutdown()
