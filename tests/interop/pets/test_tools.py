"""The three tools of `sentinel pets`, their rules and their errors."""

import json
import subprocess
import threading
import time

import pytest

from harness.sentinel import BINARY
from harness.wait import PATIENCE_SECONDS, until

from .app import REACTIONS
from .replies import facts, failure

THROTTLED = {"ok": True, "shown": False, "reason": "throttled"}


def test_the_tools_and_their_instructions(pets):
    server = pets()
    assert "openpets_status first" in server.greeting["instructions"]
    tools = {tool["name"]: tool for tool in server.ask("tools/list")["tools"]}
    hints = {name: (tool["title"], tool["annotations"]) for name, tool in tools.items()}
    assert hints == {
        "openpets_status": ("OpenPets Status", {"readOnlyHint": True, "idempotentHint": True}),
        "openpets_react": ("OpenPets React", {"readOnlyHint": False, "idempotentHint": False}),
        "openpets_say": ("OpenPets Say", {"readOnlyHint": False, "idempotentHint": False}),
    }
    assert tools["openpets_react"]["inputSchema"]["properties"]["reaction"]["enum"] == REACTIONS


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {}),
        (["--pet= tux "], {"configuredPetId": "tux", "actualTargetPetId": "tux", "usingDefaultPet": False}),
        (["--pet", "absent"], {"configuredPetId": "absent", "fallbackReason": "pet_not_installed"}),
    ],
)
def test_status_names_the_pet(app, pets, flags, expected):
    app.start()
    status = facts(pets(*flags), "status")
    [(lease_id, lease)] = app.leases.items()
    usual = {"ok": True, "appRunning": True, "routingImplemented": True, "usingDefaultPet": True, "leaseActive": True}
    usual |= {"leaseId": lease_id, "actualTargetPetId": "builtin", "actualTargetPetName": lease["actualTargetPetName"]}
    assert status == usual | expected


def test_the_pet_reacts_and_speaks(app, pets):
    app.start()
    server = pets()
    shown = {"ok": True, "shown": True}
    reacted = facts(server, "react", reaction="testing", unknown="ignored")
    assert reacted == {"ok": True, "reaction": "testing", "result": shown | {"reaction": "testing"}}
    assert facts(server, "say", message=f"  {'é' * 140}\n") == {"ok": True, "result": shown}
    [lease] = app.leases
    assert app.accepted("pet.react") == [{"reaction": "testing", "leaseId": lease}]
    assert app.accepted("pet.say") == [{"message": "é" * 140, "leaseId": lease}]
    app.is_paused = True
    assert facts(server, "react", reaction="idle")["result"]["reason"] == "paused"


BAD_MESSAGES = {
    "1 to 140": ["", " ", "x" * 141, "🙂" * 71],
    "single line": ["a\nb", "a\rb"],
    "code": ["```", "<script", "a => b", "malfunction found", "ok, let me look"],
    "URL or path": ["see https://x", "awww. nice", "C:\\x", "on 1/2/2031"],
    "secret": ["Fixed the tokenizer", "API_KEY", "passwd", "begin rsa private key"],
    "must be a string": [None, 7],
}


def test_bad_input_names_its_rule_and_never_reaches_the_app(app, pets):
    app.start()
    server = pets()
    for rule, messages in BAD_MESSAGES.items():
        for message in messages:
            assert rule in failure(server, "say", message=message), message
    for tool, arguments in [("react", {}), ("react", {"reaction": "Idle"}), ("say", {"message": "a", "reaction": 1})]:
        assert "(-32602): reaction must be one of idle," in failure(server, tool, **arguments)
    assert not any(request["method"].startswith("pet.") for request, _ in app.history)
    assert facts(server, "say", message="Let me look")["result"]["shown"]


def test_cool_downs(app, pets):
    app.start()
    server, began = pets(), time.monotonic()
    calls = [("react", {"reaction": "working"})] * 2 + [("react", {"reaction": "idle"})]
    calls += [("say", {"message": "One"}), ("say", {"message": "Two"})]
    # Sent together, so that a slow machine cannot let a cool-down pass between them.
    sent = [server.send("tools/call", name=f"openpets_{tool}", arguments=arguments) for tool, arguments in calls]
    results = [server.reply_to(number)["result"]["structuredContent"]["result"] for number in sent]
    assert [results[:2].count(THROTTLED), results[2]["shown"], results[3:].count(THROTTLED)] == [1, True, 1]
    assert (len(app.accepted("pet.react")), len(app.accepted("pet.say"))) == (2, 1)

    until("the next message", lambda: facts(server, "say", message="Three")["result"]["shown"])
    assert time.monotonic() - began >= 3
    until("the same reaction", lambda: facts(server, "react", reaction="working")["result"]["shown"])
    assert time.monotonic() - began >= 10
    # That was long enough for the lease to have been renewed, rather than taken anew.
    assert app.accepted("lease.heartbeat")[0] == {"leaseId": next(iter(app.leases))}
    assert len(app.accepted("lease.acquire")) == 1


def refusal(message):
    return json.dumps({"id": None, "ok": False, "error": {"code": "internal_error", "message": message}}).encode()


def test_no_error_shows_a_path_or_a_token(app, pets):
    app.start()
    server = pets()
    replies = {
        refusal(f"cannot open {app.endpoint}"): "OpenPets is unavailable",
        refusal(f"expected {app.token}"): "OpenPets is unavailable",
        refusal(""): "OpenPets is unavailable",
        refusal("asleep" + "z" * 500): "asleep" + "z" * 154,
        f"not JSON {app.token} {app.endpoint}".encode(): "not valid",
        json.dumps({"ok": True, "result": {"padding": "x" * 20_000}}).encode(): "too large",
        b"": "closed the connection",
    }
    for reply, expected in replies.items():
        app.faults = dict.fromkeys(["pet.say", "status"], lambda reply=reply: reply and reply + b"\n")
        # A request that failed starts no cool-down.
        said, status = failure(server, "say", message="Hello"), server.call("openpets_status")
        assert expected in said
        assert expected in status["structuredContent"]["unavailableReason"]
        for secret in ["/", app.token, "z" * 155]:
            assert secret not in said + json.dumps(status)
    assert app.token not in server.log.read_text()


def test_an_app_that_never_answers_is_given_up_on(app, pets):
    over = threading.Event()
    app.faults["pet.react"] = lambda: b"" if over.wait(PATIENCE_SECONDS) else b"late"
    app.start()
    try:
        assert "did not answer in time" in failure(pets(), "react", reaction="idle")
    finally:
        over.set()


def test_a_bad_discovery_file_leads_nowhere(app, pets):
    server = pets()
    facts(server, "status")
    app.start(socket_name="other.sock")
    assert "discovery file is not valid" in failure(server, "react", reaction="idle")
    app.stop()
    assert app.history == []

    app.start(over_tcp=True)
    changes = [
        {"endpoint": app.endpoint.replace("127.0.0.1", "localhost")},
        {"protocol": "other"},
        {"protocolVersion": 2},
        {"token": "short"},
        {"pid": 0},
        {"appVersion": None},
        {"platform": "other"},
        {"padding": "x" * 16_384},
    ]
    for change in changes:
        app.announce(**change)
        assert "discovery file is not valid" in facts(server, "status")["unavailableReason"], change
    app.announce(platform="win32")
    assert facts(server, "react", reaction="idle")["result"]["shown"]


@pytest.mark.parametrize(
    ("mode", "place"), [(0o700, "run/openpets/ipc.json"), (0o755, ".config/OpenPets/runtime/ipc.json")]
)
def test_the_runtime_folder_is_used_only_if_it_is_private(app, pets, tmp_path, mode, place):
    (tmp_path / "run").mkdir()
    (tmp_path / "run").chmod(mode)
    app.discovery = tmp_path / place
    app.start()
    assert facts(pets(OPENPETS_DISCOVERY_FILE="", XDG_RUNTIME_DIR=str(tmp_path / "run")), "status")["ok"]


@pytest.mark.parametrize(
    ("flags", "exit_code"),
    [(["-h"], 0), (["-v"], 0), (["--no-such-flag"], 1), (["--pet"], 1), (["--pet=Bad Pet"], 1), (["--pet="], 1)],
)
def test_flags(tmp_path, flags, exit_code):
    options = {"env": {"HOME": str(tmp_path)}, "input": b"", "capture_output": True, "timeout": PATIENCE_SECONDS}
    ended = subprocess.run([BINARY, "pets", *flags], **options)
    assert (ended.returncode, ended.stderr.count(b"\n"), bool(ended.stdout)) == (exit_code, exit_code, not exit_code)
