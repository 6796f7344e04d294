"""Decides which workers serve which job (one dataset of one loader).

Each job is assigned at most `max_workers` workers rather than the whole pool, so that connections
and loaded job specs don't grow with jobs times workers. Jobs are spread over the workers as evenly
as possible, except that none is assigned to a host that it has found unfit.
"""

import heapq
from collections.abc import Callable

from .state import BrokerJob, Worker


class Assignments:
    """Keeps every job's `assigned` list up to date, and calls `on_change` when one changes.

    A worker's assigned jobs are the keys of its `next_turn`, which this class also updates.
    """

    def __init__(self, on_change: Callable[[BrokerJob], None]) -> None:
        self._on_change = on_change
        self._pool: dict[Worker, int] = {}  # each worker's number of active jobs
        self._jobs: dict[BrokerJob, None] = {}

    def add_job(self, job: BrokerJob) -> None:
        self._jobs[job] = None
        self._fill(job)

    def remove_job(self, job: BrokerJob) -> None:
        del self._jobs[job]
        for worker in job.assigned:
            del worker.next_turn[job]
            self._recount(worker)

    def add_worker(self, worker: Worker) -> None:
        self._pool[worker] = 0
        for job in self._jobs:
            if _vacancies(job) and _suits(worker, job):
                self._assign(job, worker)

    def remove_worker(self, worker: Worker) -> None:
        self._pool.pop(worker, None)
        for job in list(worker.next_turn):
            self.take_back(job, worker)

    def lend(self, job: BrokerJob, worker: Worker, now: float) -> None:
        """Assigns one more worker, from the pool or not, until `take_back`."""
        job.borrowed[worker] = now
        self._assign(job, worker)

    def take_back(self, job: BrokerJob, worker: Worker) -> None:
        self._unassign(job, worker)
        self._fill(job)

    def avoid_unfit(self, job: BrokerJob) -> None:
        """Call this after a change of `job.unfit`."""
        for worker in [each for each in job.assigned if each.host.name in job.unfit]:
            self._unassign(job, worker)
        self._fill(job)

    def balance(self, since: float) -> None:
        """Moves active jobs from the most loaded workers to the least loaded.

        A job is active if its client has sent a request after the time `since`.
        """
        loads = self._pool
        for job in self._jobs:
            if (job.last_seen > since) != job.active:
                job.active = not job.active
                for worker in job.assigned:
                    self._recount(worker)
        ranked = sorted(loads, key=loads.__getitem__)
        for light, heavy in zip(ranked, reversed(ranked), strict=True):
            if loads[heavy] - loads[light] < 2:
                return
            if movable := [
                job
                for job in heavy.next_turn
                if job.active and _suits(light, job) and heavy not in job.borrowed
            ]:
                self._unassign(movable[0], heavy)
                self._assign(movable[0], light)

    def _fill(self, job: BrokerJob) -> None:
        free = (worker for worker in self._pool if _suits(worker, job))
        for worker in heapq.nsmallest(_vacancies(job), free, key=self._pool.__getitem__):
            self._assign(job, worker)

    def _assign(self, job: BrokerJob, worker: Worker) -> None:
        job.assigned.append(worker)
        worker.next_turn[job] = worker.virtual_time
        if worker not in job.borrowed:
            job.give_streams_to(worker)
        self._recount(worker)
        self._on_change(job)

    def _unassign(self, job: BrokerJob, worker: Worker) -> None:
        job.assigned.remove(worker)
        job.borrowed.pop(worker, None)
        del worker.next_turn[job]
        job.take_streams_from(worker)
        self._recount(worker)
        self._on_change(job)

    def _recount(self, worker: Worker) -> None:
        if worker in self._pool:
            self._pool[worker] = sum(job.active for job in worker.next_turn)


def _vacancies(job: BrokerJob) -> int:
    return job.max_workers - len(job.assigned) + len(job.borrowed)


def _suits(worker: Worker, job: BrokerJob) -> bool:
    return job not in worker.next_turn and worker.host.name not in job.unfit
