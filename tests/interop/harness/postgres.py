"""A throwaway PostgreSQL server on loopback."""

import os
import pwd
import secrets
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .wait import PATIENCE_SECONDS, until


class Cluster:
    """It can be stopped, and started again at the same address."""

    def __init__(self, folder: str) -> None:
        self._owner: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            self._owner |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        password = secrets.token_hex(16)
        Path(folder, "password").write_text(password)
        Path(folder, "password").chmod(0o644)
        login = ["--username=sentinel", "--pwfile=password", "--auth=scram-sha-256"]
        layout = ["--encoding=UTF8", "--no-locale", "--no-sync", "data"]
        subprocess.run(["initdb", *login, *layout], check=True, **self._owner)
        self._port = str(_free_port())
        self._server: subprocess.Popen[bytes] | None = None
        # A superuser's, who may create databases.
        self.url = f"postgres://sentinel:{password}@127.0.0.1:{self._port}/postgres"

    def start(self) -> None:
        address = ["-h", "127.0.0.1", "-p", self._port]
        settings = ["--unix_socket_directories=", "--fsync=off", "--max_connections=500"]
        server = self._server = subprocess.Popen(["postgres", "-D", "data", *address, *settings], **self._owner)

        def is_ready() -> bool:
            assert server.poll() is None, "postgres ended as it started"
            return subprocess.run(["pg_isready", "--quiet", *address]).returncode == 0

        until("postgres to accept connections", is_ready)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Its processes are stopped, so connections stay open and nothing is answered."""
        assert self._server
        self._server.send_signal(signal.SIGSTOP)
        listed = subprocess.check_output(["pgrep", "--parent", str(self._server.pid)])
        children = [int(pid) for pid in listed.split()]
        try:
            for pid in children:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in [*children, self._server.pid]:
                os.kill(pid, signal.SIGCONT)

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGINT is an orderly end, and SIGQUIT a crash."""
        if self._server:
            self._server.send_signal(how)
            self._server.wait(PATIENCE_SECONDS)


@contextmanager
def cluster() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="sentinel-postgres-") as folder:
        running = Cluster(folder)
        try:
            running.start()
            yield running
        finally:
            running.stop()


@contextmanager
def serve() -> Iterator[str]:
    """Gives the URL of a superuser, who may create databases."""
    with cluster() as running:
        yield running.url


def new_database(url: str) -> str:
    """Gives the URL of an empty database on the same server."""
    name = f"test_{secrets.token_hex(8)}"
    subprocess.run(["createdb", "--maintenance-db", url, name], check=True)
    return f"{url.rpartition('/')[0]}/{name}"


def sql(url: str, command: str) -> str:
    """Gives the rows that the command returns, as text."""
    return subprocess.check_output(["psql", "--no-psqlrc", "--tuples-only", "--command", command, url], text=True)


@contextmanager
def session(url: str) -> Iterator[Callable[[str], str]]:
    """Gives a function that sends a command on one connection, and returns the next line of output."""
    psql = ["psql", "--no-psqlrc", url]
    with subprocess.Popen(psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:

        def send(command: str) -> str:
            assert process.stdout
            print(f"{command};", file=process.stdin)
            return str(process.stdout.readline()).strip()

        yield send


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
