"""Replicas that share only a database and its keys, as they would on separate machines."""

import secrets
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

from harness import sentinel
from harness.sentinel import Sentinel


class Replicas(ExitStack):
    def __init__(self, folder: Path, config: str) -> None:
        super().__init__()
        self._folder, self._config = folder, config
        self._keys = {"SENTINEL_ADMIN_KEY": secrets.token_hex(16), "SENTINEL_SECRET_KEY": secrets.token_hex(32)}

    def start(self, database_url: str) -> Sentinel:
        """Its data folder is new, so no lock file tells the others of its death: only its lease does."""
        home = Path(mkdtemp(dir=self._folder))
        variables = {"DATABASE_URL": database_url, **self._keys}
        replica = self.enter_context(sentinel.serve(home, self._config, variables))
        # A paused process cannot be asked to end.
        self.callback(replica.process.send_signal, signal.SIGCONT)
        return replica

    def start_together(self, database_url: str, count: int) -> list[Sentinel]:
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(self.start, [database_url] * count))
