import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.sentinel import BINARY

pytest.register_assert_rewrite("sandbox.account")

from .account import Account  # noqa: E402


@pytest.fixture(scope="session")
def commons():
    """A folder that every user can reach, as pytest's own is not, with the binary in it."""
    with tempfile.TemporaryDirectory(prefix="sentinel-sandbox-") as name:
        folder = Path(name).resolve()
        folder.chmod(0o755)
        try:
            os.link(BINARY, folder / "sentinel")
        except OSError:
            shutil.copy(BINARY, folder / "sentinel")
        yield folder


@pytest.fixture(scope="session", params=["root", "ordinary"])
def user(request):
    if os.geteuid() == 0:
        return pwd.getpwnam("root" if request.param == "root" else "nobody")
    if request.param == "root":
        pytest.skip("the sandbox is tested as root only when the tests run as root")
    return pwd.getpwuid(os.geteuid())


def new_account(commons, user):
    account = Account(commons / "sentinel", user, Path(tempfile.mkdtemp(dir=commons)))
    account.own(account.home)
    return account


@pytest.fixture
def account(commons, user):
    """For a test that starts a sandbox of its own."""
    return new_account(commons, user)


@pytest.fixture
def anyone(commons):
    """The same, where it does not matter who the user is."""
    return new_account(commons, pwd.getpwuid(os.geteuid()))


@pytest.fixture(scope="module")
def sandbox(commons, user):
    with new_account(commons, user).sandbox(MADE_UP_VARIABLE="made-up-value") as running:
        yield running


@pytest.fixture
def folder(sandbox):
    """Its user could change everything in it, but for the sandbox."""
    folder = sandbox.account.new_folder()
    sandbox.account.write(folder / "a", "one\ntwo\n")
    return folder
