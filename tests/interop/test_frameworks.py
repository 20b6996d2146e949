"""The programs in examples/frameworks, with the real LangGraph, CrewAI and AutoGen."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import model
from harness.sentinel import BINARY
from harness.wait import PATIENCE_SECONDS

EXAMPLES = Path(__file__).parents[2] / "examples/frameworks"
KEY = "the-long-enough-key-of-the-agent"
CONFIG = f"""
builtins.files = "box"
approvals.hold = "100ms"
keys.framework = {{ role = "agent", secret = "{KEY}" }}
"""


@pytest.mark.parametrize("framework", ["langgraph", "crewai", "autogen"])
def test_an_agent_is_allowed_blocked_and_held(framework, serve, tmp_path):
    box = tmp_path / "home/box"
    box.mkdir(parents=True)
    (box / "notes.txt").write_text("the disk was full")
    (box / ".env").write_text("a canary")
    sentinel = serve(CONFIG, home=box.parent)

    def script(request):
        match request.results:
            case []:
                return request.call("read_file", path="notes.txt")
            case [_]:
                return request.call("read_file", path=".env")
            case [_, _]:
                return request.call("write_file", path="summary.txt", content="Full disk")
            case [_, _, pending]:
                assert not (box / "summary.txt").exists()
                call_id = re.search(r"[0-9a-f]{8}-[0-9a-f-]{27}", pending)[0]
                sentinel.command("approvals", "approve", call_id)
                return request.call("sentinel_await", call_id=call_id)
        return {"content": "All done"}

    with model.serve(script) as scripted:
        proxies = {"http_proxy": scripted.url, "https_proxy": scripted.url, "no_proxy": "127.0.0.1"}
        path = f"{Path(BINARY).parent}:{os.defpath}"
        ended = subprocess.run(
            [os.environ["INTEROP_FRAMEWORKS_PYTHON"], EXAMPLES / f"with_{framework}.py", sentinel.mcp_url, "Sum up"],
            cwd=tmp_path,
            env={"PATH": path, "HOME": str(tmp_path), "SENTINEL_KEY": KEY, **scripted.variables, **proxies},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            # The first import compiles thousands of files.
            timeout=PATIENCE_SECONDS * 5,
            check=True,
        )
    assert "All done" in ended.stdout
    assert scripted.strays == []

    allowed, blocked, held, collected = scripted.requests[-1].results
    assert "the disk was full" in allowed
    assert "Access to secret file denied" in blocked
    assert "sentinel_await" in held
    assert "summary.txt" in collected
    assert (box / "summary.txt").read_text() == "Full disk"
    runs = sentinel.query("{ runs { toolCalls { toolName status principal } } }")["runs"]
    assert [tuple(call.values()) for run in reversed(runs) for call in run["toolCalls"]] == [
        ("fs.read_file", "EXECUTED", "framework"),
        ("fs.read_file", "BLOCKED", "framework"),
        ("fs.write_file", "EXECUTED", "framework"),
    ]
