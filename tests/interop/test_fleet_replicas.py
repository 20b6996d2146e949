"""Replicas on one PostgreSQL database: any of them serves any request."""

import json
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from fleet import api, relay, witness
from fleet.faults import await_status
from fleet.replicas import Replicas
from harness import postgres
from harness.postgres import sql
from harness.wait import PATIENCE_SECONDS, until


@pytest.fixture
def upstream():
    with witness.serve() as running:
        yield running


@pytest.fixture
def database(postgres_url):
    return postgres.new_database(postgres_url)


@pytest.fixture
def replicas(tmp_path, upstream):
    with Replicas(tmp_path, upstream.config) as fleet:
        yield fleet


def post_mcp(replica, method, params, **headers):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Content-Type": "application/json", "Accept": "application/json"}
    request = urllib.request.Request(replica.mcp_url, json.dumps(message).encode(), headers)
    with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as response:
        return json.load(response)["result"], response.headers["Mcp-Session-Id"]


def test_replicas_that_start_together_migrate_once_and_share_their_calls(replicas, database, upstream):
    together = replicas.start_together(database, 5)
    with ThreadPoolExecutor(5) as threads:
        same = threads.map(lambda replica: api.ask(replica, api.PROPOSE, args={"mark": "m"}, key="k"), together)
        assert len({(call["id"], call["status"]) for call in same}) == 1
    assert len(upstream.executions["m"]) == 1
    assert "ok:" in together[0].command("audit", "verify")


def test_a_subscriber_hears_of_what_happens_on_another_replica(replicas, database):
    listening, working = replicas.start_together(database, 2)
    url, options = listening.graphql_url.replace("http", "ws"), {"subprotocols": ["graphql-transport-ws"]}
    with connect(url, additional_headers=listening.admin_headers, proxy=None, **options) as socket:
        socket.send(json.dumps({"type": "connection_init"}))
        assert json.loads(socket.recv(PATIENCE_SECONDS))["type"] == "connection_ack"
        heard = []

        def subscribe(field):
            query = f"subscription {{ {field} {{ id status }} }}"
            socket.send(json.dumps({"type": "subscribe", "id": field.split("(")[0], "payload": {"query": query}}))

        def listen():
            try:
                message = json.loads(socket.recv(0.3))
            except TimeoutError:
                return heard
            if message["type"] == "next":
                [event] = message["payload"]["data"].values()
                heard.append((message["id"], event["id"], event["status"]))
            return listen()

        for field in ["approvalRequested", "toolCallUpdated", "pollEnded"]:
            subscribe(field)

        # The protocol does not say when a subscription has begun, so calls are held until both are heard of.
        def hold():
            call = api.ask(working, api.PROPOSE, args={"mark": f"m{len(listen())}", "held": True})["id"]
            return call if {"approvalRequested", "toolCallUpdated"} <= {event[0] for event in heard} else None

        call = until("the subscriptions to begin", hold)
        api.ask(working, api.APPROVE, id=call)
        poll = api.ask(working, api.START_POLL, args={"mark": "poll"})["id"]
        run = api.ask(working, api.START_RUN, task="w.act mark=run seconds=1")["id"]
        subscribe(f'runUpdated(id: "{run}")')
        ends = [("toolCallUpdated", call, "EXECUTED"), ("pollEnded", poll, "completed")]
        until("news of each end", lambda: {*ends, ("runUpdated", run, "completed")} <= set(listen()))


def test_mcp_callers_of_both_eras_go_on_at_another_replica(replicas, database, upstream):
    first, second = replicas.start_together(database, 2)
    greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    _, session = post_mcp(first, "initialize", greeting)
    held = {"name": "w__act", "arguments": {"mark": "held", "held": True}}
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(post_mcp, first, "tools/call", held, mcp_session_id=session)
        api.ask(second, api.APPROVE, id=second.held_call_id())
        assert waiting.result()[0]["content"][0]["text"] == '{"mark": "held"}'
    first.process.kill()

    post_mcp(second, "tools/call", {"name": "w__act", "arguments": {"mark": "legacy"}}, mcp_session_id=session)
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    headers = {"mcp_protocol_version": "2026-07-28", "mcp_method": "tools/call", "mcp_name": "w__act"}
    post_mcp(second, "tools/call", {"name": "w__act", "arguments": {"mark": "modern"}, "_meta": meta}, **headers)
    assert {mark: len(times) for mark, times in upstream.executions.items()} == {"held": 1, "legacy": 1, "modern": 1}


def test_a_held_call_is_announced_to_the_replicas_that_listen(replicas, database):
    replica = replicas.start(database)

    listeners = "FROM pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN sentinel'"
    before = until("the replica to listen", lambda: sql(database, f"SELECT pid {listeners}").strip())
    sql(database, f"SELECT pg_terminate_backend(pid) {listeners}")
    until("the replica to listen again", lambda: sql(database, f"SELECT pid {listeners}").strip() not in ["", before])
    with postgres.session(database) as send:
        assert send("LISTEN sentinel") == "LISTEN"
        api.ask(replica, api.PROPOSE, args={"mark": "m", "held": True})
        until("a notification", lambda: 'notification "sentinel"' in send("LISTEN sentinel"))


def test_a_call_that_waits_too_long_for_a_locked_table_is_refused_and_never_runs(replicas, database, upstream):
    replica = replicas.start(database)
    api.ask(replica, api.PROPOSE, args={"mark": "before"})
    with postgres.session(database) as send:
        assert [send("BEGIN"), send("LOCK TABLE sentinel_events IN SHARE MODE")] == ["BEGIN", "LOCK TABLE"]
        with pytest.raises(api.Unanswered, match=r"was not run.*lock timeout|lock timeout.*was not run"):
            api.ask(replica, api.PROPOSE, args={"mark": "refused"})
    api.ask(replica, api.PROPOSE, args={"mark": "after"})
    assert [call["args"]["mark"] for call in api.calls(replica)] == ["after", "before"]
    assert "refused" not in upstream.executions
    assert "ok:" in replica.command("audit", "verify")


def test_a_commit_whose_answer_is_lost_is_looked_up_and_its_call_runs_once(replicas, database, upstream):
    with relay.serve(database) as flaky:
        replica = replicas.start(flaky.url)
        for lost in ["w.act", "EXECUTED"]:
            api.ask(replica, api.PROPOSE, args={"mark": f"before {lost}"})
            flaky.doom = lost.encode()
            assert api.ask(replica, api.PROPOSE, args={"mark": lost})["status"] == "EXECUTED"
            assert flaky.doom is None
            assert len(upstream.executions[lost]) == 1
        timelines = [[step["status"] for step in call["timeline"]] for call in api.calls(replica)]
        assert timelines == [["RUNNING", "EXECUTED"]] * 4
        assert "ok:" in replica.command("audit", "verify")
        replicas.close()


def test_a_commit_that_arrives_after_its_call_was_refused_changes_nothing(replicas, database, upstream):
    with relay.serve(database) as flaky:
        replica = replicas.start(flaky.url)
        api.ask(replica, api.PROPOSE, args={"mark": "before"})
        flaky.delay, flaky.refuses = b"w.act", True
        with pytest.raises(api.Unanswered, match="was not run"):
            api.ask(replica, api.PROPOSE, args={"mark": "late"})
        epoch = sql(database, "SELECT epoch FROM sentinel_nodes")
        flaky.refuses = False
        until("the replica to reconnect", lambda: sql(database, "SELECT epoch FROM sentinel_nodes") != epoch)
        assert b"ERROR" in flaky.deliver()
        api.ask(replica, api.PROPOSE, args={"mark": "after"})
        assert [call["args"]["mark"] for call in api.calls(replica)] == ["after", "before"]
        assert "late" not in upstream.executions
        assert "ok:" in replica.command("audit", "verify")
        replicas.close()


def test_a_commit_in_doubt_leaves_nothing_unfinished(replicas, database, upstream):
    with relay.serve(database) as flaky:
        replica = replicas.start(flaky.url)
        for document, variables in [
            (api.PROPOSE, {"args": {"mark": "doubted-call"}}),
            (api.START_POLL, {"args": {"mark": "doubted-poll"}}),
            (api.START_RUN, {"task": "w.act mark=doubted-run"}),
        ]:
            api.ask(replica, api.PROPOSE, args={"mark": "reconnects"})
            flaky.doom = b"w.act" if document == api.PROPOSE else b'INSERT INTO "sentinel_jobs"'
            flaky.refuses = True
            with pytest.raises(api.Unanswered, match="the ledger is unavailable"):
                api.ask(replica, document, **variables)
            flaky.refuses = False
        jobs = replica.query("{ polls { id } agentRuns { id } }")
        await_status(replica, api.POLL, jobs["polls"][0]["id"], "completed")
        await_status(replica, api.RUN, jobs["agentRuns"][0]["id"], "completed")
        [failed] = until("the call to be put right", lambda: api.calls(replica, "FAILED"))
        assert failed["args"]["mark"] == "doubted-call"
        assert "doubted-call" not in upstream.executions

        leaving, gate = replicas.start(database), upstream.gates.setdefault("gate", threading.Event())
        orphan = api.ask(leaving, api.START_POLL, args={"mark": "orphan", "gate": "gate"})["id"]
        flaky.doom = b'UPDATE "sentinel_jobs" SET "node"'
        leaving.process.terminate()
        until("the adoption to be left in doubt", lambda: flaky.doom is None)
        gate.set()
        await_status(replica, api.POLL, orphan, "completed")
        assert "ok:" in replica.command("audit", "verify")
        replicas.close()


def test_a_replica_whose_row_is_gone_writes_nothing_until_it_is_back(replicas, database, upstream):
    replica = replicas.start(database)
    api.ask(replica, api.PROPOSE, args={"mark": "before"})
    sql(database, "CREATE TABLE saved AS SELECT * FROM sentinel_nodes; DELETE FROM sentinel_nodes")
    with pytest.raises(api.Unanswered, match="was not run"):
        api.ask(replica, api.PROPOSE, args={"mark": "refused"})
    sql(database, "INSERT INTO sentinel_nodes SELECT * FROM saved")
    api.ask(replica, api.PROPOSE, args={"mark": "after"})
    assert [call["args"]["mark"] for call in api.calls(replica)] == ["after", "before"]
    assert "refused" not in upstream.executions
    assert "ok:" in replica.command("audit", "verify")


def test_a_replica_that_stops_gives_up_its_lease_even_if_the_answer_is_lost(replicas, database, upstream):
    upstream.gates["never"] = threading.Event()
    with relay.serve(database) as flaky:
        replica = replicas.start(flaky.url)
        with ThreadPoolExecutor() as threads:
            threads.submit(api.ask, replica, api.PROPOSE, args={"mark": "slow", "gate": "never"})
            until("the call to run", lambda: api.calls(replica, "RUNNING"))
            flaky.doom = b"UNKNOWN"
            replica.process.terminate()
            replica.process.wait(PATIENCE_SECONDS)
        assert flaky.doom is None
        assert sql(database, "SELECT lease_until FROM sentinel_nodes").strip() == "0"
