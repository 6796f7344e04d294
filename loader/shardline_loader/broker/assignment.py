"""Which workers serve which job.

A job is served by a crew, and not by the whole pool, so that connections and loaded recipes don't
grow with jobs times workers. Assignments overlap as evenly as they can.
"""

import heapq
from collections.abc import Callable, Iterable

from .state import BrokerJob, Worker


class Assignments:
    def __init__(self, changed: Callable[[BrokerJob], None]) -> None:
        self._changed = changed
        self._pool: dict[Worker, int] = {}  # with the number of active jobs that each serves
        self._jobs: dict[BrokerJob, None] = {}

    def add_job(self, job: BrokerJob) -> None:
        self._jobs[job] = None
        self._fill(job)

    def remove_job(self, job: BrokerJob) -> None:
        del self._jobs[job]
        for worker in job.crew:
            del worker.due[job]
            self._recount(worker)

    def add_worker(self, worker: Worker) -> None:
        self._pool[worker] = 0
        for job in self._jobs:
            if len(job.crew) < job.seats:
                self._seat(job, worker)

    def remove_worker(self, worker: Worker) -> None:
        self._pool.pop(worker, None)
        for job in list(worker.due):
            self._unseat(job, worker)
            self._fill(job)

    def balance(self, since: float) -> None:
        """Even out the seats of the active jobs, which are those heard from `since` then."""
        loads = self._pool
        for job in self._jobs:
            if (job.heard > since) != job.active:
                job.active = not job.active
                for worker in job.crew:
                    self._recount(worker)
        ranked = sorted(loads, key=loads.__getitem__)
        for light, heavy in zip(ranked, reversed(ranked), strict=True):
            if loads[heavy] - loads[light] < 2:
                return
            if movable := [job for job in heavy.due if job.active and job not in light.due]:
                self._unseat(movable[0], heavy)
                self._seat(movable[0], light)

    def _fill(self, job: BrokerJob) -> None:
        free: Iterable[Worker] = (worker for worker in self._pool if job not in worker.due)
        for worker in heapq.nsmallest(job.seats - len(job.crew), free, key=self._pool.__getitem__):
            self._seat(job, worker)

    def _seat(self, job: BrokerJob, worker: Worker) -> None:
        job.crew.append(worker)
        worker.due[job] = worker.clock
        job.welcome(worker)
        self._recount(worker)
        self._changed(job)

    def _unseat(self, job: BrokerJob, worker: Worker) -> None:
        job.crew.remove(worker)
        del worker.due[job]
        job.evict(worker)
        self._recount(worker)
        self._changed(job)

    def _recount(self, worker: Worker) -> None:
        if worker in self._pool:
            self._pool[worker] = sum(job.active for job in worker.due)
