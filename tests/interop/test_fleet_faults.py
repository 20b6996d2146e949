"""Three replicas on PostgreSQL under faults. INTEROP_SEED picks the faults' order, their victims and the work."""

import os
from collections import Counter, defaultdict

from fleet import api, witness
from fleet.faults import Faults
from fleet.replicas import Replicas
from fleet.workload import Workload
from harness import postgres
from harness.wait import until

SEED = int(os.environ.get("INTEROP_SEED", "1"))
OPEN = ["PENDING", "APPROVED", "RUNNING"]
MAY_HAVE_RUN = ["EXECUTED", "UNKNOWN", "CANCELLED"]


def finish_the_work(replica):
    def is_idle():
        for call in api.ask(replica, api.PENDING):
            api.ask(replica, api.APPROVE, id=call["id"])
        jobs = replica.query("{ polls(live: true) { id } agentRuns(live: true) { id } }")
        return not any(jobs.values()) and not any(api.calls(replica, status) for status in OPEN)

    until("every call, poll and run to end", is_idle)


def compare_with_the_upstream(calls, executions):
    by_mark = defaultdict(list)
    for call in calls:
        by_mark[call["args"]["mark"]].append(call)
    for mark in {*by_mark, *executions}:
        records, times_run = by_mark[mark], len(executions[mark])
        possible = [call for call in records if call["status"] in MAY_HAVE_RUN]
        assert times_run <= len(possible), f"{mark} ran unrecorded: {records}"
        assert times_run >= sum(call["status"] == "EXECUTED" for call in records), f"{mark} did not run: {records}"
        if any(call["toolName"] == "w.act" for call in records):
            assert times_run <= 1, f"{mark} ran twice: {records}"
        assert all(call["reviewer"] for call in possible if "held" in call["args"]), f"{mark} ran unapproved"


def test_no_fault_repeats_hides_or_loses_work(tmp_path):
    with postgres.cluster() as database, witness.serve() as upstream, Replicas(tmp_path, upstream.config) as replicas:
        workload = Workload(replicas.start_together(database.url, 3), SEED)
        faults = Faults(database, replicas, upstream, workload, SEED)
        with workload.running():
            faults.inflict_all()
        replica = workload.replicas[0]
        finish_the_work(replica)

        calls = {call["id"]: call for call in api.calls(replica)}
        compare_with_the_upstream(calls.values(), upstream.executions)
        for call, status in workload.told:
            assert status in [moment["status"] for moment in calls[call]["timeline"]], calls[call]
        jobs = replica.query(
            "{ polls(limit: 1000) { id status } agentRuns(limit: 1000) { id status toolCalls { status } } }"
        )
        assert {poll["status"] for poll in jobs["polls"]} == {"completed"}
        for run in jobs["agentRuns"]:
            has_run = [call["status"] for call in run["toolCalls"]] == ["EXECUTED"]
            assert run["status"] == "completed" if has_run else run["status"] in ["completed", "failed"], run
        assert {*workload.polls, *workload.runs} <= {job["id"] for job in jobs["polls"] + jobs["agentRuns"]}
        assert "ok:" in replica.command("audit", "verify")
        assert max(faults.adoption_times) < 20

        statuses = Counter(call["status"] for call in calls.values())
        print(f"{statuses}, {len(workload.polls)} polls, {len(workload.runs)} runs, adopted in {faults.adoption_times}")
        assert all([workload.polls, workload.runs, statuses["DENIED"], statuses["UNKNOWN"]]), "the mix was not steady"
