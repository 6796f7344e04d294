"""Fault injection for a load test: kills and pauses workers, and restarts the broker.

The schedule follows from the seed. Only a service that the load test started itself is affected.
"""

import heapq
import random
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil

from ._service import OwnService
from ._settings import ServiceConfig, TimedPeriod

KINDS = KILL, PAUSE, RESTART = "kills", "pauses", "broker_restarts"


class Fault(NamedTuple):
    at: float  # seconds into the run
    kind: str
    choice: float  # from 0 to 1; selects which worker is hit


def schedule(pool: ServiceConfig, seed: int) -> Iterator[Fault]:
    """Yields faults in order of time. Each gap is 0.5 to 1.5 times the mean for its kind."""

    def series(kind: str, every: float) -> Iterator[Fault]:
        draws, at = random.Random(f"{kind} {seed}"), 0.0
        while True:
            at += every * draws.uniform(0.5, 1.5)
            yield Fault(at, kind, draws.random())

    gaps = {KILL: pool.kill_every, PAUSE: pool.pause_every, RESTART: pool.restart_broker_every}
    return heapq.merge(*(series(kind, every) for kind, every in gaps.items() if every))


class Faults:
    """Injects the scheduled faults, and counts them by kind in `done`.

    Only workers are paused, because their supervisor ends them even if the load test is killed.
    """

    def __init__(self, service: OwnService, seed: int, span: TimedPeriod) -> None:
        self._service, self._span = service, span
        self._schedule = schedule(service.pool, seed)
        self._next = next(self._schedule, None)
        self._paused: dict[psutil.Process, float] = {}  # when to resume each
        self.done = dict.fromkeys(KINDS, 0)

    def tick(self, now: float) -> None:
        """Resumes the workers whose pause is over, and injects the next fault if it is due.

        At most one fault is injected per call, so that a dense schedule can't starve the main loop.
        """
        over = now >= self._span.end
        for worker, until in list(self._paused.items()):
            if over or now >= until:
                del self._paused[worker]
                with suppress(psutil.NoSuchProcess):
                    worker.resume()
        if not over and self._next and self._span.start + self._next.at <= now:
            fault, self._next = self._next, next(self._schedule)
            with suppress(psutil.NoSuchProcess):
                self.done[fault.kind] += self._inject(fault, now)

    def _inject(self, fault: Fault, now: float) -> bool:
        """Returns False if there was no worker to kill or pause."""
        if fault.kind == RESTART:
            self._service.restart_broker()
            return True
        workers = [
            worker
            for worker in self._service.worker_processes()
            if worker.status() != psutil.STATUS_ZOMBIE
            and (fault.kind == KILL or worker not in self._paused)
        ]
        if not workers:
            return False
        victim = workers[int(fault.choice * len(workers))]
        if fault.kind == KILL:
            victim.kill()
        else:
            victim.suspend()
            self._paused[victim] = now + self._service.pool.pause_time
        return True
