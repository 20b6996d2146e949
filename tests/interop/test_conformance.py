"""The official conformance suite, with Sentinel as the server and as the client."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fixture import server
from harness import offline
from harness.servers import NODE_FOLDER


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


@pytest.mark.parametrize(("revision", "scored"), [("2025-11-25", 18), ("2026-07-28", 32)])
def test_every_scored_client_scenario_passes(tmp_path, revision, scored):
    requirements = Path(NODE_FOLDER, "node_modules/@modelcontextprotocol/conformance/requirements", f"{revision}.yaml")
    names = yaml.safe_load(requirements.read_text())["client"]
    assert len(names) == scored
    driver = f"{sys.executable} -m clients.conformance"
    options = ["--command", driver, "--requirements", revision, "--timeout", "300000", "-o", tmp_path]
    # The suite listens on every interface.
    offline.run(["conformance", "client", *options], timeout=600)
    for name in names:
        [file] = tmp_path.glob(f"**/{name}-2*/checks.json")
        checks = json.loads(file.read_text())
        problems = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
        assert not problems, (name, problems)
        assert any(check["status"] == "SUCCESS" for check in checks), name
