"""Decides which workers serve which job (one dataset of one loader).

Each job is assigned at most `max_workers` workers rather than the whole pool, so that connections
and loaded job specs don't grow with jobs times workers. Jobs are spread over the workers as evenly
as possible.
"""

import heapq
from collections.abc import Callable, Iterable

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
            if len(job.assigned) < job.max_workers:
                self._assign(job, worker)

    def remove_worker(self, worker: Worker) -> None:
        self._pool.pop(worker, None)
        for job in list(worker.next_turn):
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
                job for job in heavy.next_turn if job.active and job not in light.next_turn
            ]:
                self._unassign(movable[0], heavy)
                self._assign(movable[0], light)

    def _fill(self, job: BrokerJob) -> None:
        free: Iterable[Worker] = (worker for worker in self._pool if job not in worker.next_turn)
        for worker in heapq.nsmallest(
            job.max_workers - len(job.assigned), free, key=self._pool.__getitem__
        ):
            self._assign(job, worker)

    def _assign(self, job: BrokerJob, worker: Worker) -> None:
        job.assigned.append(worker)
        worker.next_turn[job] = worker.virtual_time
        job.give_streams_to(worker)
        self._recount(worker)
        self._on_change(job)

    def _unassign(self, job: BrokerJob, worker: Worker) -> None:
        job.assigned.remove(worker)
        del worker.next_turn[job]
        job.take_streams_from(worker)
        self._recount(worker)
        self._on_change(job)

    def _recount(self, worker: Worker) -> None:
        if worker in self._pool:
            self._pool[worker] = sum(job.active for job in worker.next_turn)
