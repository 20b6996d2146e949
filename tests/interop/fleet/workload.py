"""A steady mix of calls, approvals, polls and runs, sent to any replica, with a note of all that is acknowledged."""

import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from harness.sentinel import Sentinel

from . import api

# A paused replica still takes connections, and gets to these requests when it wakes.
IMPATIENCE_SECONDS = 2
BEAT_SECONDS = 0.05


class Workload:
    def __init__(self, replicas: list[Sentinel], seed: int) -> None:
        self.replicas, self._seed = replicas, seed
        # Each call's id with a status that a caller was told.
        self.told: list[tuple[str, str]] = []
        self.polls: list[str] = []
        self.runs: list[str] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        stop, chance = threading.Event(), random.Random(self._seed)
        mix: dict[Callable[[random.Random, str], None], int] = {
            self._call: 8,
            self._hold: 3,
            self._decide: 5,
            self._poll: 1,
            self._run: 3,
        }

        def drive() -> list[Future[None]]:
            jobs, numbers = [], count()
            while not stop.wait(BEAT_SECONDS):
                [job] = chance.choices(list(mix), list(mix.values()))
                jobs.append(threads.submit(self._try, job, random.Random(chance.random()), f"m{next(numbers)}"))
            return jobs

        with ThreadPoolExecutor(32) as threads:
            driver = threads.submit(drive)
            try:
                yield
            finally:
                stop.set()
                for job in driver.result():
                    job.result()

    @staticmethod
    def _try(job: Callable[[random.Random, str], None], chance: random.Random, mark: str) -> None:
        with suppress(api.Unanswered):
            job(chance, mark)

    def _ask(self, chance: random.Random, document: str, **variables: Any) -> Any:
        return api.ask(chance.choice(self.replicas), document, IMPATIENCE_SECONDS, **variables)

    def note(self, decision: dict[str, Any]) -> None:
        # An approver who comes second is given no status.
        if decision["status"]:
            self.told.append((decision["id"], decision["status"]))

    def _call(self, chance: random.Random, mark: str) -> None:
        """With a key it is sent three times, as by a caller who cannot tell whether it was heard."""
        arguments, key = {"mark": mark, "seconds": chance.choice([0, 0, 0.1, 0.5])}, chance.choice([None, mark])
        for _ in range(3 if key else 1):
            with suppress(api.Unanswered):
                self.note(self._ask(chance, api.PROPOSE, args=arguments, key=key))

    def _hold(self, chance: random.Random, mark: str) -> None:
        self.note(self._ask(chance, api.PROPOSE, args={"mark": mark, "held": True, "seconds": 0.1}))

    def _decide(self, chance: random.Random, _: str) -> None:
        """Two approvers race, and one of them may deny."""
        pending = [call["id"] for call in self._ask(chance, api.PENDING) if "reserved" not in call["args"]]
        if pending:
            call = chance.choice(pending)
            with ThreadPoolExecutor(2) as threads:
                rulings = [api.APPROVE, chance.choice([api.APPROVE, api.APPROVE, api.DENY])]
                for decision in threads.map(lambda ruling: self._ask(chance, ruling, id=call), rulings):
                    self.note(decision)

    def _poll(self, chance: random.Random, mark: str) -> None:
        self.polls.append(self._ask(chance, api.START_POLL, args={"mark": mark})["id"])

    def _run(self, chance: random.Random, mark: str) -> None:
        task = f"w.act mark={mark} seconds=0.2" + chance.choice(["", " held=true"])
        self.runs.append(self._ask(chance, api.START_RUN, task=task)["id"])
