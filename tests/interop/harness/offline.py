"""Runs a program in a network namespace that has only loopback."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

INTEROP_FOLDER = Path(__file__).parent.parent


def run(command: Sequence[str | Path], timeout: float, variables: Mapping[str, str] = {}) -> str:
    """Gives all that it printed. It must succeed, and all that it starts ends with it."""
    namespace = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc"]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    ended = subprocess.run(
        [*namespace, "--die-with-parent", *command],
        env={**environment, "PYTHONPATH": str(INTEROP_FOLDER), **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
    assert ended.returncode == 0, ended.stdout
    return ended.stdout
