"""npm's @open-pets/client keeps the stand-in honest, and shows what Sentinel must send."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from harness.wait import PATIENCE_SECONDS

from .app import REACTIONS


def on_the_wire(app):
    """The first accepted request of each method, but for what differs from run to run."""
    requests = {}
    for request, code in app.history:
        if not code and request["method"] != "lease.heartbeat":
            # The npm client is from before the app took these two.
            params = {
                key: value for key, value in request["params"].items() if key not in ("clientPid", "sessionNonce")
            }
            params |= {"leaseId": "any"} if "leaseId" in params else {}
            requests.setdefault(request["method"], request | {"id": len(request["id"]), "params": params})
    return requests


@pytest.mark.parametrize("over_tcp", [False, True], ids=["unix", "tcp"])
def test_sentinel_sends_what_the_npm_client_sends(app, pets, over_tcp):
    app.start(over_tcp)
    environment = os.environ | {"OPENPETS_DISCOVERY_FILE": str(app.discovery)}
    command = ["node", Path(__file__).with_name("client.mjs")]
    seen = json.loads(subprocess.check_output(command, env=environment, timeout=PATIENCE_SECONDS))
    lease = seen["lease"]["leaseId"]
    assert seen["reactions"] == REACTIONS
    assert (seen["status"]["leaseActive"], seen["status"]["actualTargetPetId"]) == (True, "tux")
    assert seen["reacted"] == {"ok": True, "shown": True, "reaction": "waving", "leaseId": lease}
    assert (seen["said"]["shown"], seen["renewed"]["leaseId"]) == (True, lease)
    assert (seen["released"], seen["afterwards"]) == ({"released": True}, "unknown_lease")
    theirs = on_the_wire(app)
    assert len(theirs) == 5

    app.history.clear()
    server = pets("--pet", "tux")
    server.call("openpets_status")
    server.call("openpets_react", reaction="waving")
    server.call("openpets_say", message="Hello", reaction="success")
    server.end()
    assert on_the_wire(app) == theirs
