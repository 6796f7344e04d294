"""Finds a worker for a job whose own workers can't run its next task.

They may all be in other loaders' long tasks, or on hosts where that task has failed. The job then
borrows any other worker. If all are blocked, a host starts a *spare* worker, which shares the CPUs
with the long tasks. A running task is never interrupted, as its work would be lost.
"""

from collections.abc import Collection

from .assignment import Assignments
from .state import BrokerJob, BrokerTask, Host, Worker

BLOCKED_SECONDS = 1.0  # a task must be this long to be worth a new process, or a repeated lease
KEPT_SECONDS = 10.0  # how long a borrowed worker, and then a spare, stays when it isn't needed
MOST_SPARES = 4  # on one host


def provide(
    task: BrokerTask, hosts: Collection[Host], assignments: Assignments, now: float
) -> Host | None:
    """Makes sure that a queued task has a worker. Returns a host that must now start a spare."""
    job = task.job

    def able(worker: Worker) -> bool:
        return task.accepts(worker.host) and not worker.blocks(job, now, BLOCKED_SECONDS)

    if any(able(worker) for worker in job.assigned if worker not in job.borrowed):
        return None
    if kept := next(filter(able, job.borrowed), None):
        job.borrowed[kept] = now
        return None
    usable = [host for host in hosts if host.workers and not host.draining and task.accepts(host)]
    usable = [host for host in usable if host.name not in job.unfit] or usable
    if free := [worker for host in usable for worker in host.workers.values() if able(worker)]:
        assignments.lend(job, min(free, key=lambda w: (len(w.leases), len(w.next_turn))), now)
        return None
    usable = [host for host in usable if len(host.spares()) < MOST_SPARES]
    host = min(usable, key=lambda h: (not awaits_spare(h, now), len(h.spares())), default=None)
    if host is None:
        return None
    asked, host.spare_wanted_at = awaits_spare(host, now), now
    return None if asked else host


def awaits_spare(host: Host, now: float) -> bool:
    return now - host.spare_wanted_at < BLOCKED_SECONDS


def give_back(job: BrokerJob, assignments: Assignments, now: float) -> None:
    """Returns the borrowed workers that the job has not needed lately."""
    for worker, needed in list(job.borrowed.items()):
        if now - needed > KEPT_SECONDS:
            assignments.take_back(job, worker)


def idle_spares(host: Host, now: float) -> list[Worker]:
    return [
        spare
        for spare in host.spares()
        if not (spare.next_turn or spare.leases) and now - spare.began > KEPT_SECONDS
    ]
