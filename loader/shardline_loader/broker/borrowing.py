"""Finds a worker for a job whose own workers can't run its next task.

They may all be in other loaders' long tasks, or on hosts where that task has failed. The job then
borrows any other worker. If all are blocked, a host starts a *spare* worker, which shares the CPUs
with the long tasks. A new job's tasks may prove long too, so a host's last spare is *reserved* for
short tasks. Only there is a task that is needed ever interrupted, when another job waits.
"""

from collections.abc import Collection

from .assignment import Assignments
from .state import LONG_SECONDS, BrokerJob, BrokerTask, Host, Worker

KEPT_SECONDS = 10.0  # how long a borrowed worker, and then a spare, stays when it isn't needed
MOST_SPARES = 4  # on one host


def provide(
    task: BrokerTask, hosts: Collection[Host], assignments: Assignments, now: float
) -> Host | None:
    """Makes sure that a queued task has a worker. Returns a host that must now start a spare."""
    job = task.job

    def able(worker: Worker) -> bool:
        if worker.reserved and job.slow:
            return False
        return task.accepts(worker.host) and not worker.blocks(job, now, LONG_SECONDS)

    if any(able(worker) for worker in job.assigned if worker not in job.borrowed):
        return None
    if kept := next(filter(able, job.borrowed), None):
        job.borrowed[kept] = now
        return None
    usable = [host for host in hosts if host.serving and task.accepts(host)]
    if task.crashed_on and not usable:
        task.crashed_on = None
        return provide(task, hosts, assignments, now)
    usable = [host for host in usable if host.name not in job.unfit] or usable
    if free := [worker for host in usable for worker in host.workers.values() if able(worker)]:
        assignments.lend(job, min(free, key=lambda w: (len(w.leases), len(w.next_turn))), now)
        return None
    if (job.slow and job.running()) or any(awaits_spare(host, now) for host in usable):
        return None
    if with_room := [host for host in usable if _has_room(host, job)]:
        host = min(with_room, key=lambda host: len(host.spares()))
    elif not job.slow and (reserved := [w for h in usable for w in h.spares() if w.reserved]):
        spare = min(reserved, key=lambda spare: spare.began)
        spare.evicted, host = next(iter(spare.leases)), spare.host
    else:
        return None
    host.spare_wanted_at = now
    return host


def _has_room(host: Host, job: BrokerJob) -> bool:
    """Whether the host may start a spare that this job can use."""
    return not is_full(host) or not (job.slow or any(w.reserved for w in host.spares()))


def is_full(host: Host) -> bool:
    """Whether its next spare is the reserved one."""
    return sum(not spare.reserved for spare in host.spares()) >= MOST_SPARES - 1


def awaits_spare(host: Host, now: float) -> bool:
    return now - host.spare_wanted_at < LONG_SECONDS


def give_back(job: BrokerJob, assignments: Assignments, now: float) -> None:
    """Returns the borrowed workers that the job has not needed lately."""
    for worker, needed in list(job.borrowed.items()):
        if now - needed > KEPT_SECONDS or (worker.reserved and job.slow):
            assignments.take_back(job, worker)


def spares_to_stop(host: Host, now: float) -> dict[bytes, int]:
    """The idle and the evicted spares, each with its lease or -1."""
    stop = {}
    for spare in host.spares():
        if spare.evicted is not None and spare.evicted in spare.leases:
            stop[spare.name] = spare.evicted
        elif not (spare.next_turn or spare.leases) and now - spare.began > KEPT_SECONDS:
            stop[spare.name] = -1
    return stop
