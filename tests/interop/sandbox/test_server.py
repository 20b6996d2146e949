"""The server around the jail: its tools, resources, profiles, flags and exit codes."""

import json
import shutil
import signal
import uuid

import pytest

from harness.wait import until

from .account import CONFIG, SYSTEM_PATH

MINIMAL = ["ls", "cat", "grep", "find"]
READONLY = [*MINIMAL, "head", "tail", "file", "stat", "wc", "du"]
DIAGNOSTICS = [*READONLY, "df", "free", "ps", "uptime", "hostname", "uname", "env", "id"]
BUILT_IN = {"minimal": MINIMAL, "readonly": READONLY, "diagnostics": DIAGNOSTICS}
DENIED = ["rm -rf /", "dd if=/dev/zero", ":(){ :|:& };:"]


def test_it_offers_two_tools_and_its_resources(anyone):
    with anyone.sandbox() as sandbox:
        tools = {tool["name"]: tool["inputSchema"]["required"] for tool in sandbox.server.ask("tools/list")["tools"]}
        assert tools == {"sandbox_run": ["script"], "session_result": ["session_id"]}
        paths = ["profiles", "status", *(f"profiles/{name}" for name in BUILT_IN)]
        listed = [resource["uri"] for resource in sandbox.server.ask("resources/list")["resources"]]
        assert sorted(listed) == sorted(f"sandbox://{path}" for path in paths)
        assert sandbox.resource("profiles") == list(BUILT_IN)
        for name, commands in BUILT_IN.items():
            assert sandbox.resource(f"profiles/{name}") == {"auto_approve": commands, "always_deny": DENIED}
        status = sandbox.resource("status")
        assert (status["runtime_available"], status["profiles"]) == (True, list(BUILT_IN))
        assert status["runtime"]["bubblewrap"].endswith("/bwrap")
        assert "error" in sandbox.server.reply_to(sandbox.server.send("resources/read", uri="sandbox://profiles/no"))


BAD_INPUT = [
    ("sandbox_run", {}, "'script' must be a non-empty string"),
    ("sandbox_run", {"script": " \n"}, "'script' must be a non-empty string"),
    ("sandbox_run", {"script": 7}, "'script' must be a string"),
    ("sandbox_run", {"script": "#" * (2**20 + 1)}, "longer than the limit"),
    ("sandbox_run", {"script": "1", "profile": "no"}, "the profiles are minimal, readonly, diagnostics"),
    ("sandbox_run", {"script": "1", "name": []}, "'name' must be a string"),
    ("sandbox_run", {"script": "import os; os.write(3, b'garbage\\n'); os.read(3, 1)"}, "malformed"),
    ("session_result", {}, "'session_id' must be a string"),
    ("session_result", {"session_id": "../x"}, "Session not found"),
    ("session_result", {"session_id": str(uuid.UUID(int=1))}, "Session not found"),
]


def test_bad_input_is_answered_and_the_server_goes_on(anyone):
    with anyone.sandbox() as sandbox:
        for line in ["", "{not json"]:
            sandbox.server.write(line)
        for tool, arguments, complaint in BAD_INPUT:
            reply = sandbox.call(tool, **arguments)
            assert reply["status"] == "error", reply
            assert complaint in reply["error"]
        assert sandbox.output("os.write(1, b'\\xff ok')") == "\ufffd ok"


def test_profile_files_stack(anyone):
    files = {
        "words.json": json.dumps({"auto_approve": ["echo hello"], "always_deny": ["cat private"]}),
        "broken.json": "{",
        "wrong.json": json.dumps({"auto_approve": "ls"}),
        "order.json": json.dumps({"auto_approve": ["sort"]}),
    }
    paths = [*(anyone.write(name, text) for name, text in files.items()), anyone.home / "absent.json"]
    with anyone.sandbox(*(f"--profile={path}" for path in paths)) as sandbox:
        assert sandbox.resource("profiles") == [*BUILT_IN, "words", "order"]
        anyone.write("order.json", json.dumps({"auto_approve": ["tac"]}))
        reply = sandbox.shell("echo hello there | sort")
        assert (reply["status"], reply["stdout"], reply["profile"]) == ("success", "hello there\n", "words+order")
        assert sandbox.shell("echo goodbye")["status"] == "pending_approval"
        assert sandbox.shell("echo hello | tac")["status"] == "pending_approval"
        assert sandbox.shell("echo hello | sort", profile="words")["status"] == "pending_approval"
        assert sandbox.shell("ls", profile="minimal")["status"] == "success"
        assert sandbox.shell("cat -n private", profile="minimal")["status"] == "denied"
        log = sandbox.server.log.read_text()
    for name in ("broken", "wrong", "absent"):
        assert f"{name}.json is skipped" in log


def test_the_config_names_profiles_relative_to_itself(anyone):
    config = anyone.write(CONFIG, '[sandbox]\nprofiles = ["words.json"]\n')
    anyone.write(config.with_name("words.json"), json.dumps({"auto_approve": ["echo"]}))
    with anyone.sandbox() as sandbox:
        assert sandbox.shell("echo hello")["stdout"] == "hello\n"


def test_verbose_logs_outcomes_and_never_a_script(anyone):
    logs = []
    for flags in ([], ["--verbose"]):
        with anyone.sandbox(*flags) as sandbox:
            sandbox.output("print('unlogged')")
            sandbox.approve(sandbox.hold("os.system('echo unlogged')"))
            logs.append(sandbox.server.log.read_text())
    assert ['sandbox_run: "success"' in log for log in logs] == [False, True]
    assert "unlogged" not in "".join(logs)


@pytest.mark.parametrize("sent", [None, signal.SIGINT, signal.SIGTERM])
def test_it_exits_with_0_when_it_is_ended_at_rest(anyone, sent):
    with anyone.sandbox() as sandbox:
        assert sandbox.server.end(sent) == 0


def test_it_exits_with_2_on_a_bad_flag_and_1_on_a_fatal_error(anyone):
    assert anyone.command("sandbox", "--help").returncode == 0
    assert anyone.command("sandbox", "--no-such-flag").returncode == 2
    anyone.write(CONFIG, "[sandbox]\ntimeot = 1\n")
    fatal = anyone.command("sandbox")
    assert (fatal.returncode, fatal.stdout) == (1, "")
    assert "timeout" in fatal.stderr


@pytest.mark.parametrize(
    ("programs", "reason"),
    [
        ({"python3": None}, "bwrap was not found"),
        ({"bwrap": None}, "python3 was not found"),
        ({"python3": None, "bwrap": "echo no user namespaces >&2; exit 1"}, "no user namespaces"),
    ],
)
def test_without_a_jail_no_script_runs(anyone, programs, reason):
    path = anyone.new_folder()
    for name, imitation in programs.items():
        body = imitation or f'exec {shutil.which(name, path=SYSTEM_PATH)} "$@"'
        anyone.write(path / name, f"#!/bin/sh\n{body}\n").chmod(0o755)
    with anyone.sandbox(PATH=str(path)) as sandbox:
        until("a warning", lambda: reason in sandbox.server.log.read_text())
        reply = sandbox.run("os.mknod('made')")
        assert reply["status"] == "error"
        assert reason in reply["error"]
        assert "apt install bubblewrap python3" in reply["error"]
        assert sandbox.resource("status")["runtime_available"] is False
    assert not (anyone.home / "made").exists()

    assert anyone.command("check", PATH=str(path)).returncode == 0
    anyone.write(CONFIG, "[builtins]\nsandbox = true\n")
    checked = anyone.command("check", PATH=str(path))
    assert checked.returncode == 1
    assert reason in checked.stdout.splitlines()[-1]


def test_check_tries_a_jail(account):
    account.write(CONFIG, "[builtins]\nsandbox = true\n")
    checked = account.command("check")
    assert checked.returncode == 0
    assert checked.stdout.splitlines()[-1].startswith("ok      scripts: a trial ran under")
