"""Real servers, and their launchers, end with Sentinel."""

import signal

import psutil
import pytest

from harness import servers
from harness.wait import PATIENCE_SECONDS, until


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def running(program, processes):
    [process] = [process for process in processes if any(word.endswith(f"/{program}") for word in process.cmdline())]
    return process


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda ending: ending.name)
@pytest.mark.parametrize("is_frozen", [False, True], ids=["responsive", "frozen"])
def test_nothing_is_left_running(serve, documents, ending, is_frozen):
    sentinel = serve(servers.filesystem_behind_npx(documents) + servers.TIME)
    descendants = psutil.Process(sentinel.process.pid).children(recursive=True)
    files, time = running("mcp-server-filesystem", descendants), running("mcp-server-time", descendants)
    assert files.ppid() != sentinel.process.pid, "npx should have put the server further down"
    try:
        if is_frozen:  # A responsive server ends by itself when its input closes.
            files.suspend()
            time.suspend()
        sentinel.process.send_signal(ending)
        sentinel.process.wait(PATIENCE_SECONDS)
        until("every descendant to end", lambda: not any(map(is_alive, descendants)))
    finally:
        for survivor in filter(is_alive, descendants):
            survivor.kill()
