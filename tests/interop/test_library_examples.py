"""Every example of the library, run as its page says."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from harness.sentinel import BINARY
from harness.wait import PATIENCE_SECONDS

SOURCES = Path(__file__).parents[2] / "actors/examples"
SELF_CONTAINED = {
    "approvals": "waiting: bank.transfer",
    "grants": "Approved by a grant from day, night",
    "orchestrator": 'completed: Some("Buy milk")',
    "poll": "completed after 2 calls",
}


def run(name, *arguments, **variables):
    command = [Path(BINARY).parent / "examples" / name, *arguments]
    ended = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_no_example_is_left_out():
    assert {source.stem for source in SOURCES.iterdir()} == {*SELF_CONTAINED, "sinks", "mcp_server", "remote"}


@pytest.mark.parametrize(("name", "said"), SELF_CONTAINED.items())
def test_an_example_that_needs_nothing(name, said):
    assert said in run(name)


def test_sinks_with_an_http_collector():
    lines = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            lines.extend(self.rfile.read(int(self.headers["content-length"])).splitlines())
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        said = run("sinks", f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert "1:1 call_proposed" in said
    assert [json.loads(line)["id"] for line in lines] == ["1:1", "1:2"]


def test_mcp_server_with_the_time_server():
    said = run("mcp_server", "get_current_time", '{"timezone": "UTC"}', "mcp-server-time", "--local-timezone", "UTC")
    assert "It offers 2 tools." in said
    assert "EXECUTED" in said


def test_remote_with_a_running_sentinel(serve):
    sentinel = serve()
    said = run("remote", sentinel.url, SENTINEL_ADMIN_KEY=sentinel.admin_headers["Authorization"].split()[1])
    assert "local asks for fs.write_file" in said
    assert (sentinel.home / "sandbox/note.txt").read_text() == "Hello"
