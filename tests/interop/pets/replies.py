"""Reading the pet tools' replies."""

from typing import Any

from harness.standalone import Standalone


def facts(server: Standalone, tool: str, **arguments: Any) -> Any:
    reply = server.call(f"openpets_{tool}", **arguments)
    assert not reply.get("isError"), reply
    assert [block["type"] for block in reply["content"]] == ["text"]
    return reply["structuredContent"]


def failure(server: Standalone, tool: str, **arguments: Any) -> str:
    reply = server.call(f"openpets_{tool}", **arguments)
    assert (reply.get("isError"), reply.get("structuredContent")) == (True, None), reply
    [block] = reply["content"]
    return str(block["text"])
