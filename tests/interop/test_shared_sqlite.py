"""A laptop: five `sentinel mcp` processes and one `serve` on one SQLite file."""

import json
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from fleet import api, witness
from harness.sentinel import BINARY
from harness.wait import until

NODES, CALLS, AT_ONCE, HELD_EVERY = 5, 200, 10, 20


def arguments(node, number):
    return {"mark": f"{node}-{number}", **({"held": True} if number % HELD_EVERY == 0 else {})}


def call_over_stdio(sentinel, node):
    command = [BINARY, "mcp", "--config", "sentinel.toml"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=sentinel.home, env=sentinel.environment, **pipes) as process:

        def send(number, method, params):
            print(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}), file=process.stdin)

        replies = (message for message in map(json.loads, process.stdout) if "id" in message)
        send("hello", "initialize", {"protocolVersion": "2025-06-18", "capabilities": {}})
        next(replies)
        for first in range(0, CALLS, AT_ONCE):
            for number in range(first, first + AT_ONCE):
                send(number, "tools/call", {"name": "w__act", "arguments": arguments(node, number)})
            for _ in range(AT_ONCE):
                reply = next(replies)
                expected = json.dumps({"mark": f"{node}-{reply['id']}"})
                assert reply.get("result", {}).get("content") == [{"type": "text", "text": expected}], reply
    assert process.returncode == 0


def call_over_graphql(sentinel):
    for number in range(CALLS):
        assert api.ask(sentinel, api.PROPOSE, args={"mark": f"serve-{number}"})["status"] == "EXECUTED"


def test_no_caller_meets_a_locked_database(serve):
    with witness.serve() as upstream, ThreadPoolExecutor(NODES + 1) as threads:
        sentinel = serve(upstream.config + '[approvals]\nhold = "2m"\n')
        callers = [threads.submit(call_over_stdio, sentinel, node) for node in range(NODES)]
        callers.append(threads.submit(call_over_graphql, sentinel))

        def approve_until_done():
            for call in api.ask(sentinel, api.PENDING):
                assert api.ask(sentinel, api.APPROVE, id=call["id"])["status"] == "EXECUTED"
            return all(caller.done() for caller in callers)

        # Each call that arrives renews the patience.
        while not all(caller.done() for caller in callers):
            seen = len(upstream.executions)
            until("the calls to go on", lambda seen=seen: approve_until_done() or len(upstream.executions) > seen)
        for caller in callers:
            caller.result()

        total = (NODES + 1) * CALLS
        assert Counter(map(len, upstream.executions.values())) == {1: total}
        assert Counter(call["status"] for call in api.calls(sentinel)) == {"EXECUTED": total}
        assert "ok:" in sentinel.command("audit", "verify")
