"""The bounds that need control of the operating system: open files, and a database that stops answering."""

import json
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from harness import postgres, sentinel
from harness.wait import PATIENCE_SECONDS, until

KEY = "the-key-of-the-agent-builder"
CONFIG = f"""
builtins.files = "./sandbox"
keys.builder = {{ role = "agent", secret = "{KEY}" }}
policy.default = "ALLOW"
policy.rules = [{{ tool = "*", decision = "ALLOW" }}]
"""
FEW_FILES = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]
WEBSOCKET = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: graphql-transport-ws\r\n"
)


def get(stack, server, path, headers=""):
    """Leaves the connection open, and gives the response."""
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(server.url).port)))
    # Shorter than any of Sentinel's own timeouts for an idle connection, which would also make room.
    connection.settimeout(4)
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode())
    return connection.recv(4096).decode(errors="replace")


@pytest.mark.parametrize(("path", "headers"), [("/healthz", ""), ("/graphql", WEBSOCKET)], ids=["http", "websocket"])
def test_connections_with_no_key_never_use_up_the_open_files(tmp_path, path, headers):
    with sentinel.serve(tmp_path, CONFIG, {}, FEW_FILES) as server, ExitStack() as stack:
        for _ in range(400):
            assert get(stack, server, path, headers).split()[1] in ("200", "101")
        assert server.query("{ viewer { role } }") == {"viewer": {"role": "admin"}}


def test_one_key_cannot_take_every_connection(tmp_path):
    with sentinel.serve(tmp_path, CONFIG, {}, FEW_FILES) as server, ExitStack() as stack:
        query = "/graphql?query=%7Bviewer%7Bname%7D%7D"
        responses = [get(stack, server, query, f"Authorization: Bearer {KEY}\r\n") for _ in range(65)]
        assert [response.split()[1] for response in responses] == ["200"] * 64 + ["429"]
        assert "builder has reached the limit of 64 open connections" in responses[-1]
        assert server.query("{ viewer { role } }") == {"viewer": {"role": "admin"}}


def write_file(server, name):
    call = f'proposeToolCall(tool: "fs.write_file", args: {{path: "{name}", content: ""}})'
    body = json.dumps({"query": f"mutation {{ {call} {{ finalStatus }} }}"}).encode()
    request = urllib.request.Request(server.graphql_url, body, server.admin_headers)
    with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as response:
        return json.load(response)


def test_calls_are_refused_while_postgres_is_frozen_and_never_run_later(serve):
    with postgres.cluster() as cluster:
        server = serve(CONFIG, DATABASE_URL=postgres.new_database(cluster.url))
        assert "errors" not in write_file(server, "before")
        with cluster.frozen():
            with pytest.raises(urllib.error.HTTPError, match="503"):
                urllib.request.urlopen(f"{server.url}/readyz", timeout=PATIENCE_SECONDS)
            for name in ["abandoned", "refused"]:
                assert "The call was not run" in write_file(server, name)["errors"][0]["message"]
            assert "the database has not answered" in (server.home / "serve.log").read_text()
        until("calls to run again", lambda: "errors" not in write_file(server, "after"))
        assert {path.name for path in (server.home / "sandbox").iterdir()} >= {"before", "after"}
        # A first record that was on its way is stored when the server thaws, and Sentinel then corrects it.
        running = '{ toolCalls(status: "RUNNING") { calls { id } } }'
        until("no call to be listed as running", lambda: not server.query(running)["toolCalls"]["calls"])
        assert not any((server.home / "sandbox" / name).exists() for name in ["abandoned", "refused"])
