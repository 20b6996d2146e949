"""Sentinel's own agent runs, on real MCP servers."""

import pytest

from harness import model, servers
from harness.wait import PATIENCE_SECONDS, until

POLICY = """
[[policy.rules]]
tool = "files.move_file"
decision = "APPROVAL_REQUIRED"

[[policy.rules]]
tool = ["files.read_text_file", "time.*"]
decision = "ALLOW"
"""


@pytest.mark.parametrize("style", ["langgraph", "crewai", "autogen"])
def test_a_run_is_held_killed_and_finished_with_each_tool_run_once(style, serve, documents):
    draft, final = documents / "draft.txt", documents / "final.txt"
    draft.write_text("the report")

    def script(request):
        if not request.tools:
            return {"content": "TERMINATE" if style == "autogen" else "All done"}
        match request.results:
            case []:
                return request.call("get_current_time", timezone="UTC")
            case [_]:
                return request.call("move_file", source=str(draft), destination=str(final))
            case [_, _]:
                return request.call("read_text_file", path=str(final))
        return {"content": "All done"}

    config = servers.filesystem(documents) + servers.TIME + POLICY
    with model.serve(script) as scripted:
        first = serve(config, ORCHESTRATOR=style, **scripted.variables)
        first.command("run", "Publish the draft")
        first.process.kill()
        first.process.wait(PATIENCE_SECONDS)
        assert draft.exists()

        second = serve(config, home=first.home, **scripted.variables)
        second.command("approvals", "approve", second.held_call_id())
        ended = "{ agentRuns(live: false) { orchestrator answer toolCalls { toolName status } } }"
        [run] = until("the run to end", lambda: second.query(ended)["agentRuns"])

    tools = ["time.get_current_time", "files.move_file", "files.read_text_file"]
    calls = [{"toolName": tool, "status": "EXECUTED"} for tool in tools]
    assert run == {"orchestrator": style, "answer": "All done", "toolCalls": calls}
    last = [request for request in scripted.requests if request.tools][-1]
    assert "the report" in last.results[2]
    assert not any("write_file" in tool for tool in last.tools), "policy would never let it run"
