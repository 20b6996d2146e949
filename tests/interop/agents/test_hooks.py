"""The real coding agents, each with one command that is allowed, one that is blocked, and one that is held."""

import json
import sys

import pytest

from harness import offline


@pytest.mark.parametrize("agent", ["codex", "gemini", "opencode"])
def test_an_agents_own_shell_follows_the_policy(agent, tmp_path):
    print(offline.run([sys.executable, "-m", "agents.session", agent, tmp_path], timeout=300))
    outcome = json.loads((tmp_path / "outcome.json").read_text())

    assert outcome["while_held"] == ["allowed"]
    assert outcome["files"] == ["allowed", "approved"]
    assert "Secret files stay private" in outcome["told"][1]
    statuses = ["EXECUTED", "BLOCKED", "EXECUTED"]
    assert outcome["toolCalls"]["calls"] == [
        {"toolName": "agent.shell", "client": agent, "status": it} for it in statuses
    ]
    assert outcome["context"]["promptCount"] == 1
