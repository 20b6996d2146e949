"""A reverse proxy that serves a site under a path, WebSockets included, and strips that path."""

import re
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


@contextmanager
def serve(site: str, prefix: str) -> Iterator[str]:
    """Gives the site's new URL. A request outside the prefix reaches a path that does not exist."""

    def strip(request_line: re.Match[bytes]) -> bytes:
        method, path = request_line.groups()
        is_inside = path.startswith(f"{prefix}/".encode())
        return method + (path[len(prefix) :] if is_inside else b"/outside/the/prefix")

    class Relay(BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", urlsplit(site).port or 80)) as upstream, suppress(OSError):
                while True:
                    [source, *_] = select.select([self.request, upstream], [], [])[0]
                    if not (data := source.recv(65536)):
                        return
                    if source is upstream:
                        self.request.sendall(data)
                    else:
                        upstream.sendall(re.sub(rb"\A([A-Z]+ )(/\S*)", strip, data))

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}{prefix}"
        finally:
            server.shutdown()
