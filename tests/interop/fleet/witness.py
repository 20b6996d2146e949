"""An MCP server that keeps its own log of what it was made to do, to be compared with the ledger."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("act", "check")]
POLICY = """
[[policy.rules]]
tool = "w.*"
when = "has(args.held)"
decision = "APPROVAL_REQUIRED"

[[policy.rules]]
tool = "w.*"
decision = "ALLOW"
"""


class Witness(ThreadingHTTPServer):
    """Each call has a `mark`.

    `act` takes `seconds`, or waits for its `gate`. `check` is done once its gate is open, or else from its third call.
    """

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        # By mark, when each call arrived.
        self.executions: defaultdict[str, list[float]] = defaultdict(list)
        self.gates: dict[str, threading.Event] = {}
        self.config = f'[servers.w]\nurl = "http://127.0.0.1:{self.server_port}/mcp"\n{POLICY}'

    def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        times, gate = self.executions[arguments["mark"]], self.gates.get(arguments.get("gate", ""))
        times.append(time.time())
        if name == "check":
            return {"done": gate.is_set() if gate else len(times) >= 3}
        if gate:
            gate.wait()
        time.sleep(arguments.get("seconds", 0))
        return {"mark": arguments["mark"]}


class Exchange(BaseHTTPRequestHandler):
    server: Witness

    def do_POST(self) -> None:
        # A replica may be killed in the middle of a request.
        with suppress(ConnectionError, json.JSONDecodeError):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)))
            reply = {"jsonrpc": "2.0", "id": message["id"], **self.answer(message)} if "id" in message else None
            body = json.dumps(reply).encode() if reply else b""
            self.send_response(200 if reply else 202)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def answer(self, message: dict[str, Any]) -> dict[str, Any]:
        match message["method"]:
            case "initialize":
                return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
            case "tools/list":
                return {"result": {"tools": TOOLS}}
            case "tools/call":
                answer = self.server.call(message["params"]["name"], message["params"]["arguments"])
                return {"result": {"content": [{"type": "text", "text": json.dumps(answer)}]}}
            case _:
                return {"error": {"code": -32601, "message": "unknown method"}}

    def do_GET(self) -> None:
        self.send_error(405)

    def log_message(self, format: str, *args: object) -> None:
        """Keeps each request out of a failed test's output."""


@contextmanager
def serve() -> Iterator[Witness]:
    with Witness() as witness:
        threading.Thread(target=witness.serve_forever, daemon=True).start()
        try:
            yield witness
        finally:
            for gate in witness.gates.values():
                gate.set()
            witness.shutdown()
