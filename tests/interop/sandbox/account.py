"""A user with a made-up home folder, and the sandbox as that user runs it."""

import json
import os
import pwd
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import standalone
from harness.wait import PATIENCE_SECONDS, until

# An ordinary user may be unable to reach the Python that runs the tests.
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
CONFIG = ".config/sentinel/sentinel.toml"


def contents(folder: Path) -> dict[str, tuple[int, bytes | None]]:
    """The mode and the bytes of everything in it."""
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.read_bytes() if path.is_file() else None)
        for path in folder.rglob("*")
    }


@dataclass
class Account:
    binary: Path
    user: pwd.struct_passwd
    home: Path

    def own(self, path: Path) -> Path:
        os.lchown(path, self.user.pw_uid, self.user.pw_gid)
        return path

    def new_folder(self) -> Path:
        return self.own(Path(tempfile.mkdtemp(dir=self.home)))

    def write(self, name: str | Path, text: str) -> Path:
        """Makes the folders too. A relative name starts from the home folder."""
        path = self.home / name
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir()
                self.own(folder)
        path.write_text(text)
        return self.own(path)

    def process_options(self, **variables: str) -> dict[str, Any]:
        options: dict[str, Any] = {"cwd": self.home, "env": {"PATH": SYSTEM_PATH, "HOME": str(self.home), **variables}}
        if self.user.pw_uid != os.geteuid():
            options |= {"user": self.user.pw_uid, "group": self.user.pw_gid, "extra_groups": []}
        return options

    def command(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.binary, *arguments],
            input="",
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            **self.process_options(**variables),
        )

    def python(self, script: str, folder: Path) -> str:
        """The output of the script with no sandbox around it."""
        command = ["python3", "-uXutf8", "-c", "import os, subprocess\n" + textwrap.dedent(script)]
        options: dict[str, Any] = self.process_options() | {"cwd": folder}
        return str(subprocess.check_output(command, encoding="utf-8", timeout=PATIENCE_SECONDS, **options))

    @contextmanager
    def sandbox(self, *arguments: str, **variables: str) -> Iterator["Sandbox"]:
        command = [str(self.binary), "sandbox", *arguments]
        with standalone.start(command, **self.process_options(**variables)) as server:
            yield Sandbox(self, server)


@dataclass
class Sandbox:
    account: Account
    server: standalone.Standalone

    def call(self, tool: str, /, **arguments: Any) -> Any:
        reply = self.server.call(tool, **arguments)
        assert not reply.get("isError"), reply
        [block] = reply["content"]
        return json.loads(block["text"])

    def run(self, script: str, folder: Path | None = None, **arguments: str) -> Any:
        """The script finds `os` and `subprocess` imported."""
        opening = f"import os, subprocess; os.chdir({str(folder or self.account.home)!r})\n"
        return self.call("sandbox_run", script=opening + textwrap.dedent(script), **arguments)

    def shell(self, line: str, folder: Path | None = None, **arguments: str) -> Any:
        return self.run(f"raise SystemExit(subprocess.call({line!r}, shell=True))", folder, **arguments)

    def output(self, script: str, folder: Path | None = None, **arguments: str) -> str:
        reply = self.run(script, folder, **arguments)
        assert (reply["status"], reply.get("exit_code")) == ("success", 0), reply
        return str(reply["stdout"])

    def hold(self, script: str, folder: Path | None = None) -> str:
        reply = self.run(script, folder)
        assert (reply["status"], reply.get("dry_run_exit_code")) == ("pending_approval", 0), reply
        return str(reply["session_id"])

    def result(self, session: str) -> Any:
        return self.call("session_result", session_id=session)

    def outcome(self, session: str) -> Any:
        until("the session to end", lambda: self.result(session)["status"] not in ("pending", "approved"))
        return self.result(session)

    def approve(self, session: str) -> Any:
        ended = self.account.command("approvals", "approve", session)
        print(ended.stdout, ended.stderr)
        outcome = self.outcome(session)
        assert (ended.returncode == 0) == (outcome["status"] == "executed"), outcome
        return outcome

    def resource(self, path: str) -> Any:
        [content] = self.server.ask("resources/read", uri=f"sandbox://{path}")["contents"]
        assert content["mimeType"] == "application/json"
        return json.loads(content["text"])
