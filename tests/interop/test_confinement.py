"""Servers that run in a jail, with only the files and hosts that their config lists."""

import json
import socket
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import sentinel as harness
from harness.servers import NODE_FOLDER
from harness.wait import until

ALLOW = '[policy]\ndefault = "ALLOW"\nprotect_self = false\n'
SHELL_SERVER = Path(__file__).parent / "fixture/shell_server.py"


def call(sentinel, tool, **arguments):
    mutation = f"mutation {{ it: proposeToolCall(tool: {json.dumps(tool)}, args: {json.dumps(json.dumps(arguments))})"
    decision = sentinel.query(mutation + " { finalStatus result reason } }")["it"]
    return decision["finalStatus"] == "EXECUTED", decision["result"] or decision["reason"]


def server(sentinel, name):
    servers = sentinel.query("{ mcpServers { name state error restarts refusedHosts } }")["mcpServers"]
    return next(server for server in servers if server["name"] == name)


def shell(write, more="", hosts=()):
    lists = f"read = ['{SHELL_SERVER}'], write = {json.dumps([str(it) for it in write])}, hosts = {json.dumps(hosts)}"
    return (
        f"[servers.s]\ncommand = '{sys.executable}'\nargs = ['{SHELL_SERVER}']\nconfine = {{ {lists} }}\n{more}{ALLOW}"
    )


@contextmanager
def site(text):
    visits = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            visits.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.02]).start()
        try:
            yield f"127.0.0.1:{listening.server_port}", visits
        finally:
            listening.shutdown()


@pytest.mark.parametrize("launcher", ["itself", "npx"])
def test_the_filesystem_server_has_only_its_folders(serve, tmp_path, launcher):
    for name in ["docs", "notes", "private"]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "a").write_text(f"in {name}")
    command, read = "command = 'mcp-server-filesystem'\nargs = ['/']", [str(tmp_path / "docs")]
    if launcher == "npx":
        command = f"command = 'npx'\nargs = ['--offline', 'mcp-server-filesystem', '/']\ncwd = '{NODE_FOLDER}'"
        read.append(NODE_FOLDER)
    sentinel = serve(f"[servers.f]\n{command}\n[servers.f.confine]\nread = {read}\nwrite = ['../notes']\n{ALLOW}")

    assert call(sentinel, "f.read_text_file", path=str(tmp_path / "docs/a")) == (True, "in docs")
    assert call(sentinel, "f.write_file", path=str(tmp_path / "notes/b"), content="new")[0]
    assert (tmp_path / "notes/b").read_text() == "new"
    assert "EROFS" in call(sentinel, "f.write_file", path=str(tmp_path / "docs/b"), content="new")[1]
    for outside in [tmp_path / "private/a", sentinel.home / "sentinel.toml", sentinel.home / "data/sentinel/admin.key"]:
        assert outside.exists()
        assert not call(sentinel, "f.read_text_file", path=str(outside))[0]


def test_the_fetch_server_reaches_one_host_and_not_another(serve):
    with site("welcome") as (listed, _), site("private") as (other, visits):
        table = "[servers.web]\ncommand = 'mcp-server-fetch'\nargs = ['--ignore-robots-txt', '--allow-private-ips']\n"
        sentinel = serve(f"{table}confine = {{ hosts = ['{listed}'] }}\n{ALLOW}", NO_PROXY="127.0.0.1")
        assert "welcome" in call(sentinel, "web.fetch", url=f"http://{listed}/")[1]
        assert "403" in call(sentinel, "web.fetch", url=f"http://{other}/")[1]
        assert not call(sentinel, "web.fetch", url=f"https://{other}/")[0]

    assert visits == []
    assert server(sentinel, "web")["refusedHosts"] == [other]
    assert other in sentinel.command("servers")
    changes = sentinel.query("{ changes { kind summary } }")["changes"]
    assert [it["summary"] for it in changes if it["kind"] == "host_refused"] == [f"The server web was refused {other}"]


def test_the_proxy_is_the_only_way_out(serve, documents):
    with site("welcome") as (listed, visits), socket.socket(socket.AF_UNIX) as local:
        local.bind(str(documents / "socket"))
        local.listen()
        sentinel = serve(shell([documents], hosts=[listed]))
        port = listed.split(":")[1]

        def python(code):
            return call(sentinel, "s.run", script=f'{sys.executable} -c "import socket, http.client; {code}"')

        assert "refused" in python(f"socket.create_connection(('127.0.0.1', {port}))")[1]
        assert "not permitted" in python(f"socket.socket(socket.AF_UNIX).connect('{documents}/socket')")[1]
        assert python("socket.socketpair()")[0]
        assert visits == []
        tunnel = f"c = http.client.HTTPConnection('127.0.0.1', 3128); c.set_tunnel('{listed}'); c.request('GET', '/')"
        assert python(f"{tunnel}; print(c.getresponse().read())") == (True, "b'welcome'\n")


def test_what_others_run_and_sentinels_own_files_cannot_be_changed(serve, tmp_path):
    (tmp_path / "app/.git/hooks").mkdir(parents=True)
    (tmp_path / ".bashrc").write_text("mine")
    sentinel = serve(shell([tmp_path]))
    config = sentinel.home / "sentinel.toml"

    def run(script):
        return call(sentinel, "s.run", script=f"cd {tmp_path} && {script}")

    assert run("touch app/new app/.git/index && echo kept > $HOME/note")[0]
    changes = ["echo x >> .bashrc", "touch app/.git/hooks/a", "mv app/.git app/old", "mv home0 old", "touch /new"]
    for script in [*changes, "cat home0/data/sentinel/admin.key", "grep servers home0/sentinel.toml"]:
        assert not run(script)[0], script

    # An editor saves a file by putting a new one in its place.
    config.with_suffix(".new").write_text(config.read_text())
    config.with_suffix(".new").replace(config)
    until("a new jail", lambda: server(sentinel, "s")["restarts"] == 1 and server(sentinel, "s")["state"] == "READY")
    assert not run("grep servers home0/sentinel.toml")[0]
    assert run("cat $HOME/note") == (True, "kept\n")


@pytest.mark.parametrize(
    ("script", "why"), [(None, "bwrap was not found"), ("echo 'bwrap: Permission denied' >&2; exit 1", "AppArmor")]
)
def test_without_a_jail_the_server_is_down_and_says_why(tmp_path, documents, script, why):
    if script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bwrap").chmod(0o755)
    variables = {"PATH": str(tmp_path)}
    with harness.serve(tmp_path / "home", shell([documents]), variables, awaits_servers=False) as sentinel:
        assert why in until("the reason", lambda: server(sentinel, "s")["error"])
        assert not call(sentinel, "s.run", script=f"touch {documents}/ran")[0]
    assert list(documents.iterdir()) == []
