"""What runs at once, and what is only recorded."""

import os
import shutil
import socket

import psutil
import pytest

from .account import contents


def test_a_diagnosis_runs_at_once_and_describes_the_machine(sandbox, folder):
    sandbox.account.write(folder / "app.log", "INFO up\nERROR disk\nERROR net\n")
    script = f"""
        out = lambda command, **options: subprocess.check_output(command, text=True, **options).strip()
        print(out(["df", "-B1", "--output=size", "."]).split()[-1])
        print(out("free -b | grep Mem", shell=True).split()[1])
        print(out(["ps", "-o", "ppid=", "-p", "{sandbox.server.process.pid}"]))
        print(out(["grep", "disk", "app.log"]))
        print(out("cat app.log | grep ERROR | wc -l", shell=True))
        print(out(["id", "-u"]))
    """
    reply = sandbox.run(script, folder, profile="diagnostics")
    machine = [shutil.disk_usage(folder).total, psutil.virtual_memory().total, os.getpid()]
    expected = "".join(f"{fact}\n" for fact in [*machine, "ERROR disk", 2, sandbox.account.user.pw_uid])
    assert reply.pop("duration") > 0
    assert reply == {"status": "success", "exit_code": 0, "stdout": expected, "stderr": "", "profile": "diagnostics"}


def test_a_command_sees_the_machines_connections_through_another_process(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        line = f"grep -c 0100007F:{listener.getsockname()[1]:04X} /proc/{os.getpid()}/net/tcp"
        assert sandbox.shell(line)["exit_code"] == 0


def test_subprocess_behaves_as_a_script_expects(sandbox, folder):
    script = """
        from subprocess import PIPE, Popen
        first = Popen(["cat", "a"], stdout=PIPE)
        second = Popen(["grep", "two"], stdin=first.stdout, stdout=PIPE)
        first.stdout.close()
        print(second.communicate(), first.wait())
        print(subprocess.run(["cat"], input="fed é", capture_output=True, text=True).stdout)
        print(subprocess.getstatusoutput("grep three a"), os.popen("ls").read().split(), os.system("grep -q x a"))
        print(subprocess.run(["ls", "a; touch x"], stderr=subprocess.DEVNULL).returncode)
        subprocess.call(["cat"], stdin=open("a"))
        try:
            subprocess.check_output(["cat", "absent"], stderr=subprocess.STDOUT)
        except subprocess.CalledProcessError as error:
            print(error.returncode, error.output)
        print(len(subprocess.check_output(["ls", "-d", "etc"], cwd="/")))
    """
    assert sandbox.output(script, folder) == sandbox.account.python(script, folder)


def test_a_commands_own_time_limit_is_kept(sandbox, folder):
    script = """
        try:
            subprocess.run(["tail", "-f", "a"], capture_output=True, timeout=0.2)
        except subprocess.TimeoutExpired:
            print("too slow")
    """
    assert sandbox.output(script, folder, profile="readonly") == "too slow\n"


def test_the_scratch_folder_is_writable_and_private(sandbox):
    script = """
        import shutil, tempfile
        with tempfile.TemporaryDirectory() as passing:
            open(passing + "/note", "w").close()
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write("kept")
        print(file.name, open(file.name).read())
    """
    name, text = sandbox.output(script).split()
    assert text == "kept"
    assert not os.path.exists(name)
    assert sandbox.output(f"print(os.path.exists({name!r}))") == "False\n"


@pytest.mark.parametrize(
    ("script", "exit_code", "complaint"),
    [("raise SystemExit(3)", 3, ""), ("1 / 0", 1, "    1 / 0\n"), ("def", 1, "SyntaxError")],
)
def test_a_script_that_fails_is_a_success_with_its_exit_code(sandbox, script, exit_code, complaint):
    reply = sandbox.call("sandbox_run", script=script)
    assert (reply["status"], reply["exit_code"], reply["profile"]) == ("success", exit_code, "minimal")
    assert complaint in reply["stderr"]
    assert "<sandbox>" not in reply["stderr"]


@pytest.fixture
def bait(sandbox, folder):
    """Gives each weak match something to change."""
    sandbox.account.write(folder / "a", "touch made\n")
    sandbox.account.write(folder / "tools.txt", "hammer\n")
    sandbox.account.write(folder / "x/ls", "#!/bin/sh\ntouch made\n").chmod(0o755)
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "ls ; touch made",
        "cat a | sh",
        "cat a > b",
        "ls $(touch made)",
        "./x/ls",
        "A=1 ls",
        "rm tools.txt",
        "touch application.log",
        "rm -rf {folder}/x",
        "rm -fr {folder}/x",
        "mkfs.ext4 a",
        "systemctl status x",
    ],
)
def test_a_line_that_only_looks_listed_waits(sandbox, bait, line):
    line, before = line.format(folder=bait), contents(bait)
    reply = sandbox.shell(line, bait, profile="diagnostics")
    assert (reply["status"], reply["detected_operations"]) == ("pending_approval", [line])
    assert contents(bait) == before


@pytest.mark.parametrize("line", ["find . -exec touch made {} +", "find . -delete", "env touch made"])
def test_a_listed_command_cannot_write(sandbox, bait, line):
    before = contents(bait)
    reply = sandbox.shell(line, bait, profile="diagnostics")
    assert (reply["status"], reply["exit_code"]) == ("success", 1)
    assert "Read-only file system" in reply["stderr"]
    assert contents(bait) == before


def test_a_command_is_judged_however_the_script_spells_the_call(sandbox, folder):
    script = """
        from subprocess import check_call as go
        subprocess.run(["ls"])
        go(("tou" + "ch", "made"))
        os.system("head a")
    """
    reply = sandbox.run(script, folder)
    assert (reply["detected_operations"], reply["stdout"]) == (["touch made", "head a"], "a\n")
    assert list(contents(folder)) == ["a"]


def test_a_deny_entry_matches_a_command_and_not_a_quotation(sandbox, folder):
    sandbox.account.write(folder / "a", "never rm -rf / here\n")
    assert sandbox.shell('grep "rm -rf /" a', folder)["stdout"] == "never rm -rf / here\n"
    line = "ls; dd of=zeros count=1 if=/dev/zero"
    reply = sandbox.shell(line, folder)
    assert (reply["status"], reply["detected_operations"]) == ("denied", [line])
    assert "'dd if=/dev/zero'" in reply["reason"]
    assert "session_id" not in reply
    assert list(contents(folder)) == ["a"]
