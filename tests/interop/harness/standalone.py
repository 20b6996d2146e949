"""A client of `sentinel sandbox` or `sentinel pets` that leaves the process, its input and its signals to the test."""

import json
import queue
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from .wait import PATIENCE_SECONDS


class Standalone:
    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self.process, self.log = process, log
        self._ids = count(1)
        self._lines: queue.Queue[str] = queue.Queue()
        self._replies: dict[int, Any] = {}
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put("")

    def initialize(self) -> None:
        client = {"name": "test", "version": "1"}
        self.greeting = self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.write(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}))

    def write(self, line: str) -> None:
        print(line, file=self.process.stdin, flush=True)

    def send(self, method: str, **params: Any) -> int:
        number = next(self._ids)
        self.write(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
        return number

    def reply_to(self, number: int) -> Any:
        while number not in self._replies:
            line = self._lines.get(timeout=PATIENCE_SECONDS)
            assert line, "sentinel ended without an answer"
            message = json.loads(line)
            self._replies[message.get("id")] = message
        return self._replies.pop(number)

    def ask(self, method: str, **params: Any) -> Any:
        reply = self.reply_to(self.send(method, **params))
        assert "result" in reply, reply
        return reply["result"]

    def call(self, tool: str, /, **arguments: Any) -> Any:
        return self.ask("tools/call", name=tool, arguments=arguments)

    def end(self, signal: int | None = None) -> int:
        """Sends the signal, or else ends its input, and gives the exit code."""
        assert self.process.stdin
        if signal:
            self.process.send_signal(signal)
        else:
            with suppress(BrokenPipeError):
                self.process.stdin.close()
        return self.process.wait(PATIENCE_SECONDS)


@contextmanager
def start(command: Sequence[str], **options: Any) -> Iterator[Standalone]:
    with tempfile.NamedTemporaryFile(prefix="sentinel-log-") as log:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, encoding="utf-8", **options)
        server = Standalone(process, Path(log.name))
        try:
            server.initialize()
            yield server
        finally:
            try:
                server.end()
            finally:
                process.kill()
                # pytest shows this for a test that failed.
                print(server.log.read_text())
