"""The real binary, in a home folder of its own."""

import json
import os
import re
import subprocess
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .wait import PATIENCE_SECONDS, until

BINARY = os.environ["INTEROP_BINARY"]


@dataclass
class Sentinel:
    home: Path
    environment: Mapping[str, str]
    process: subprocess.Popen[bytes]
    url: str

    @property
    def mcp_url(self) -> str:
        return f"{self.url}/mcp"

    @property
    def graphql_url(self) -> str:
        return f"{self.url}/graphql"

    @property
    def admin_headers(self) -> dict[str, str]:
        key = self.environment.get("SENTINEL_ADMIN_KEY") or (self.home / "data/sentinel/admin.key").read_text().strip()
        return {"Authorization": f"Bearer {key}"}

    @property
    def console_link(self) -> str:
        log = self.home / "serve.log"
        return until("the console's link", lambda: re.search(r"Console: (\S+)\n", log.read_text()))[1]

    def query(self, document: str, variables: Mapping[str, Any] = {}, key: str | None = None) -> Any:
        """Runs GraphQL with the key or as the admin, and gives its data."""
        headers = {"Content-Type": "application/json", **self.admin_headers}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        body = json.dumps({"query": document, "variables": variables}).encode()
        request = urllib.request.Request(self.graphql_url, body, headers)
        with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as response:
            reply = json.load(response)
        assert "errors" not in reply, reply
        return reply["data"]

    def command(self, *arguments: str) -> str:
        """Runs a command that must succeed, as the operator would in another terminal, and gives its output."""
        ended = subprocess.run(
            [BINARY, *arguments],
            cwd=self.home,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    def held_call_id(self) -> str:
        """Waits for the one call that needs approval."""
        [call] = until("a held call", lambda: self.query("{ pendingApprovals { id } }")["pendingApprovals"])
        return str(call["id"])

    def await_servers(self) -> None:
        def settled() -> bool:
            servers = self.query("{ mcpServers { name state error stderrTail needsLogin } }")["mcpServers"]
            servers = [server for server in servers if not server["needsLogin"]]
            assert all(server["state"] != "DOWN" for server in servers), servers
            # A server that starts on demand is idle until its first use.
            return all(server["state"] in ("READY", "IDLE") for server in servers)

        until("every server to be ready", settled)


@contextmanager
def serve(
    home: Path,
    config: str | None,
    variables: Mapping[str, str],
    launcher: Sequence[str] = (),
    awaits_servers: bool = True,
) -> Iterator[Sentinel]:
    home.mkdir(exist_ok=True)
    if config is not None:
        (home / "sentinel.toml").write_text(config)
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_DATA_HOME": str(home / "data"), **variables}
    log = home / "serve.log"
    with log.open("wb") as stderr:
        command = [*launcher, BINARY, "serve", "--port", "0"]
        process = subprocess.Popen(
            command, cwd=home, env=environment, stdin=subprocess.DEVNULL, stdout=stderr, stderr=stderr
        )

    def announcement() -> re.Match[str] | None:
        assert process.poll() is None, "sentinel ended before it listened"
        return re.search(r"listening on (http://127\.0\.0\.1:\d+)\D", log.read_text())

    try:
        sentinel = Sentinel(home, environment, process, until("sentinel to listen", announcement)[1])
        if awaits_servers:
            sentinel.await_servers()
        yield sentinel
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()
            # pytest shows this for a test that failed.
            print(log.read_text())
