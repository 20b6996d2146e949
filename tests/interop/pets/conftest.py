import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import standalone
from harness.sentinel import BINARY

from .app import App


@pytest.fixture
def app(tmp_path):
    """Not yet started. Clients accept a socket only in a folder that is named like this."""
    with tempfile.TemporaryDirectory(prefix="openpets-", dir="/tmp") as sockets:
        app = App(tmp_path / "ipc.json", Path(sockets))
        yield app
        app.stop()


@pytest.fixture
def pets(app, tmp_path):
    """Starts `sentinel pets`, until the test ends."""
    with ExitStack() as running:

        def start(*flags, **variables):
            usual = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OPENPETS_DISCOVERY_FILE": str(app.discovery)}
            return running.enter_context(standalone.start([BINARY, "pets", *flags], env=usual | variables))

        yield start
