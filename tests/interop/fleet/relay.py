"""A relay to PostgreSQL that can hang up during a commit, so that its client is left in doubt."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from select import select
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

# The server says this when it is ready for a query and no transaction is open.
IDLE = b"Z\0\0\0\x05I"


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, database_url: str) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.database_port = urlsplit(database_url).port
        self.url = database_url.replace(f":{self.database_port}/", f":{self.server_address[1]}/")
        # The next transaction that sends these bytes is never told that it was committed.
        self.doom: bytes | None = None
        # The next statement with these bytes loses its client, and reaches the server only in `deliver`.
        self.delay: bytes | None = None
        self.delayed: tuple[socket.socket, bytes] | None = None
        # While this is set, a new connection is closed at once.
        self.refuses = False

    def deliver(self) -> bytes:
        """Sends the delayed statement, and returns the server's answer."""
        assert self.delayed
        database, statement = self.delayed
        with database:
            database.sendall(statement)
            answer = b""
            while data := database.recv(65536):
                answer += data
                if answer[:-1].endswith(IDLE[:-1]):
                    break
            return answer


class Connection(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        if self.server.refuses:
            return
        with socket.create_connection(("127.0.0.1", self.server.database_port)) as database, suppress(OSError):
            self.relay(database)

    def relay(self, database: socket.socket) -> None:
        is_doomed = False
        while True:
            [source, *_], _, _ = select([self.request, database], [], [])
            if not (data := source.recv(65536)):
                return
            if source is database:
                if is_doomed and data.endswith(IDLE):
                    return
                self.request.sendall(data)
            elif self.server.delay and self.server.delay in data:
                self.server.delayed, self.server.delay = (database.dup(), data), None
                return
            else:
                if self.server.doom and self.server.doom in data:
                    is_doomed, self.server.doom = True, None
                database.sendall(data)


@contextmanager
def serve(database_url: str) -> Iterator[Relay]:
    with Relay(database_url) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
