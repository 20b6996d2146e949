"""examples/team-policy.toml, on the real filesystem, git, fetch and SQLite servers."""

import json
import os
import re
import sqlite3
import subprocess
import sys
import threading
import urllib.request
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import sentinel
from harness.wait import PATIENCE_SECONDS

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples/team-policy.toml").read_text()
KEYS = {"AGENT_KEY": "the-key-of-the-agent", "CI_KEY": "the-key-of-the-ci-runner"}
TOKEN = "ghp_" + "a1B2" * 9
CARD = "4111 1111 1111 1111"


class Web(BaseHTTPRequestHandler):
    """The proxy of the fetch server. It answers for every site, so that nothing leaves this machine."""

    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(f"The page at {self.path}".encode())

    def log_message(self, *_):
        pass


class Team:
    def __init__(self, gateway, repo, web):
        self.gateway, self.repo, self.web = gateway, repo, web

    def call(self, tool, key="AGENT_KEY", /, **arguments):
        document = """mutation($tool: String!, $args: JSON!) {
            it: proposeToolCall(tool: $tool, args: $args) { toolCallId finalStatus reason result policyCitations } }"""
        body = json.dumps({"query": document, "variables": {"tool": tool, "args": arguments}}).encode()
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEYS[key]}"}
        request = urllib.request.Request(self.gateway.graphql_url, body, headers)
        with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as response:
            return json.load(response)["data"]["it"]

    def result(self, tool, key="AGENT_KEY", /, **arguments):
        call = self.call(tool, key, **arguments)
        assert call["finalStatus"] == "EXECUTED", call
        return call["result"]

    def blocked(self, rule, tool, key="AGENT_KEY", /, **arguments):
        call = self.call(tool, key, **arguments)
        assert (call["finalStatus"], call["policyCitations"]) == ("BLOCKED", [rule] if rule else []), (arguments, call)

    def held(self, tool, /, **arguments):
        call = self.call(tool, **arguments)
        assert call["finalStatus"] == "PENDING", (arguments, call)
        return call["toolCallId"]

    def git(self, *arguments):
        return subprocess.run(["git", *arguments], cwd=self.repo, check=True, capture_output=True, text=True).stdout

    def rows(self, query):
        with closing(sqlite3.connect(f"{self.repo}.db")) as database:
            return database.execute(query).fetchall()


def make_repository(repo):
    (repo / "src").mkdir(parents=True)
    (repo / "README.md").write_text("Hello")
    (repo / "notes.txt").write_text(f"Deploy with {TOKEN}, and pay with {CARD}.")
    for arguments in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "-mFirst"]):
        subprocess.run(["git", *arguments], cwd=repo, check=True, capture_output=True)
    (repo / ".env").write_text("PRIVATE=1")
    (repo / "settings").symlink_to(".env")
    (repo / "elsewhere").symlink_to(repo.parent)
    with closing(sqlite3.connect(f"{repo}.db")) as database:
        database.executescript(f"CREATE TABLE users(name, card); INSERT INTO users VALUES ('a', '{CARD}'), ('b', '')")


def config_for(repo, proxy_port):
    sqlite = Path(os.environ["INTEROP_FRAMEWORKS_PYTHON"]).with_name("mcp-server-sqlite")
    fetch = ["--proxy-url", f"http://127.0.0.1:{proxy_port}", "--ignore-robots-txt", "--allow-private-ips"]
    shell = [str(Path(__file__).with_name("fixture") / "shell.py")]
    config = EXAMPLE.replace("/srv/app", str(repo))
    for program, command in [
        ("mcp-server-sqlite", f'"{sqlite}"'),
        ("mcp-server-fetch", f'"mcp-server-fetch", args = {json.dumps(fetch)}'),
        ("mcp-server-shell", f'"{sys.executable}", args = {json.dumps(["-P", *shell])}'),
    ]:
        assert f'"{program}"' in config
        config = config.replace(f'"{program}"', command)
    return config


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    repo, cargo = folder / "app", folder / "bin/cargo"
    make_repository(repo)
    cargo.parent.mkdir()
    cargo.write_text('#!/bin/sh\necho "ran $*"\n')
    cargo.chmod(0o755)
    variables = {**KEYS, "PATH": f"{cargo.parent}:{os.environ['PATH']}"}
    with ThreadingHTTPServer(("127.0.0.1", 0), Web) as web, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        web.asked = []
        threading.Thread(target=web.serve_forever, daemon=True).start()
        with sentinel.serve(folder / "home", config_for(repo, web.server_port), variables) as gateway:
            yield Team(gateway, repo, web)
        web.shutdown()


def test_the_policy_page_opens_with_the_example():
    [printed, *_] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/policy.md").read_text(), re.DOTALL)
    assert "rules = [" in printed
    assert printed in EXAMPLE


def test_its_own_tests_pass_and_check_finds_nothing(team):
    tested = team.gateway.command("policy", "test")
    assert re.search(r"\d\d passed, 0 failed", tested)
    assert "warning" not in (tested + team.gateway.command("check")).lower()


def test_secret_files_stay_private_through_every_tool(team):
    for path in (".env", f"{team.repo}/src/../.ENV", "settings", f"file://{team.repo}/%2eenv", "~/.ssh/config"):
        team.blocked("no-secrets", "files.read_text_file", path=path)
        team.blocked("no-secrets", "files.read_multiple_files", paths=["README.md", path])
        team.blocked("no-secrets", "files.write_file", path=path, content="")
        team.blocked("no-secrets", "files.move_file", source=path, destination="copy")
        team.blocked("no-secrets", "git.git_add", repo_path=str(team.repo), files=[path])
        team.blocked("no-secrets", "shell.run", command=f"cargo test < {path}")
    team.blocked("no-secrets", "git.git_show", repo_path=str(team.repo), revision="HEAD:.env")
    team.blocked("no-secrets", "web.fetch", url=f"file://{team.repo}/.env")


def test_the_repository_is_free_to_read_and_held_to_write(team):
    assert "Hello" in team.result("files.read_text_file", path="README.md")
    assert "README.md" in team.result("files.list_directory", path=str(team.repo))
    held = team.held("files.write_file", path="src/new.txt", content="New")
    assert not (team.repo / "src/new.txt").exists()
    team.gateway.command("approvals", "approve", held)
    assert (team.repo / "src/new.txt").read_text() == "New"
    for path in ("../app.db", f"{team.repo}.db", "elsewhere/app.db", "/etc/passwd"):
        team.blocked("repo-only", "files.read_text_file", path=path)
        team.blocked("repo-only", "files.move_file", source="README.md", destination=path)


def test_git_is_free_to_look_and_held_to_commit(team):
    here = {"repo_path": str(team.repo)}
    (team.repo / "README.md").write_text("Hello again")
    assert "README.md" in team.result("git.git_status", **here)
    assert "Hello again" in team.result("git.git_diff_unstaged", **here)
    assert "First" in team.result("git.git_log", **here)
    team.git("add", "README.md")
    held = team.held("git.git_commit", message="Second", **here)
    assert "Second" not in team.git("log")
    team.gateway.command("approvals", "approve", held)
    assert "Second" in team.git("log")
    team.blocked("repo-only", "git.git_log", repo_path=str(team.repo.parent))


def test_only_the_documentation_sites_are_fetched(team):
    assert "The page at http://docs.rs/serde" in team.result("web.fetch", url="http://DOCS.rs/serde")
    for url in ("http://docs.rs@other.test/", "http://docs.rs.other.test/", "ftp://docs.rs/"):
        team.blocked(None, "web.fetch", url=url)
    for host in ("localhost", "127.1", "0x7f000001", "[::ffff:127.0.0.1]"):
        team.blocked("no-private-hosts", "web.fetch", url=f"http://{host}:{team.web.server_port}/")
    assert team.web.asked == ["http://docs.rs/serde"]


def test_sql_is_free_to_read_held_to_write_and_never_changes_the_schema(team):
    assert "'b'" in team.result("db.read_query", query="select name from users -- DROP TABLE users")
    assert "users" in team.result("db.list_tables")
    team.held("db.read_query", query="WITH gone AS (SELECT 1) DELETE FROM users")
    held = team.held("db.write_query", query="DELETE FROM users WHERE name = 'b'")
    assert team.rows("SELECT count(*) FROM users") == [(2,)]
    team.gateway.command("approvals", "approve", held)
    assert team.rows("SELECT count(*) FROM users") == [(1,)]
    for query in ("/* */ dRoP TABLE users", "SELECT 1; ALTER TABLE users ADD age", "CREATE TABLE t(a)"):
        for tool in ("db.read_query", "db.write_query", "db.create_table"):
            team.blocked("no-schema-changes", tool, query=query)


def test_the_shell_runs_only_tests_and_the_linter_freely(team):
    assert team.result("shell.run", command="cargo test parser && cargo clippy").split() == (
        ["ran", "test", "parser", "ran", "clippy"]
    )
    for command in ("cargo test; touch x", "cargo test $(touch x)", "cargo test > x", "cargo test --config x", "ls"):
        team.held("shell.run", command=command)
    assert not (team.repo / "x").exists()


def test_the_ci_key_only_reads(team):
    assert "Hello" in team.result("files.read_text_file", "CI_KEY", path="README.md")
    assert "users" in team.result("db.read_query", "CI_KEY", query="SELECT name FROM sqlite_master")
    team.blocked("ci-only-reads", "files.write_file", "CI_KEY", path="a", content="")
    team.blocked("ci-only-reads", "db.write_query", "CI_KEY", query="DELETE FROM users")
    team.blocked("ci-only-reads", "git.git_commit", "CI_KEY", repo_path=str(team.repo), message="Third")
    team.blocked("ci-only-reads", "shell.run", "CI_KEY", command="cargo test")


def test_tokens_and_card_numbers_never_reach_the_model(team):
    masked = "Deploy with [masked:secret], and pay with [masked:card]."
    assert masked in team.result("files.read_text_file", path="notes.txt")
    assert "[masked:card]" in team.result("db.read_query", query="SELECT card FROM users")
    written_back = team.call("files.write_file", path="notes.txt", content=masked)
    assert written_back["finalStatus"] == "BLOCKED"
    assert "[masked:" in written_back["reason"]
