"""What the console's tests have in common."""

import json
import urllib.request
from typing import Any

from playwright.sync_api import Page, expect

from harness.sentinel import Sentinel

KEYS = {name: f"the-key-of-{name}-in-the-test" for name in ["builder", "oncall", "kim", "watcher"]}
CONFIG = f"""
builtins.files = "./sandbox"
keys.builder = {{ role = "agent", secret = "{KEYS["builder"]}" }}
keys.oncall = {{ role = "approver", secret = "{KEYS["oncall"]}" }}
keys.kim = {{ role = "approver", secret = "{KEYS["kim"]}" }}
keys.watcher = {{ role = "viewer", secret = "{KEYS["watcher"]}" }}
"""


def sign_in(page: Page, key: str) -> Page:
    page.get_by_label("Key", exact=True).fill(key)
    page.get_by_role("button", name="Sign in").click()
    return page


def ask(sentinel: Sentinel, who: str, document: str, **variables: Any) -> Any:
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEYS[who]}"}
    body = json.dumps({"query": document, "variables": variables}).encode()
    with urllib.request.urlopen(urllib.request.Request(sentinel.graphql_url, body, headers)) as response:
        reply = json.load(response)
    assert "errors" not in reply, reply
    return reply["data"]


def propose(sentinel: Sentinel, tool: str, **args: Any) -> str:
    mutation = "mutation($tool: String!, $args: JSON!) { proposeToolCall(tool: $tool, args: $args) { toolCallId } }"
    return str(ask(sentinel, "builder", mutation, tool=tool, args=args)["proposeToolCall"]["toolCallId"])


def hold(sentinel: Sentinel, path: str, **more: Any) -> str:
    return propose(sentinel, "fs.write_file", path=path, content="x", **more)


def decide(sentinel: Sentinel, who: str, verb: str, call: str) -> None:
    ask(sentinel, who, f'mutation {{ {verb}ToolCall(toolCallId: "{call}") {{ finalStatus }} }}')


def statuses(sentinel: Sentinel) -> list[str]:
    """Oldest first."""
    calls = sentinel.query("{ toolCalls(limit: 1000) { calls { status } } }")["toolCalls"]["calls"]
    return [call["status"] for call in reversed(calls)]


def go_to(page: Page, name: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
