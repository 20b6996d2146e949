"""Sentinel as process 1, as it is in a container. Linux only, since it takes a PID namespace."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil

from harness import sentinel
from harness.wait import PATIENCE_SECONDS, until

AS_PROCESS_ONE = ["unshare", "--pid", "--fork", "--user", "--map-root-user", "--mount-proc", "--kill-child"]
ORPHANS = 3
# Each subshell ends at once, which leaves its `sleep` to process 1.
LEAVES_ORPHANS = "(sleep 600 &); " * ORPHANS + "exec mcp-server-time --local-timezone UTC"
CONFIG = f'[servers.time]\ncommand = "sh"\nargs = ["-c", {json.dumps(LEAVES_ORPHANS)}]\n'


def test_an_upstreams_orphans_are_reaped_and_sigterm_is_passed_on(tmp_path: Path) -> None:
    with sentinel.serve(tmp_path / "home", CONFIG, {}, launcher=AS_PROCESS_ONE) as running:
        [init] = psutil.Process(running.process.pid).children()

        def adopted() -> list[psutil.Process]:
            return [child for child in init.children() if child.name() == "sleep"]

        until("the orphans to be adopted", lambda: len(adopted()) == ORPHANS)
        for orphan in adopted():
            orphan.kill()
        # A defunct process would stay on the list.
        until("the orphans to be reaped", lambda: not adopted())
        running.await_servers()
        init.send_signal(signal.SIGTERM)
        assert running.process.wait(PATIENCE_SECONDS) == 0


def test_a_failure_keeps_its_exit_code(tmp_path: Path) -> None:
    command = [*AS_PROCESS_ONE, sentinel.BINARY, "mcp", "--harness", "custom"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    ended = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=PATIENCE_SECONDS)
    assert (ended.returncode, b"--mcp-config" in ended.stderr) == (1, True)
