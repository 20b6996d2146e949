"""Two teammates use the real filesystem, git, fetch and memory servers at once, imported from a client's config."""

import asyncio
import json
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import psutil
import pytest
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from harness import sentinel
from harness.wait import PATIENCE_SECONDS, until

CONFIG = """
import = ["project/.mcp.json"]
keys.red = { role = "agent", secret = "the-key-of-the-team-red" }
keys.blue = { role = "agent", secret = "the-key-of-the-team-blue" }

[servers.memory]
instances = "per-principal"
env = { MEMORY_FILE_PATH = "${HOME}/memory-${caller:name}.jsonl" }

[[policy.rules]]
tool = "*"
decision = "ALLOW"
"""


@pytest.fixture
def site(documents):
    (documents / "page.txt").write_text("The page's text")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=documents)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def home(tmp_path, documents):
    subprocess.run(["git", "init", "--quiet", documents], check=True)
    servers = {
        "files": {"command": "mcp-server-filesystem", "args": [str(documents)]},
        "git": {"command": "mcp-server-git", "args": ["--repository", str(documents)]},
        "fetch": {"command": "mcp-server-fetch", "args": ["--allow-private-ips"]},
        "memory": {"command": "mcp-server-memory"},
    }
    settings = tmp_path / "home/project/.claude"
    settings.mkdir(parents=True)
    (settings.parent / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (settings / "settings.json").write_text(json.dumps({"permissions": {"deny": ["mcp__git__git_reset"]}}))
    return tmp_path / "home"


async def work(name, client, documents, site, both_have_written):
    async def call(tool, **arguments):
        result = await client.call_tool(tool, arguments)
        assert not result.is_error, result
        return result.content[0].text

    async with client:
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools & {"git__git_status", "git__git_reset"} == {"git__git_status"}
        await call("files__write_file", path=str(documents / f"{name}.txt"), content=name)
        assert f"{name}.txt" in await call("git__git_status", repo_path=str(documents))
        assert "The page's text" in await call("fetch__fetch", url=f"{site}/page.txt", raw=True)
        await call("memory__create_entities", entities=[{"name": name, "entityType": "team", "observations": []}])
        await both_have_written.wait()
        assert [entity["name"] for entity in json.loads(await call("memory__read_graph"))["entities"]] == [name]


@pytest.mark.anyio
async def test_each_key_uses_every_server_and_has_a_memory_of_its_own(home, documents, site):
    def headers(name):
        return {"Authorization": f"Bearer the-key-of-the-team-{name}"}

    with sentinel.serve(home, CONFIG, {}) as served:
        http = httpx2.AsyncClient(headers=headers("red"), timeout=PATIENCE_SECONDS)
        clients = {
            "red": Client(streamable_http_client(served.mcp_url, http_client=http)),
            "blue": Client(sse_client(f"{served.url}/sse", headers=headers("blue")), mode="legacy"),
        }
        barrier = asyncio.Barrier(len(clients))
        async with asyncio.timeout(PATIENCE_SECONDS), http:
            await asyncio.gather(*(work(name, client, documents, site, barrier) for name, client in clients.items()))

        shown = served.command("servers")
        assert all(name in shown and (home / f"memory-{name}.jsonl").exists() for name in clients), shown
        children = psutil.Process(served.process.pid).children(recursive=True)
        served.process.kill()

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until("the servers to end with Sentinel", lambda: all(map(is_gone, children)))
