"""Traces, metrics and JSON logs, decoded with OpenTelemetry's own protobuf classes."""

import json
import sys
import threading
import urllib.request

import pytest

from fixture import trace_server
from harness import collector as receiver
from harness import model
from harness.collector import attributes
from harness.wait import PATIENCE_SECONDS, until

TRACE, CALLER = "ab" * 16, "cd" * 8
PARENT = f"00-{TRACE}-{CALLER}-01"
OTHER_PARENT = f"00-{'12' * 16}-{'34' * 8}-01"
CHILD = f"[servers.t]\ncommand = {json.dumps(sys.executable)}\nargs = [{json.dumps(trace_server.__file__)}]\n"
POLICY = """
[approvals]
hold = "0s"
[policy]
default = "ALLOW"
[[policy.rules]]
id = "ask"
tool = "t.held"
decision = "APPROVAL_REQUIRED"
[[policy.rules]]
tool = "t.blocked"
decision = "BLOCK"
"""


@pytest.fixture
def collector():
    with receiver.serve() as started:
        yield started


@pytest.fixture(params=["pipe", "tcp"])
def upstream(request):
    if request.param == "pipe":
        yield request.param, CHILD
        return
    with trace_server.over_http() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        url = f"http://127.0.0.1:{server.server_port}/canary-path?canary-query"
        yield request.param, f"[servers.t]\nurl = '{url}'\nheaders = {{ X-Key = 'canary-header' }}\n"
        server.shutdown()


def send(sentinel, method, params, meta=None, headers=None):
    own = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params | {"_meta": own | (meta or {})}}
    headers = (headers or {}) | {
        "Content-Type": "application/json",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": method,
    }
    headers["Mcp-Name"] = params.get("name") or params.get("uri", "")
    try:
        return json.load(
            urllib.request.urlopen(urllib.request.Request(sentinel.mcp_url, json.dumps(body).encode(), headers))
        )
    except urllib.error.HTTPError as error:
        return json.load(error)


def call(sentinel, tool, **context):
    return send(sentinel, "tools/call", {"name": f"t__{tool}", "arguments": {"text": "canary-argument"}}, **context)


def seen_by_server(reply):
    return json.loads(reply["result"]["content"][0]["text"])


def stop(sentinel):
    sentinel.process.terminate()
    assert sentinel.process.wait(PATIENCE_SECONDS) == 0


def test_caller_sentinel_and_server_form_one_chain(serve, collector, upstream):
    transport, table = upstream
    sentinel = serve(table + POLICY, **collector.variables, OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20k")
    meta = {"traceparent": PARENT, "tracestate": "a=1", "baggage": "b=2"}
    seen = seen_by_server(call(sentinel, "look", meta=meta, headers={"traceparent": OTHER_PARENT}))

    served, sent = collector.span("tools/call t.look"), collector.span("tools/call look")
    assert (served.trace_id.hex(), served.parent_span_id.hex(), sent.parent_span_id) == (TRACE, CALLER, served.span_id)
    assert [link.span_id.hex() for link in served.links] == ["34" * 8]
    assert seen["meta"] == meta | {"traceparent": f"00-{TRACE}-{sent.span_id.hex()}-01"}
    assert seen["header"] == (seen["meta"]["traceparent"] if transport == "tcp" else None)
    assert seen["variables"] == []
    assert collector.requests[0][1] == "Bearer k"
    expected = {
        "gen_ai.tool.name": "t.look",
        "gen_ai.operation.name": "execute_tool",
        "jsonrpc.request.id": "7",
        "sentinel.call.status": "EXECUTED",
        "sentinel.decision": "ALLOW",
        "sentinel.principal": "local",
        "sentinel.server": "t",
    }
    assert attributes(served).items() >= expected.items()
    assert attributes(sent)["network.transport"] == transport
    assert attributes(collector.resource_spans()[0].resource)["service.name"] == "sentinel"


def test_a_malformed_parent_gives_way_to_the_header(serve, collector):
    call(
        serve(CHILD + POLICY, **collector.variables), "look", meta={"traceparent": "x"}, headers={"traceparent": PARENT}
    )
    assert collector.span("tools/call t.look").parent_span_id.hex() == CALLER


def test_a_held_call_goes_on_in_its_trace_after_a_restart(serve, collector):
    first = serve(CHILD + POLICY, **collector.variables)
    call(first, "held", meta={"traceparent": PARENT})
    held = collector.span("tools/call t.held")
    assert (held.status.code, attributes(held)["sentinel.rule"]) == (0, "ask")
    first.process.kill()
    first.process.wait(PATIENCE_SECONDS)

    second = serve(home=first.home, **collector.variables)
    second.command("approvals", "approve", second.held_call_id())
    approval, ran, sent = map(collector.span, ["approval", "execute_tool t.held", "tools/call held"])
    assert [span.parent_span_id for span in (approval, ran, sent)] == [held.span_id, held.span_id, ran.span_id]
    assert approval.start_time_unix_nano < held.end_time_unix_nano + 10**8


def test_failures_are_named_and_no_data_is_exported(serve, collector, upstream):
    sentinel = serve(upstream[1] + POLICY, **collector.variables, SOME_KEY="canary-variable")
    for tool in ["look", "blocked", "fails", "refuses", "canary-tool", "held"]:
        call(sentinel, tool, meta={"baggage": "canary-baggage=1"})
    sentinel.command("approvals", "deny", sentinel.held_call_id(), "--note", "canary-note")
    send(sentinel, "resources/read", {"uri": "file:///canary-uri"})
    send(sentinel, "canary-method", {})
    stop(sentinel)

    points = [attributes(point) for point in collector.histogram("mcp.server.operation.duration")]
    assert {it["gen_ai.tool.name"]: it.get("error.type") for it in points if it["mcp.method.name"] == "tools/call"} == {
        "t.look": None,
        "t.held": None,
        "t.blocked": "blocked",
        "t.fails": "tool_error",
        "t.refuses": "-32601",
        "other": "-32602",
    }
    assert {"mcp.method.name": "other", "error.type": "-32601"} in points
    assert collector.histogram("mcp.client.operation.duration")[0].explicit_bounds[-1] == 300
    assert attributes(collector.span("approval"))["sentinel.call.status"] == "DENIED"
    assert not any(b"canary" in body or b"bagg" in body for _, _, body in collector.requests)


def test_runs_and_polls(serve, collector):
    def script(request):
        return {"content": "canary-answer"} if request.results or not request.tools else request.call("look")

    with model.serve(script) as scripted:
        sentinel = serve(CHILD + POLICY, **collector.variables, **scripted.variables, ORCHESTRATOR="langgraph")
        sentinel.command("run", "canary-task")
    run, chat, ran = map(collector.span, ["invoke_agent langgraph", "chat scripted", "execute_tool t.look"])
    assert chat.parent_span_id == ran.parent_span_id == run.span_id
    assert attributes(chat)["gen_ai.usage.input_tokens"] == 10

    arguments = {"server": "t", "tool": "fails", "until": {"is": "exists"}}
    [tool] = [it["name"] for it in send(sentinel, "tools/list", {})["result"]["tools"] if it["name"].endswith("poll")]
    send(sentinel, "tools/call", {"name": tool, "arguments": arguments}, meta={"traceparent": PARENT})
    polled = collector.span("execute_tool t.fails")
    assert (polled.parent_span_id, [link.trace_id.hex() for link in polled.links]) == (b"", [TRACE])
    assert not any(b"canary" in body for _, _, body in collector.requests)


def test_sampling_leaves_the_metrics_and_json_is_spoken(serve, collector):
    unsampled = serve(CHILD + POLICY, **collector.variables, OTEL_TRACES_SAMPLER="always_off")
    call(unsampled, "look")
    stop(unsampled)
    assert collector.spans() == []
    assert collector.histogram("mcp.server.operation.duration")[0].count == 1

    call(serve(CHILD + POLICY, **collector.variables, OTEL_EXPORTER_OTLP_PROTOCOL="http/json"), "look")
    until("a span in JSON", lambda: "tools/call t.look" in collector.json_span_names())


@pytest.mark.parametrize("variable", ["OTEL_SDK_DISABLED=true", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"])
def test_with_export_off_the_context_passes_unchanged(serve, collector, variable):
    sentinel = serve(CHILD + POLICY, **collector.variables, **dict([variable.split("=")]))
    meta = {"traceparent": PARENT, "tracestate": "a=1", "baggage": "b=2"}
    assert seen_by_server(call(sentinel, "look", meta=meta))["meta"] == meta
    stop(sentinel)
    assert collector.requests == []


def test_a_hung_collector_stops_neither_calls_nor_the_exit(serve):
    with receiver.serve(hangs=True) as hung:
        sentinel = serve(
            CHILD + POLICY, **hung.variables, OTEL_EXPORTER_OTLP_TIMEOUT="3600000", OTEL_BSP_MAX_QUEUE_SIZE="4"
        )
        until("the collector to be busy", lambda: call(sentinel, "look") and hung.requests)
        assert all(seen_by_server(call(sentinel, "look")) for _ in range(20))
        stop(sentinel)


def test_logs_can_be_json(serve):
    sentinel = serve(CHILD + POLICY, LOG_FORMAT="json")
    stop(sentinel)
    # The log also has standard output, where the link to the console goes.
    lines = [
        json.loads(line)
        for line in (sentinel.home / "serve.log").read_text().splitlines()
        if not line.startswith("Console: ")
    ]
    assert lines
    assert all(line.keys() >= {"time", "level", "target", "message"} for line in lines)
