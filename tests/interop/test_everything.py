"""The official clients use server-everything through each of Sentinel's MCP doors."""

import asyncio
import base64
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import pytest

from clients import python
from harness import sentinel
from harness.wait import PATIENCE_SECONDS

CONFIG = '[policy]\ndefault = "ALLOW"\n[servers.everything]\ncommand = "mcp-server-everything"\n'
REVISIONS = {
    "python-legacy": "2025-11-25",
    "python-auto": "2026-07-28",
    "typescript-sdk": "2025-11-25",
    "typescript-legacy": "2025-11-25",
    "typescript-auto": "2026-07-28",
}
DOORS = ["http", "stdio", "bridge"]

# The legacy client subscribes in the way of its own era.
pytestmark = pytest.mark.filterwarnings("ignore:resources/subscribe is removed")
every_way = pytest.mark.parametrize(("client", "door"), list(product(REVISIONS, DOORS)))


def take_tour(client, server):
    language, mode = client.split("-")
    if language == "python":
        return asyncio.run(python.tour(mode, server))
    script = Path(python.__file__).with_name("typescript.mjs")
    command = ["node", script, mode, json.dumps(server)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PATIENCE_SECONDS).stdout)


def tour_through(client, door, home):
    variables = {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_DATA_HOME": str(home / "data")}
    stdio = {"command": sentinel.BINARY, "cwd": str(home), "env": variables}
    if door == "stdio":
        home.mkdir()
        (home / "sentinel.toml").write_text(CONFIG)
        return take_tour(client, stdio | {"args": ["mcp", "--config", str(home / "sentinel.toml")]})
    with sentinel.serve(home, CONFIG, {}) as served:
        bridge = stdio | {"args": ["mcp", "--url", served.mcp_url]}
        return take_tour(client, bridge if door == "bridge" else {"url": served.mcp_url})


@pytest.fixture(scope="module")
def tours(tmp_path_factory):
    """A tour mostly waits for the server's research task, so a client's three run side by side."""
    started = {}
    with ThreadPoolExecutor(len(DOORS)) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")

        def result(client, door):
            if client not in started:
                folder = tmp_path_factory.mktemp(client)
                started[client] = {each: pool.submit(tour_through, client, each, folder / each) for each in DOORS}
            return started[client][door].result()

        yield result


@pytest.fixture
def seen(tours, client, door):
    return tours(client, door)


def text_of(result):
    assert not result.get("isError"), result
    return "".join(block.get("text", "") for block in result["content"])


@every_way
def test_the_client_gets_its_newest_revision(seen, client):
    assert seen["revision"] == REVISIONS[client]


@every_way
def test_tools_give_text_structure_and_images(seen):
    [echo] = (tool for tool in seen["tools"] if tool["name"] == "everything__echo")
    assert echo["inputSchema"]["required"] == ["message"]
    assert text_of(seen["echo"]) == "Echo: Grüße ✓"
    assert seen["structured"]["structuredContent"].keys() == {"temperature", "conditions", "humidity"}
    [image] = (block for block in seen["image"]["content"] if block["type"] == "image")
    assert base64.b64decode(image["data"]).startswith(b"\x89PNG")


@every_way
def test_progress_arrives_in_order(seen):
    assert "completed" in text_of(seen["slow"])
    # The last report comes together with the result, and an SDK may handle the result first.
    assert seen["progress"] in ([[1, 3], [2, 3]], [[1, 3], [2, 3], [3, 3]])


@every_way
def test_resources_and_templates_are_listed_and_read(seen):
    assert python.TOUR["document"] in [resource["uri"] for resource in seen["resources"]]
    assert seen["document"]["contents"][0]["text"].startswith("# Everything Server")
    assert "demo://resource/dynamic/text/{resourceId}" in [template["uriTemplate"] for template in seen["templates"]]
    assert seen["templated"]["contents"][0]["text"].startswith("Resource 7:")


@every_way
def test_a_subscriber_hears_of_an_update(seen):
    assert seen["updated"] == python.TOUR["document"]


@every_way
def test_prompts_are_listed_filled_and_completed(seen):
    assert "everything__args-prompt" in [prompt["name"] for prompt in seen["prompts"]]
    assert "Oslo" in seen["prompt"]["messages"][0]["content"]["text"]
    assert seen["completion"]["completion"]["values"] == ["Engineering"]


@every_way
def test_the_servers_log_reaches_the_caller(seen):
    assert seen["log"]["data"].lower().startswith(seen["log"]["level"])


@every_way
def test_the_server_samples_the_callers_model(seen):
    [request] = seen["samplingRequests"]
    assert "Name a bird" in request["messages"][0]["content"]["text"]
    assert "A wren" in text_of(seen["sampling"])


@every_way
def test_the_server_gets_its_form_filled_in(seen):
    assert seen["forms"][0]["requestedSchema"]["required"] == ["name"]
    assert "Test Caller" in text_of(seen["elicitation"])


@every_way
def test_a_tool_that_runs_only_as_a_task_asks_its_question_and_finishes(seen):
    assert "# Research Report: python (snake)" in text_of(seen["research"])


@pytest.mark.parametrize("door", DOORS)
def test_a_client_that_knows_tasks_is_given_one(tours, door):
    assert tours("typescript-sdk", door)["task"]["status"] == "working"
