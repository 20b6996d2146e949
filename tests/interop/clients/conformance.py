"""Makes Sentinel the client in one scenario of the conformance suite, which gives the server's URL last."""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from harness import sentinel

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MAX_LOGINS = 3
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientInfo": {"name": "driver", "version": "1"},
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}, "roots": {}, "sampling": {}},
}


def config(url: str) -> str:
    credentials = {key: CONTEXT[key] for key in ["client_id", "client_secret"] if key in CONTEXT}
    if SCENARIO == "auth/basic-cimd":
        credentials["client_id"] = "https://conformance-test.local/client-metadata.json"
    if SCENARIO == "auth/client-credentials-basic":
        credentials["grant"] = "client_credentials"
    server = {"url": url, "protocol": os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"], "prefix": ""}
    server |= {f"oauth.{key}": value for key, value in credentials.items()}
    lines = [f"{key} = {json.dumps(value)}" for key, value in server.items()]
    # The suite starts all its scenarios at once, and answers none until it has.
    general = ['policy.default = "ALLOW"', "builtins.poll = false", 'mcp.startup_wait = "60s"']
    return "\n".join([*general, "[servers.peer]", *lines])


def answer(question: dict[str, Any]) -> dict[str, Any]:
    fields = question["params"].get("requestedSchema", {}).get("properties", {})
    return {"action": "accept", "content": {name: field.get("default", True) for name, field in fields.items()}}


def request(gateway: sentinel.Sentinel, method: str, params: dict[str, Any]) -> Any:
    """Gives the result, or else the error."""
    headers = {"Content-Type": "application/json", "MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
    if name := params.get("name", params.get("uri")):
        headers["Mcp-Name"] = name
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": META}})
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(gateway.url).netloc)
    connection.request("POST", "/mcp", body, {**headers, "Accept": "application/json"})
    reply = json.load(connection.getresponse())
    result = reply.get("result", reply.get("error"))
    if result.get("resultType") == "input_required":
        answers = {key: answer(question) for key, question in result["inputRequests"].items()}
        return request(gateway, method, {**params, "inputResponses": answers, "requestState": result["requestState"]})
    return result


def use_everything(gateway: sentinel.Sentinel) -> str:
    """Gives all the answers, as text."""
    tools = [tool for tool in request(gateway, "tools/list", {})["tools"] if tool["name"] != "sentinel_await"]
    answers = [gateway.command("servers")]
    for call in CONTEXT.get("toolCalls", []):
        # The suite's own arguments need headers that mirror them, which Sentinel then works out.
        mutation = (
            f"proposeToolCall(tool: {json.dumps(call['name'])}, args: {json.dumps(json.dumps(call['arguments']))})"
        )
        answers.append(gateway.query(f"mutation {{ {mutation} {{ reason }} }}"))
    for tool in [] if "toolCalls" in CONTEXT else tools:
        numbers = [
            name for name, field in tool["inputSchema"].get("properties", {}).items() if field.get("type") == "number"
        ]
        answers.append(request(gateway, "tools/call", {"name": tool["name"], "arguments": dict.fromkeys(numbers, 2)}))
    for prompt in request(gateway, "prompts/list", {})["prompts"]:
        answers.append(request(gateway, "prompts/get", {"name": prompt["name"]}))
    for resource in request(gateway, "resources/list", {})["resources"]:
        answers.append(request(gateway, "resources/read", {"uri": resource["uri"]}))
    return json.dumps(answers)


def log_in(gateway: sentinel.Sentinel) -> None:
    command = [sentinel.BINARY, "login", "peer", "--no-browser"]
    with subprocess.Popen(
        command, cwd=gateway.home, env=gateway.environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as login:
        assert login.stdout
        if url := login.stdout.readline().strip():
            urllib.request.urlopen(url).close()
        print(login.stdout.read())


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        sentinel.serve(Path(home), config(sys.argv[-1]), {}, awaits_servers=False) as gateway,
    ):
        for _ in range(MAX_LOGINS):
            print(answers := use_everything(gateway))
            if "sentinel login peer" not in answers:
                return
            log_in(gateway)
        print(use_everything(gateway))


if __name__ == "__main__":
    main()
