"""A poll task on the filesystem server, started and awaited by the official Python client."""

import json
from pathlib import Path
from typing import Any

import pytest
from mcp import Client

from harness import servers
from harness.wait import PATIENCE_SECONDS, until

pytestmark = pytest.mark.anyio

POLICY = """
[[policy.rules]]
tool = "files.read_text_file"
decision = "ALLOW"
"""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_task_survives_a_kill_and_costs_the_client_two_calls(serve: Any, documents: Path, mode: Any) -> None:
    build = documents / "build.json"
    build.write_text(json.dumps({"state": "running"}))
    request = {
        "server": "files",
        "tool": "read_text_file",
        "args": {"path": str(build)},
        "until": {"path": "state", "is": "eq", "value": "done"},
        "interval": 1000,
    }
    config = servers.filesystem(documents) + POLICY
    first = serve(config)
    async with Client(first.mcp_url, mode=mode, read_timeout_seconds=PATIENCE_SECONDS) as client:
        started = await client.call_tool("mcp_sentinel_poll", request)
    until("the first poll", lambda: first.query("{ polls { pollCount } }")["polls"][0]["pollCount"])
    first.process.kill()
    first.process.wait(PATIENCE_SECONDS)

    build.write_text(json.dumps({"state": "done"}))
    second = serve(config, home=first.home)
    async with Client(second.mcp_url, mode=mode, read_timeout_seconds=PATIENCE_SECONDS) as client:
        ended = await client.call_tool("mcp_sentinel_attach", {"id": started.structured_content["id"]})
    assert ended.structured_content["status"] == "completed"
    assert ended.structured_content["result"] == {"state": "done"}

    [task] = second.query("{ polls { log(offset: 0, limit: 1) { result } } }")["polls"]
    assert task["log"] == [{"result": {"state": "running"}}]
    runs = second.query("{ runs(limit: 1000) { toolCalls { toolName door } } }")["runs"]
    by_the_client = [call["toolName"] for run in runs for call in run["toolCalls"] if call["door"] != "poll"]
    assert sorted(by_the_client) == ["mcp_sentinel_attach", "mcp_sentinel_poll"]
