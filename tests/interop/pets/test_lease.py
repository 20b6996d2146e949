"""The lease, as the app comes and goes."""

import os
import signal
import subprocess

import pytest

from harness.sentinel import BINARY
from harness.wait import PATIENCE_SECONDS, until

from .replies import facts, failure


@pytest.mark.parametrize("sent", [None, signal.SIGINT, signal.SIGTERM])
def test_the_lease_is_taken_unasked_and_released_at_the_end(app, tmp_path, sent):
    app.start()
    variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OPENPETS_DISCOVERY_FILE": str(app.discovery)}
    with subprocess.Popen([BINARY, "pets"], env=variables, stdin=subprocess.PIPE) as process:
        [lease] = until("a lease", lambda: list(app.leases))
        if sent:
            process.send_signal(sent)
        else:
            process.stdin.close()
        assert process.wait(PATIENCE_SECONDS) == 0
    assert app.accepted("lease.acquire")[0]["clientPid"] == process.pid
    assert app.accepted("lease.release") == [{"leaseId": lease}]


def test_an_app_that_starts_late_gets_a_lease_and_heartbeats(app, pets):
    server = pets()
    status = facts(server, "status")
    assert "not running" in status.pop("unavailableReason")
    assert status == {"ok": False, "appRunning": False, "usingDefaultPet": True, "routingImplemented": True}
    refused = failure(server, "say", message="Hello")
    assert "no lease" in refused
    assert "/" not in refused

    app.start()
    status = facts(server, "status")
    assert (status["ok"], status["actualTargetPetId"]) == (True, "builtin")
    assert facts(server, "say", message="Hello")["result"]["shown"]
    [lease] = app.leases
    assert until("a heartbeat", lambda: app.accepted("lease.heartbeat"))[0] == {"leaseId": lease}


def test_a_late_app_is_found_without_a_call(app, pets):
    assert not facts(pets(), "status")["appRunning"]
    app.start()
    until("a lease", lambda: app.leases)


def test_an_app_that_restarts_with_a_new_token_is_followed(app, pets):
    app.start()
    server = pets()
    assert facts(server, "react", reaction="working")["result"]["shown"]
    app.crash()
    refused, status = failure(server, "react", reaction="idle"), facts(server, "status")
    assert (status["ok"], status["appRunning"]) == (False, False)
    assert "/" not in refused + status["unavailableReason"]

    app.start(over_tcp=True)
    assert facts(server, "react", reaction="idle")["result"]["shown"]
    first, second = app.accepted("lease.acquire")
    assert first == second
    assert "invalid_token" not in [code for _, code in app.history]


def test_an_expired_lease_is_replaced_once_for_all_callers(app, pets):
    app.start()
    server = pets()
    old = facts(server, "status")["leaseId"]
    app.expire_leases()
    status = facts(server, "status")
    assert [status[key] for key in ("ok", "leaseActive", "leaseId", "staleReason")] == [
        False,
        False,
        old,
        "unknown_lease",
    ]
    assert len(app.accepted("lease.acquire")) == 1

    reactions = ["editing", "running", "testing", "waving"]
    sent = [server.send("tools/call", name="openpets_react", arguments={"reaction": name}) for name in reactions]
    assert all(server.reply_to(number)["result"]["structuredContent"]["result"]["shown"] for number in sent)
    assert sorted(params["reaction"] for params in app.accepted("pet.react")) == reactions
    assert len(app.accepted("lease.acquire")) == 2
    assert [facts(server, "status")["leaseId"]] == list(app.leases)


def test_a_request_is_sent_again_only_once(app, pets):
    attempts = []

    def refuse():
        attempts.append("pet.react")
        return b'{"id": null, "ok": false, "error": {"code": "unknown_lease", "message": "Unknown lease"}}\n'

    app.faults["pet.react"] = refuse
    app.start()
    assert "unknown_lease" in failure(pets(), "react", reaction="idle")
    assert len(attempts) == 2
