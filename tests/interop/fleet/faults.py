"""What befalls the fleet. Each fault returns once the fleet is whole again."""

import random
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any

from harness.postgres import Cluster
from harness.sentinel import Sentinel
from harness.wait import PATIENCE_SECONDS, until

from . import api
from .replicas import Replicas
from .witness import Witness
from .workload import Workload

LEASE_SECONDS = 15


def await_status(replica: Sentinel, query: str, id: str, status: str) -> Any:
    def probe() -> Any:
        time.sleep(0.1)
        found = api.ask(replica, query, id=id)
        return found if found["status"] == status else None

    return until(f"{id} to be {status}", probe)


class Faults:
    def __init__(self, database: Cluster, replicas: Replicas, witness: Witness, workload: Workload, seed: int) -> None:
        self._database, self._replicas, self._witness, self._workload = database, replicas, witness, workload
        self._live, self._chance = workload.replicas, random.Random(seed)
        # For each replica that was lost, the seconds until the last of its work had been taken over.
        self.adoption_times: list[float] = []

    def inflict_all(self) -> None:
        faults = [self.kill, self.pause, self.long_outage, *[self.restart, self.database_restart, self.crash] * 2]
        self._chance.shuffle(faults)
        for fault in faults:
            self._await_work(self._chance.randint(10, 30))
            print(f"{datetime.now().astimezone().isoformat()} fault: {fault.__name__}")
            fault()

    def _await_work(self, more: int) -> None:
        enough = len(self._workload.told) + more
        until("the fleet to do some work", lambda: len(self._workload.told) >= enough)

    def kill(self) -> None:
        place = self._chance.randrange(len(self._live))
        self._orphan_work(place, signal.SIGKILL, lambda: None)
        self._live[place] = self._replicas.start(self._database.url)

    def pause(self) -> None:
        place = self._chance.randrange(len(self._live))
        self._orphan_work(place, signal.SIGSTOP, lambda: self._live[place].process.send_signal(signal.SIGCONT))
        self._await_writes()

    def restart(self) -> None:
        place = self._chance.randrange(len(self._live))
        self._live[place].process.terminate()
        assert self._live[place].process.wait(PATIENCE_SECONDS) == 0
        self._live[place] = self._replicas.start(self._database.url)

    def database_restart(self) -> None:
        self._outage(signal.SIGINT, 0)

    def crash(self) -> None:
        self._outage(signal.SIGQUIT, 0)

    def long_outage(self) -> None:
        self._outage(signal.SIGQUIT, LEASE_SECONDS + 1)

    def _outage(self, how: signal.Signals, seconds: float) -> None:
        self._database.stop(how)
        time.sleep(seconds)
        self._database.start()
        self._await_writes()

    def _await_writes(self) -> None:
        """Until every replica works, and has recorded the outcomes that it could not record before."""

        def is_whole() -> bool:
            told = self._workload.told.copy()
            with suppress(api.Unanswered):
                running = {(call["id"], "EXECUTED") for replica in self._live for call in api.calls(replica, "RUNNING")}
                return running.isdisjoint(told)
            return False

        until("the replicas to reach the database", is_whole)

    def _orphan_work(self, place: int, how: signal.Signals, afterwards: Callable[[], None]) -> None:
        """Strikes a replica that has a running call, a held call, a poll and a suspended run."""
        victim, other, name = self._live[place], self._live[place - 1], how.name
        gate = self._witness.gates[name] = threading.Event()
        held = api.ask(victim, api.PROPOSE, args={"mark": f"{name}-held", "held": True, "reserved": True})["id"]
        poll = api.ask(victim, api.START_POLL, args={"mark": f"{name}-poll", "gate": name})["id"]
        run = api.ask(victim, api.START_RUN, task=f"w.act mark={name}-run held=true reserved=true")["id"]
        [held_by_run] = await_status(other, api.RUN, run, "suspended")["heldCallIds"]
        with ThreadPoolExecutor(3) as threads:
            try:
                threads.submit(api.ask, victim, api.PROPOSE, args={"mark": name, "gate": name})
                until("the call to arrive", lambda: self._witness.executions.get(name))
                [running] = [call["id"] for call in api.calls(other, "RUNNING") if call["args"]["mark"] == name]
                victim.process.send_signal(how)
                struck = time.time()
                gate.set()
                for call in (held, held_by_run):
                    threads.submit(api.ask, other, api.APPROVE, id=call)
                moments = [
                    await_status(other, api.CALL, running, "UNKNOWN")["updatedAt"],
                    await_status(other, api.CALL, held, "EXECUTED")["updatedAt"],
                    await_status(other, api.POLL, poll, "completed")["endedAt"],
                    await_status(other, api.RUN, run, "completed")["endedAt"],
                ]
            finally:
                gate.set()
                afterwards()
        self.adoption_times.append(max(datetime.fromisoformat(moment).timestamp() for moment in moments) - struck)
