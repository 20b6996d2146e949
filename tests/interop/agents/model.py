"""A scripted model that asks for one shell command after another, in the protocol of each coding agent."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


def responses(body: Json, commands: Sequence[str]) -> tuple[list[str], list[Json]]:
    """OpenAI's Responses API, for Codex."""
    results = [str(item["output"]) for item in body["input"] if item.get("type") == "function_call_output"]
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if len(results) < len(commands):
        arguments = json.dumps({"cmd": commands[len(results)]})
        item = {"type": "function_call", "name": "exec_command", "call_id": f"c{len(results)}", "arguments": arguments}
    done = {"type": "response.completed", "response": {"id": f"r{len(results)}"}}
    return results, [{"type": "response.output_item.done", "item": item}, done]


def generate_content(body: Json, commands: Sequence[str]) -> tuple[list[str], list[Json]]:
    """Gemini's API."""
    parts = [part for content in body["contents"] for part in content["parts"]]
    results = [json.dumps(part["functionResponse"]["response"]) for part in parts if "functionResponse" in part]
    part: Json = {"text": "Done."}
    if len(results) < len(commands):
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": commands[len(results)]}}}
    return results, [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def chat_completions(body: Json, commands: Sequence[str]) -> tuple[list[str], list[Json]]:
    """OpenAI's Chat Completions API, for OpenCode. A request without tools only asks for a title."""
    results = [str(message["content"]) for message in body["messages"] if message["role"] == "tool"]
    choice: Json = {"delta": {"content": "Done."}, "finish_reason": "stop"}
    if len(results) < len(commands) and body.get("tools"):
        function = {"name": "bash", "arguments": json.dumps({"command": commands[len(results)], "description": "x"})}
        call = {"index": 0, "id": f"c{len(results)}", "type": "function", "function": function}
        choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    return results, [{"id": "1", "choices": [{"index": 0, **choice}]}]


PROTOCOLS = {"/responses": responses, ":streamGenerateContent": generate_content, "/completions": chat_completions}


@contextmanager
def serve(commands: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Gives the model's URL, and what it has been told of each command."""
    told: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            protocol = next((answer for path, answer in PROTOCOLS.items() if path in self.path), None)
            if protocol is None:
                return self.send_error(404)
            results, events = protocol(json.loads(body), commands)
            told.extend(results[len(told) :])
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", told
        finally:
            server.shutdown()
