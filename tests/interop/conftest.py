from contextlib import ExitStack
from itertools import count

import pytest

pytest.register_assert_rewrite("harness")

from harness import postgres, sentinel  # noqa: E402


@pytest.fixture(autouse=True)
def no_proxy_for_loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def serve(tmp_path):
    """Starts `sentinel serve` with this config and these variables, until the test ends."""
    numbers = count()
    with ExitStack() as running:

        def start(config=None, home=None, **variables):
            home = home or tmp_path / f"home{next(numbers)}"
            return running.enter_context(sentinel.serve(home, config, variables))

        yield start


@pytest.fixture
def documents(tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    return folder


@pytest.fixture(scope="session")
def postgres_url():
    with postgres.serve() as url:
        yield url
