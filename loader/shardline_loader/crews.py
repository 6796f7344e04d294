"""Which workers serve which job.

A job is served by a crew, and not by the whole pool, so that connections and loaded recipes don't
grow with jobs times workers. Crews overlap as evenly as they can.
"""

import heapq
from collections.abc import Callable, Iterable

from .pool import Job, Worker


class Crews:
    def __init__(self, changed: Callable[[Job], None]) -> None:
        self._changed = changed
        self._pool: dict[Worker, None] = {}
        self._jobs: dict[Job, None] = {}

    def add_job(self, job: Job) -> None:
        self._jobs[job] = None
        self._fill(job)

    def remove_job(self, job: Job) -> None:
        del self._jobs[job]
        for worker in job.crew:
            del worker.due[job]

    def add_worker(self, worker: Worker) -> None:
        self._pool[worker] = None
        for job in self._jobs:
            if len(job.crew) < job.seats:
                self._seat(job, worker)

    def remove_worker(self, worker: Worker) -> None:
        self._pool.pop(worker, None)
        for job in list(worker.due):
            self._unseat(job, worker)
            self._fill(job)

    def balance(self) -> None:
        """Move seats from the workers with the most active jobs to those with the fewest."""
        ranked = sorted(self._pool, key=_load)
        for light, heavy in zip(ranked, reversed(ranked), strict=True):
            if _load(heavy) - _load(light) < 2:
                return
            if job := next((job for job in heavy.due if job.active and job not in light.due), None):
                self._unseat(job, heavy)
                self._seat(job, light)

    def _fill(self, job: Job) -> None:
        free: Iterable[Worker] = (worker for worker in self._pool if job not in worker.due)
        for worker in heapq.nsmallest(job.seats - len(job.crew), free, key=_load):
            self._seat(job, worker)

    def _seat(self, job: Job, worker: Worker) -> None:
        job.crew.append(worker)
        worker.due[job] = worker.clock
        job.welcome(worker)
        self._changed(job)

    def _unseat(self, job: Job, worker: Worker) -> None:
        job.crew.remove(worker)
        del worker.due[job]
        job.evict(worker)
        self._changed(job)


def _load(worker: Worker) -> int:
    return sum(job.active for job in worker.due)
