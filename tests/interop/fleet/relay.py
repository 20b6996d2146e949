"""A relay to PostgreSQL that can hang up just as a commit has succeeded, so that its client is left in doubt."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

COMMITTED = b"C\0\0\0\x0bCOMMIT\0"


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, database_url: str) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.database_port = urlsplit(database_url).port
        self.url = database_url.replace(f":{self.database_port}/", f":{self.server_address[1]}/")
        # The next transaction that sends these bytes is never told that it was committed.
        self.doom: bytes | None = None


class Connection(BaseRequestHandler):
    server: Relay
    is_doomed = False

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.database_port)) as database, suppress(OSError):
            threading.Thread(target=self.forward, args=[database], daemon=True).start()
            while (data := database.recv(65536)) and not (self.is_doomed and COMMITTED in data):
                self.request.sendall(data)

    def forward(self, database: socket.socket) -> None:
        with suppress(OSError):
            while data := self.request.recv(65536):
                if self.server.doom and self.server.doom in data:
                    self.is_doomed, self.server.doom = True, None
                database.sendall(data)
            database.shutdown(socket.SHUT_WR)


@contextmanager
def serve(database_url: str) -> Iterator[Relay]:
    with Relay(database_url) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
