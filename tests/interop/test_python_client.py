"""The official Python client, through Sentinel, with the reference servers."""

import asyncio
import json

import pytest
from mcp import Client

from harness import servers
from harness.wait import PATIENCE_SECONDS

pytestmark = pytest.mark.anyio

POLICY = """
[[policy.rules]]
tool = "files.*"
when = 'has(args.path) && args.path.glob("**/.env")'
decision = "BLOCK"
reason = "Secret files stay private"

[[policy.rules]]
tool = ["files.read_*", "time.*"]
decision = "ALLOW"

[[policy.rules]]
tool = "files.write_file"
decision = "APPROVAL_REQUIRED"
"""
LONG_HOLD = '[approvals]\nhold = "50s"\n'
SHORT_HOLD = '[approvals]\nhold = "10ms"\n'
TEXT = 'Grüße, "world" ✓\nsecond line\n'


@pytest.fixture(params=[("legacy", "2025-11-25"), ("auto", "2026-07-28")], ids=["initialize", "discover"])
def era(request):
    return request.param


@pytest.fixture
def connect(era):
    mode, _ = era
    return lambda sentinel: Client(sentinel.mcp_url, mode=mode, read_timeout_seconds=PATIENCE_SECONDS)


def text_of(result):
    return "".join(block.text for block in result.content)


async def test_the_list_has_each_servers_usable_tools(serve, connect, era, documents):
    sentinel = serve(servers.filesystem(documents) + servers.TIME + POLICY)
    async with connect(sentinel) as client:
        assert client.protocol_version == era[1]
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert {"files__read_text_file", "files__write_file", "time__convert_time"} <= tools.keys()
    assert "files__move_file" not in tools
    assert tools["files__read_text_file"].input_schema["required"] == ["path"]
    assert tools["files__read_text_file"].annotations.read_only_hint


@pytest.mark.parametrize("server", [servers.filesystem, servers.filesystem_behind_npx])
async def test_an_allowed_read_gives_the_file_and_is_recorded(serve, connect, documents, server):
    (documents / "note.txt").write_text(TEXT)
    sentinel = serve(server(documents) + POLICY)
    async with connect(sentinel) as client:
        result = await client.call_tool("files__read_text_file", {"path": str(documents / "note.txt")})
    assert not result.is_error
    assert text_of(result) == TEXT
    assert result.structured_content == {"content": TEXT}
    [run] = sentinel.query("{ runs { toolCalls { toolName status door } } }")["runs"]
    assert run["toolCalls"] == [{"toolName": "files.read_text_file", "status": "EXECUTED", "door": "mcp"}]


async def test_the_time_server_converts_a_time(serve, connect):
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    async with connect(serve(servers.TIME + POLICY)) as client:
        result = await client.call_tool("time__convert_time", arguments)
    assert not result.is_error
    assert json.loads(text_of(result))["target"]["datetime"].endswith("T21:00:00+09:00")


async def test_a_blocked_read_gives_the_reason_and_not_the_file(serve, connect, documents):
    (documents / ".env").write_text("very private")
    async with connect(serve(servers.filesystem(documents) + POLICY)) as client:
        result = await client.call_tool("files__read_text_file", {"path": str(documents / ".env")})
    assert result.is_error
    assert "Secret files stay private" in text_of(result)
    assert "very private" not in result.model_dump_json()


@pytest.mark.parametrize(("verb", "is_written"), [("approve", True), ("deny", False)])
async def test_a_held_write_follows_the_command_lines_decision(serve, connect, documents, verb, is_written):
    sentinel = serve(servers.filesystem(documents) + POLICY + LONG_HOLD)
    file = documents / "new.txt"
    async with connect(sentinel) as client:
        write = asyncio.create_task(client.call_tool("files__write_file", {"path": str(file), "content": TEXT}))
        call_id = await asyncio.to_thread(sentinel.held_call_id)
        assert not file.exists()
        await asyncio.to_thread(sentinel.command, "approvals", verb, call_id)
        result = await write
    assert result.is_error != is_written
    assert (file.read_text() if file.exists() else None) == (TEXT if is_written else None)


async def test_a_write_approved_after_the_hold_is_collected_with_sentinel_await(serve, connect, documents):
    sentinel = serve(servers.filesystem(documents) + POLICY + SHORT_HOLD)
    file = documents / "new.txt"
    async with connect(sentinel) as client:
        pending = await client.call_tool("files__write_file", {"path": str(file), "content": TEXT})
        call_id = sentinel.held_call_id()
        assert pending.is_error
        assert call_id in text_of(pending)
        assert not file.exists()
        sentinel.command("approvals", "approve", call_id)
        result = await client.call_tool("sentinel_await", {"call_id": call_id})
    assert not result.is_error
    assert "Successfully wrote" in text_of(result)
    assert file.read_text() == TEXT
