"""Each snippet in docs/clients.md, read as its client would read it, leads to a working Sentinel."""

import json
import os
import re
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from harness import servers
from harness.sentinel import BINARY
from harness.wait import PATIENCE_SECONDS

pytestmark = pytest.mark.anyio

PAGE = Path(__file__).parents[2] / "docs/clients.md"
CONFIG = servers.TIME + '[policy]\ndefault = "ALLOW"\n'

# The table of servers, the `type` of a command, and the `type` and key of a URL.
DIALECTS = {
    "Claude Desktop": ("mcpServers", None, None, None),
    "Claude Code": ("mcpServers", None, "http", "url"),
    "Cursor": ("mcpServers", None, None, "url"),
    "VS Code": ("servers", "stdio", "http", "url"),
    "Gemini CLI": ("mcpServers", None, None, "httpUrl"),
    "OpenCode": ("mcp", "local", "remote", "url"),
    "Codex": ("mcp_servers", None, None, "url"),
}


def snippets(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def snippet_for(client, form):
    stdio, url = snippets(PAGE.read_text().split(f"\n## {client}\n")[1].split("\n## ")[0])
    return stdio if form == "stdio" else url


def server_in(client, language, text, **surroundings):
    table, command_type, url_type, url_key = DIALECTS[client]
    entry = {"json": json, "toml": tomllib}[language].loads(text)[table]["sentinel"]
    if url_key in entry:
        assert entry.get("type") == url_type
        return entry[url_key]
    assert entry.get("type") == command_type
    command, *args = entry["command"] if client == "OpenCode" else [entry["command"], *entry["args"]]
    return StdioServerParameters(command=command, args=args, **surroundings)


def test_the_page_has_no_snippet_that_goes_untested():
    assert len(snippets(PAGE.read_text())) == 2 * len(DIALECTS)


@pytest.mark.parametrize("form", ["stdio", "url"])
@pytest.mark.parametrize("client", DIALECTS)
async def test_a_tool_can_be_called_through_the_snippet(serve, tmp_path, client, form):
    language, text = snippet_for(client, form)
    if form == "stdio":
        (tmp_path / "mine.toml").write_text(CONFIG)
        placeholder, actual = "/path/to/sentinel.toml", str(tmp_path / "mine.toml")
    else:
        placeholder, actual = "http://127.0.0.1:8000", serve(CONFIG).url
    assert placeholder in text
    variables = {"PATH": f"{Path(BINARY).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    server = server_in(client, language, text.replace(placeholder, actual), cwd=tmp_path, env=variables)
    async with Client(server, mode="legacy", read_timeout_seconds=PATIENCE_SECONDS) as connected:
        result = await connected.call_tool("time__get_current_time", {"timezone": "Asia/Tokyo"})
    assert json.loads(result.content[0].text)["timezone"] == "Asia/Tokyo"
