"""Waiting on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

PATIENCE_SECONDS = 60

T = TypeVar("T")


def until(what: str, probe: Callable[[], T | None]) -> T:
    """Gives the probe's first true result."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return found
