"""Senteniel's published client, unchanged, against the built-in file tools."""

import json

import pytest
from sentinel_core import SentinelClient, SentinelError

WRITE = {"path": "/sandbox/note.txt", "content": "from the client"}


@pytest.fixture
def sentinel(serve, documents):
    return serve(f"[builtins]\nfiles = {json.dumps(str(documents))}\n")


@pytest.fixture
def agent(sentinel):
    return SentinelClient(sentinel.graphql_url)


@pytest.fixture
def admin(sentinel):
    return SentinelClient(sentinel.graphql_url, headers=sentinel.admin_headers)


def summary(call):
    return call.decision, call.reason, call.final_status


def test_an_allowed_proposal_has_its_result(agent, documents):
    (documents / "hello.txt").write_text("hello")
    call = agent.propose_tool_call("fs.list_dir", {"path": "/sandbox"})
    assert summary(call) == ("ALLOW", "Directory listing allowed", "EXECUTED")
    assert json.loads(call.result) == ["hello.txt"]


def test_a_blocked_proposal_has_its_citations(agent):
    call = agent.propose_tool_call("fs.read_file", {"path": "/elsewhere/note.txt"})
    assert summary(call) == ("BLOCK", "path must be under /sandbox", "BLOCKED")
    assert (call.policy_citations, call.control_refs) == (["P-SANDBOX-001"], ["C-SANDBOX-BOUNDARY"])


def test_an_approved_write_lands_once(agent, admin, documents):
    held = agent.propose_tool_call("fs.write_file", WRITE)
    assert summary(held) == ("APPROVAL_REQUIRED", "Write requires approval", "PENDING")
    assert not (documents / "note.txt").exists()

    approved = admin.approve_tool_call(held.tool_call_id, note="fine", approved_by="operator")
    assert summary(approved) == ("ALLOW", "Approved", "EXECUTED")
    assert (documents / "note.txt").read_text() == WRITE["content"]

    again = admin.approve_tool_call(held.tool_call_id)
    assert summary(again) == ("BLOCK", "Tool call is not pending (status=EXECUTED)", None)


def test_a_denied_write_never_lands(agent, admin, documents):
    held = agent.propose_tool_call("fs.write_file", WRITE)
    denied = admin.deny_tool_call(held.tool_call_id, note="not today", approved_by="operator")
    assert summary(denied) == ("APPROVAL_REQUIRED", "not today", "DENIED")
    assert admin.approve_tool_call(held.tool_call_id).decision == "BLOCK"
    assert not (documents / "note.txt").exists()


def test_approving_without_a_key_is_refused_with_advice(agent, documents):
    held = agent.propose_tool_call("fs.write_file", WRITE)
    with pytest.raises(SentinelError, match="key"):
        agent.approve_tool_call(held.tool_call_id)
    assert not (documents / "note.txt").exists()


def test_with_authentication_off_no_config_or_key_is_needed(serve):
    client = SentinelClient(serve(SENTINEL_AUTH="none").graphql_url)
    held = client.propose_tool_call("fs.write_file", WRITE)
    assert client.approve_tool_call(held.tool_call_id).final_status == "EXECUTED"
    assert client.propose_tool_call("fs.read_file", {"path": WRITE["path"]}).result == WRITE["content"]
