"""The official conformance suite, through Sentinel, with the fixture server behind it."""

import json
import re
import subprocess

import pytest

from fixture import server


def scenarios(folder):
    """The checks of each scenario that ran."""
    return {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", file.parent.name)[1]: json.loads(file.read_text())
        for file in folder.glob("*/checks.json")
    }


@pytest.mark.parametrize(
    ("revision", "scored", "unscored", "without_verdict"),
    [("2025-11-25", 30, 3, ["server-sse-polling"]), ("2026-07-28", 37, 13, ["tasks-status-notifications"])],
)
def test_every_scenario_passes(serve, tmp_path, revision, scored, unscored, without_verdict):
    with server.serve() as url:
        sentinel = serve(f'[policy]\ndefault = "ALLOW"\n[servers.fixture]\nurl = "{url}"\nprefix = ""\n')
        options = ["--url", sentinel.mcp_url, "--requirements", revision, "-o", tmp_path / "results"]
        ended = subprocess.run(["conformance", "server", *options], capture_output=True, text=True, timeout=600)
    ran = scenarios(tmp_path / "results")
    failures = [
        f"{name}: {check['id']}: {check.get('errorMessage')}"
        for name, checks in ran.items()
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    assert not failures, "\n".join(failures)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert f"Not scored for {revision}: {unscored} scenario(s) run, 0 failing" in ended.stdout
    assert len(ran) == scored + unscored
    idle = [name for name, checks in ran.items() if all(check["status"] != "SUCCESS" for check in checks)]
    assert idle == without_verdict
