"""The GraphQL operations of these tests."""

import http.client
import json
import urllib.request
from typing import Any

from harness.sentinel import Sentinel
from harness.wait import PATIENCE_SECONDS

PROPOSE = """mutation($args: JSON!, $key: String) {
    proposeToolCall(tool: "w.act", args: $args, idempotencyKey: $key) { id: toolCallId status: finalStatus } }"""
APPROVE = "mutation($id: String!) { approveToolCall(toolCallId: $id) { id: toolCallId status: finalStatus } }"
DENY = "mutation($id: String!) { denyToolCall(toolCallId: $id) { id: toolCallId status: finalStatus } }"
START_POLL = """mutation($args: JSON!) { startPoll(
    server: "w", tool: "check", args: $args, until: {path: "done", is: "eq", value: true}, interval: 1000) { id } }"""
START_RUN = "mutation($task: String!) { startRun(task: $task) { id } }"
PENDING = "{ pendingApprovals(limit: 1000) { id args: argsRedacted } }"
CALL = "query($id: String!) { toolCall(id: $id) { status updatedAt } }"
POLL = "query($id: String!) { poll(id: $id) { status endedAt } }"
RUN = "query($id: String!) { run(id: $id) { status endedAt heldCallIds } }"
CALLS = """query($status: String, $after: String) { toolCalls(status: $status, after: $after, limit: 1000) {
    next calls { id toolName status detail reviewer args: argsRedacted timeline { status late } } } }"""


class Unanswered(Exception):
    """The replica could not be reached, or answered with an error."""


def ask(replica: Sentinel, document: str, patience: float = PATIENCE_SECONDS, **variables: Any) -> Any:
    """Gives the one field of the reply."""
    body = json.dumps({"query": document, "variables": variables}).encode()
    headers = {"Content-Type": "application/json", **replica.admin_headers}
    try:
        request = urllib.request.Request(replica.graphql_url, body, headers)
        with urllib.request.urlopen(request, timeout=patience) as response:
            reply = json.load(response)
    except (OSError, http.client.HTTPException) as error:
        raise Unanswered(error) from error
    if "errors" in reply:
        raise Unanswered(reply["errors"])
    [field] = reply["data"].values()
    return field


def calls(replica: Sentinel, status: str | None = None) -> list[dict[str, Any]]:
    found, after = [], None
    while True:
        page = ask(replica, CALLS, status=status, after=after)
        found += page["calls"]
        if not (after := page["next"]):
            return found
