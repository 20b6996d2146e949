"""A scripted OpenAI-compatible server. As a proxy it lets nothing through, and notes where a program tried to go."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Message = dict[str, Any]


@dataclass
class Request:
    """The names of the tools that are offered, and what tools have answered so far."""

    tools: list[str]
    results: list[str]

    def call(self, ending: str, **arguments: str) -> Message:
        """Asks for the one tool whose name ends so; some frameworks add a prefix."""
        [name] = [name for name in self.tools if name.endswith(ending)]
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"id": f"call_{len(self.results)}", "type": "function", "function": function}]}


@dataclass
class Model:
    url: str = ""
    requests: list[Request] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)

    @property
    def variables(self) -> dict[str, str]:
        return {"OPENAI_API_BASE": f"{self.url}/v1", "OPENAI_MODEL_NAME": "scripted"}


@contextmanager
def serve(script: Callable[[Request], Message]) -> Iterator[Model]:
    model = Model()

    class Handler(BaseHTTPRequestHandler):
        def refuse(self) -> None:
            model.strays.append(self.requestline)
            self.send_error(403)

        do_CONNECT = do_GET = refuse

        def do_POST(self) -> None:
            if self.path != "/v1/chat/completions":
                return self.refuse()
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = Request(
                tools=[tool["function"]["name"] for tool in body.get("tools", [])],
                results=[str(message["content"]) for message in body["messages"] if message["role"] == "tool"],
            )
            model.requests.append(request)
            message = {"role": "assistant", "content": None, **script(request)}
            choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
            usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
            reply = {"id": "1", "object": "chat.completion", "model": "scripted", "choices": [choice], "usage": usage}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield model
        finally:
            server.shutdown()
