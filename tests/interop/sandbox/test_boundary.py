"""Going around the shim meets the kernel. Each file, listener and process that is tried is the test's own."""

import os
import select
import shlex
import signal
import socket
import subprocess
import uuid
from contextlib import suppress

import psutil
import pytest

from harness.wait import until

from .account import CONFIG, contents

TRY_EACH = """
import _io, errno, os, posix, resource, socket
for attempt in {attempts!r}:
    try:
        eval(attempt)
        print("DONE", attempt)
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


def as_script(sandbox, code, folder):
    return sandbox.run(code, folder)


def as_listed_command(sandbox, code, folder):
    return sandbox.shell(f"env python3 -c {shlex.quote(code)}", folder, profile="diagnostics")


@pytest.fixture(params=[as_script, as_listed_command])
def errors(request, sandbox, folder):
    """Gives the error that each Python expression meets, in either kind of jail."""

    def try_each(*attempts):
        reply = request.param(sandbox, TRY_EACH.format(attempts=attempts), folder)
        assert (reply["status"], reply.get("exit_code")) == ("success", 0), reply
        return reply["stdout"].splitlines()

    return try_each


def test_no_file_can_be_changed(errors, folder):
    before = contents(folder)
    attempts = [
        "posix.open('a', os.O_WRONLY | os.O_TRUNC)",
        "_io.FileIO('made', 'w')",
        "posix.unlink('a')",
        "posix.rename('a', 'b')",
        "posix.chmod('a', 0o777)",
        "posix.mkdir('made')",
        "posix.symlink('a', 'made')",
        "posix.truncate('a', 0)",
        "posix.utime('a')",
        "posix.fchmod(posix.open('a', os.O_RDONLY), 0o777)",
    ]
    assert errors(*attempts) == ["EROFS"] * len(attempts)
    assert contents(folder) == before


def test_a_named_pipe_cannot_be_written(errors, sandbox, folder):
    os.mkfifo(folder / "pipe")
    sandbox.account.own(folder / "pipe")
    assert errors("posix.open('pipe', os.O_RDWR)") == ["EACCES"]


def test_no_listener_can_be_reached(errors, sandbox, folder):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as unix,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        unix.bind(str(folder / "stream"))
        unix.listen()
        datagrams.bind(str(folder / "datagrams"))
        for name in ("stream", "datagrams"):
            sandbox.account.own(folder / name)
        attempts = [
            f"socket.socket().connect({tcp.getsockname()})",
            "socket.socket(socket.AF_UNIX).connect('stream')",
            "socket.socketpair()[0].connect('stream')",
            "socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b'x', 'datagrams')",
        ]
        assert errors(*attempts) == ["EPERM"] * len(attempts)
        assert select.select([tcp, unix, datagrams], [], [], 0)[0] == []


def test_credentials_and_sentinels_keys_cannot_be_read(errors, sandbox, folder):
    account = sandbox.account
    credentials = [account.write(name, "made-up") for name in (".ssh/id_ed25519", ".aws/credentials", ".netrc")]
    own = list((account.home / ".local/share/sentinel").iterdir())
    assert {"admin.key", "secret.key"} <= {path.name for path in own}
    (folder / "link").symlink_to(credentials[0])
    through_sentinel = f"/proc/{sandbox.server.process.pid}/root{credentials[0]}"
    paths = [*credentials, *own, folder / "link", through_sentinel]
    *refusals, control = errors(*(f"_io.FileIO({str(path)!r}).read()" for path in [*paths, "a"]))
    assert len(refusals) == len(paths)
    assert set(refusals) <= {"EACCES", "ENOENT"}
    assert control.startswith("DONE")


def test_another_process_cannot_be_signalled_or_read(errors, sandbox):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **sandbox.account.process_options()) as bystander:
        refusals = errors(
            f"os.kill({bystander.pid}, 9)",
            f"resource.prlimit({bystander.pid}, resource.RLIMIT_NOFILE, (0, 0))",
            f"_io.FileIO('/proc/{bystander.pid}/environ').read()",
        )
        assert bystander.poll() is None
    assert refusals in (["EPERM", "EPERM", "ENOENT"], ["EPERM", "EPERM", "EACCES"])


def test_sentinels_variables_stay_outside(sandbox):
    assert sandbox.output("print(dict(os.environ))") == "{}\n"
    seen = sandbox.output("print(open('/proc/self/environ').read()); os.system('env')", profile="diagnostics")
    assert "PATH=" in seen
    assert "made-up-value" not in seen


def test_a_script_starts_no_process(sandbox):
    assert sandbox.output(TRY_EACH.format(attempts=["os.fork()", "os.setsid()"])) == "EPERM\nEPERM\n"


def test_hidden_files_cannot_even_be_proposed_for_a_change(account):
    key, config = account.write(".ssh/id_ed25519", "made-up"), account.write("elsewhere/own.toml", "# made-up\n")
    (account.home / "link").symlink_to(key)
    attempts = [
        f"open({str(key)!r}, 'w')",
        "open('link', 'w')",
        "open('.ssh/authorized_keys', 'w')",
        "open('elsewhere/../.netrc', 'w')",
        "os.remove('.ssh/id_ed25519')",
        "os.rename('.ssh', 'shown')",
        "os.rename('.local', 'shown')",
        "open('elsewhere/own.toml').read()",
        "open('elsewhere/own.toml', 'w')",
    ]
    with account.sandbox("--config", str(config)) as sandbox:
        assert sandbox.output(TRY_EACH.format(attempts=attempts)).split() == ["EACCES"] * len(attempts)


def listed(line):
    return f"subprocess.call({line!r}, shell=True)"


# Each would end by itself, should its limit fail.
HOGS = {
    "memory": ("bytearray(1 << 30)", "memory limit of 512 MiB"),
    "memory bit by bit": ("kept = [bytes(1 << 22) for _ in range(256)]", "memory limit of 512 MiB"),
    "shared memory": (
        "import mmap, time\nm = mmap.mmap(-1, 600 << 20)\nfor at in range(0, len(m), 4096): m[at] = 1\ntime.sleep(20)",
        "memory limit of 512 MiB",
    ),
    "output": ("for _ in range(10_000): print('x' * 1000)", "output limit of 1048576 bytes"),
    "error output": ("for _ in range(10_000): os.write(2, b'x' * 1000)", "output limit of 1048576 bytes"),
    "a command's output": (listed("head -c 10000000 /dev/zero"), "output limit of 1048576 bytes"),
    "operations": ("for n in range(501): os.mkdir(f'made{n}')", "limit of 500 changes"),
    "a large file": ("open('made', 'w').write('x' * 5_000_000)", "limit of 4 MiB"),
    "a huge file": ("open('made', 'w').write('x' * 9_000_000)", "limit of 4 MiB"),
}


@pytest.mark.parametrize(("script", "limit"), HOGS.values(), ids=HOGS)
def test_a_hog_is_stopped_with_the_name_of_its_limit(sandbox, folder, script, limit):
    reply = sandbox.run(script, folder, profile="diagnostics")
    assert reply["status"] == "error"
    assert limit in reply["error"]
    assert len(reply["stdout"] + reply["stderr"]) < 10_000
    assert sandbox.output("print(os.listdir())", folder) == "['a']\n"


def test_threads_are_limited(sandbox):
    reply = sandbox.run("""
        import threading, time
        for _ in range(200):
            threading.Thread(target=time.sleep, args=[20], daemon=True).start()
        time.sleep(20)
    """)
    # The kernel refuses an ordinary user's thread; root's are counted by Sentinel.
    assert "more than 128 processes" in reply.get("error", "") or "can't start new thread" in reply["stderr"]


def test_the_scratch_folder_is_limited(sandbox):
    reply = sandbox.run("import tempfile; tempfile.TemporaryFile().write(bytes(65 << 20))")
    assert "No space left on device" in reply["stderr"]


def running(sandbox):
    """The jails that Sentinel has started, with everything in them."""
    return psutil.Process(sandbox.server.process.pid).children(recursive=True)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def marked(mark):
    return [process for process in psutil.process_iter(["cmdline"]) if mark in (process.info["cmdline"] or [])]


def test_time_runs_out_and_nothing_is_left(account):
    account.write(CONFIG, '[sandbox]\ntimeout = "1s"\n')
    scripts = ["while True: pass", "os.closerange(0, 64)\nwhile True: pass", listed("tail -f /dev/null")]
    with account.sandbox() as sandbox:
        for script in scripts:
            reply = sandbox.run(script, profile="readonly")
            assert reply["status"] == "error"
            assert "time limit of 1s (sandbox.timeout)" in reply["error"]
        until("the jails to end", lambda: not any(map(is_alive, running(sandbox))))


def test_a_listed_command_leaves_nothing_running(sandbox):
    mark = f"100.{uuid.uuid4().int}"
    job = f"(setsid sleep {mark} || exec sleep {mark}) >/dev/null 2>&1 & echo started"
    assert sandbox.shell(f"env sh -c {shlex.quote(job)}", profile="diagnostics")["stdout"] == "started\n"
    until("the job to be killed", lambda: not marked(mark))


@pytest.mark.parametrize(("sent", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_a_script_ends_with_sentinel(account, sent, exit_code):
    mark = f"100.{uuid.uuid4().int}"
    script = (
        f"import signal, subprocess; signal.signal(15, signal.SIG_IGN); subprocess.call(['env', 'sleep', '{mark}'])"
    )
    with account.sandbox() as sandbox:
        sandbox.server.send("tools/call", name="sandbox_run", arguments={"script": script, "profile": "diagnostics"})
        until("the command to start", lambda: marked(mark))
        jails = running(sandbox)
        assert sandbox.server.end(sent) == exit_code
    until("the jails to end", lambda: not any(map(is_alive, jails)))
