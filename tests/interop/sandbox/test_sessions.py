"""A held script, decided from another process."""

import json
import subprocess
import uuid
from datetime import datetime, timedelta

import pytest
from mcp import Client, StdioServerParameters

from harness.sentinel import BINARY
from harness.wait import PATIENCE_SECONDS

from .account import CONFIG, SYSTEM_PATH, contents

APPENDS = "subprocess.call('echo ran >> tally', shell=True)\n"
EDITS = "open('a', 'w').write('one\\nthree\\n')\n"


def test_a_held_script_is_shown_and_takes_effect_once(sandbox, folder):
    before = contents(folder)
    reply = sandbox.run(APPENDS + EDITS + "print(open('a').read().split())", folder, name="My Job")
    session = reply["session_id"]
    assert reply["detected_operations"] == ["echo ran >> tally", f"write {folder}/a"]
    assert reply["diffs"] == [f"--- {folder}/a\n+++ {folder}/a\n@@ -1,2 +1,2 @@\n one\n-two\n+three\n"]
    assert reply["instructions"][2].endswith(f"sentinel approvals approve {session}")

    waiting = sandbox.result(session)
    life = datetime.fromisoformat(waiting["expires_at"]) - datetime.fromisoformat(waiting["created_at"])
    assert (waiting["status"], round(life / timedelta(minutes=1))) == ("pending", 60)
    shown = sandbox.account.command("approvals", "show", session).stdout
    for part in ["My Job", f"1. run in {folder}\n    echo ran >> tally\n", "    -two\n    +three\n"]:
        assert part in shown
    assert contents(folder) == before

    done = sandbox.approve(session)
    assert (done["status"], done["exit_code"], done["stdout"]) == ("executed", 0, "['one', 'three']\n")
    assert done["executed_at"] > done["created_at"]
    sandbox.account.command("approvals", "approve", session)
    assert sandbox.result(session) == done
    assert [(folder / name).read_text() for name in ("a", "tally")] == ["one\nthree\n", "ran\n"]
    assert (folder / "tally").stat().st_uid == sandbox.account.user.pw_uid


def test_every_kind_of_change_ends_as_it_would_without_a_sandbox(sandbox, folder):
    script = """
        import os, pathlib, shutil
        os.makedirs("new/deep")
        pathlib.Path("new/deep/note").write_text("é")
        shutil.copy("a", "new/copy")
        with open("new/copy", "a") as file:
            print("three", file=file)
        open("draft", "wb").write(bytes([0, 255]))
        os.replace("draft", "final")
        os.chmod("final", 0o600)
        pathlib.Path("empty").touch()
        os.rename("old/inner/file", "saved")
        os.mkdir("old/passing")
        pathlib.Path("old/passing/note").touch()
        shutil.rmtree("old")
        pathlib.Path("a").unlink()
        print(pathlib.Path("a").exists(), os.path.getsize("new/copy"))
    """
    account, twin = sandbox.account, sandbox.account.new_folder()
    account.write(twin / "a", (folder / "a").read_text())
    for place in (folder, twin):
        for name in ("old/inner/file", "old/other"):
            account.write(place / name, "old\n")
    before = contents(folder)
    session = sandbox.hold(script, folder)
    assert contents(folder) == before
    assert sandbox.approve(session)["stdout"] == account.python(script, twin) == "False 14\n"
    assert contents(folder) == contents(twin)


def test_a_denied_script_changes_nothing(sandbox, folder):
    before, session = contents(folder), sandbox.hold(APPENDS + EDITS, folder)
    assert sandbox.account.command("approvals", "deny", session, "--note", "not today").returncode == 0
    assert sandbox.approve(session)["status"] == "rejected"
    assert "not today" in sandbox.result(session)["message"]
    assert contents(folder) == before


def test_an_expired_script_changes_nothing(account):
    account.write(CONFIG, '[approvals]\nexpire = "1s"\n')
    folder = account.new_folder()
    with account.sandbox() as sandbox:
        session = sandbox.hold(APPENDS + EDITS, folder)
        assert sandbox.outcome(session)["status"] == "expired"
        assert sandbox.approve(session)["status"] == "expired"
    assert contents(folder) == {}


def test_a_file_that_changed_since_its_diff_stops_everything(sandbox, folder):
    session = sandbox.hold(APPENDS + EDITS, folder)
    (folder / "a").write_text("edited meanwhile\n")
    before, outcome = contents(folder), sandbox.approve(session)
    assert outcome["status"] == "failed"
    assert f"{folder}/a has changed" in outcome["error"]
    assert contents(folder) == before


@pytest.mark.parametrize(
    "script",
    [
        "subprocess.call(['touch', open('a').read().split()[0]])",
        "text = open('a').read(); open('made', 'w').write(text)",
        "subprocess.run(['tee', 'made'], input=open('a', 'rb').read())",
    ],
    ids=["command", "content", "input"],
)
def test_an_operation_that_was_not_approved_is_not_done(sandbox, folder, script):
    session = sandbox.hold(script, folder)
    (folder / "a").write_text("other\n")
    outcome = sandbox.approve(session)
    assert outcome["status"] == "failed"
    assert "not the operation that was approved" in outcome["error"]
    assert list(contents(folder)) == ["a"]


def test_a_failure_after_approval_keeps_the_output(sandbox, folder):
    session = sandbox.hold("print('trying'); subprocess.check_call(['rmdir', 'a'])", folder)
    outcome = sandbox.approve(session)
    assert (outcome["status"], outcome["exit_code"], outcome["stdout"]) == ("failed", 1, "trying\n")
    assert "Not a directory" in outcome["stderr"]


def test_a_write_that_fails_unnoticed_by_the_script_fails_the_session(sandbox, folder):
    # Python drops an error from a file that is never closed by name.
    script = "os.mkdir('new'); file = open('new/note', 'w'); os.system('rmdir new'); file.write('lost'); del file"
    outcome = sandbox.approve(sandbox.hold(script, folder))
    assert outcome["status"] == "failed"
    assert "No such file or directory" in outcome["error"]


def test_a_session_outlives_the_sandbox_that_made_it(account):
    folder = account.new_folder()
    with account.sandbox() as sandbox:
        session = sandbox.hold(APPENDS + "print('done')", folder)
    approved = account.command("approvals", "approve", session)
    assert approved.returncode == 0, approved
    assert (folder / "tally").read_text() == "ran\n"
    with account.sandbox() as sandbox:
        outcome = sandbox.result(session)
    assert (outcome["status"], outcome["stdout"]) == ("executed", "done\n")
    assert (folder / "tally").read_text() == "ran\n"


def test_no_rule_lets_a_session_run_unasked_or_be_forged(anyone):
    anyone.write(CONFIG, '[[policy.rules]]\ntool = "*"\ndecision = "ALLOW"\n')
    folder = anyone.new_folder()
    with anyone.sandbox() as sandbox:
        session = sandbox.hold(APPENDS, folder)
        copy = json.loads(anyone.command("approvals", "show", session, "--json").stdout)["args"]
        assert copy["operations"][0]["line"] == "echo ran >> tally"
        forged = sandbox.server.reply_to(sandbox.server.send("tools/call", name="sandbox_session", arguments=copy))
        assert "error" in forged or forged["result"]["isError"]
        waiting = json.loads(anyone.command("approvals", "list", "--json").stdout)
        assert [call["id"] for call in waiting] == [session]
    assert contents(folder) == {}


def test_a_rule_can_block_sessions(anyone):
    anyone.write(CONFIG, '[[policy.rules]]\ntool = "sandbox_session"\ndecision = "BLOCK"\nreason = "Only look"\n')
    with anyone.sandbox() as sandbox:
        reply = sandbox.run(APPENDS)
    assert (reply["status"], reply["detected_operations"]) == ("denied", ["echo ran >> tally"])
    assert "Only look" in reply["reason"]


@pytest.mark.anyio
async def test_the_built_in_of_serve_keeps_each_agents_sessions_apart(serve, documents):
    keys = {name: uuid.uuid4().hex for name in ("owner", "other")}
    config = "".join(f'[keys.{name}]\nrole = "agent"\nsecret = "{key}"\n' for name, key in keys.items())
    running = serve("[builtins]\nsandbox = true\n" + config, PATH=SYSTEM_PATH)

    async def call(who, tool, **arguments):
        variables = {"SENTINEL_KEY": keys[who], "HOME": str(running.home)}
        bridge = StdioServerParameters(command=BINARY, args=["mcp", "--url", running.url], env=variables)
        async with Client(bridge, read_timeout_seconds=PATIENCE_SECONDS) as client:
            return json.loads((await client.call_tool(tool, arguments)).content[0].text)

    held = await call("owner", "sandbox_run", script=f"open('{documents}/made', 'w').write('hello')")
    session = held["session_id"]
    assert running.held_call_id() == session
    assert (await call("other", "session_result", session_id=session))["status"] == "error"
    running.command("approvals", "approve", session)
    assert (await call("owner", "session_result", session_id=session))["status"] == "executed"
    assert (documents / "made").read_text() == "hello"

    direct = subprocess.run(
        [BINARY, "call", "sandbox_session", '{"script": "print(1)"}'],
        cwd=running.home,
        env=running.environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert direct.returncode == 1
    assert "Only the sandbox proposes a session" in direct.stdout + direct.stderr
