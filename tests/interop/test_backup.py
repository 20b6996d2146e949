"""Backing up a running Sentinel, and restoring it elsewhere, as docs/operations.md says."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from fleet import api, witness
from fleet.faults import await_status
from harness import postgres
from harness.sentinel import BINARY
from harness.wait import PATIENCE_SECONDS


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_backup_with_its_keys_restores_history_and_held_calls(serve, postgres_url, tmp_path, kind):
    home = tmp_path / "restored"
    data = home / "data/sentinel"
    data.mkdir(parents=True)
    old, new = ({"DATABASE_URL": postgres.new_database(postgres_url)} if kind == "postgres" else {} for _ in range(2))
    with witness.serve() as upstream:
        original = serve(upstream.config, **old)
        api.ask(original, api.PROPOSE, args={"mark": "before"})
        held = api.ask(original, api.PROPOSE, args={"mark": "held", "held": True})["id"]
        (home / "heads").write_text(original.command("audit", "verify"))
        if kind == "postgres":
            dump = subprocess.check_output(["pg_dump", "--format=custom", "--table=sentinel_*", old["DATABASE_URL"]])
            subprocess.run(["pg_restore", "--no-owner", "--dbname", new["DATABASE_URL"]], input=dump, check=True)
        else:
            with closing(sqlite3.connect(original.home / "data/sentinel/sentinel.db")) as live:
                live.execute("VACUUM INTO ?", [str(data / "sentinel.db")])

        environment = {"HOME": str(home), "XDG_DATA_HOME": str(home / "data"), **new}
        keyless = subprocess.run(
            [BINARY, "audit", "verify"], cwd=home, env=environment, capture_output=True, timeout=PATIENCE_SECONDS
        )
        assert (keyless.returncode, b"secret.key is missing" in keyless.stderr) == (1, True)

        for key in ["secret.key", "admin.key"]:
            shutil.copy(original.home / "data/sentinel" / key, data)
        # Copies of the lock files say at once that the node in the backup is dead, which saves waiting for its lease.
        shutil.copytree(original.home / "data/sentinel/nodes", data / "nodes", dirs_exist_ok=True)
        restored = serve(upstream.config, home=home, **new)
        assert "ok:" in restored.command("audit", "verify", "--heads", "heads")
        assert [call["status"] for call in api.calls(restored)] == ["PENDING", "EXECUTED"]
        api.ask(restored, api.APPROVE, id=held)
        await_status(restored, api.CALL, held, "EXECUTED")
        assert len(upstream.executions["held"]) == 1
