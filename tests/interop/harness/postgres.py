"""A throwaway PostgreSQL server on loopback."""

import os
import pwd
import secrets
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .wait import PATIENCE_SECONDS, until


@contextmanager
def serve() -> Iterator[str]:
    """Gives the URL of a superuser, who may create databases."""
    with tempfile.TemporaryDirectory(prefix="sentinel-postgres-") as folder:
        owner: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            owner |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        password = secrets.token_hex(16)
        Path(folder, "password").write_text(password)
        Path(folder, "password").chmod(0o644)
        login = ["--username=sentinel", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run(["initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync", "data"], check=True, **owner)

        port = str(_free_port())
        address = ["-h", "127.0.0.1", "-p", port]
        settings = ["--unix_socket_directories=", "--fsync=off", "--max_connections=500"]
        server = subprocess.Popen(["postgres", "-D", "data", *address, *settings], **owner)

        def is_ready() -> bool:
            assert server.poll() is None, "postgres ended as it started"
            return subprocess.run(["pg_isready", "--quiet", *address]).returncode == 0

        try:
            until("postgres to accept connections", is_ready)
            yield f"postgres://sentinel:{password}@127.0.0.1:{port}/postgres"
        finally:
            server.send_signal(signal.SIGINT)
            server.wait(PATIENCE_SECONDS)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
