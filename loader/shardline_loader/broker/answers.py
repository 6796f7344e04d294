"""Builds the broker's answers to clients and supervisors. Nothing is changed here."""

from collections.abc import Iterable, Mapping

from ..protocol import Echo, LongTask, Status
from . import borrowing
from .state import LOSS_SECONDS, WORKER_TIMEOUT, BrokerJob, Host

ORPHAN_SECONDS = 3.0  # how long a task may run if its job is gone


def status(job: BrokerJob, lacking: list[int], unserved: list[int], now: float) -> Status:
    senders = {*job.assigned, *(task.worker for task in job.tasks.values() if task.worker)}
    long_tasks = {
        task.spec.task: worker.host.long_tasks[lease]
        for worker in senders
        for lease, (task, _) in worker.leases.items()
        if task.job is job and lease in worker.host.long_tasks
    }
    return Status(
        job.name,
        False,
        lacking,
        job.assignment_version,
        len(job.assigned),
        sorted(worker.endpoint for worker in senders if worker.endpoint),
        now,
        unserved,
        long_tasks,
    )


def unserved_tasks(job: BrokerJob, hosts: Iterable[Host], now: float) -> list[int]:
    """The queued tasks that avoid every host. One without workers may be restarting them."""
    if not (avoiding := [number for number in job.queue if job.tasks[number].spec.avoid]):
        return []
    serving = {
        host.name
        for host in hosts
        if not host.draining and (host.workers or now - host.last_staffed < WORKER_TIMEOUT)
    }
    return [number for number in avoiding if serving.issubset(job.tasks[number].spec.avoid)]


def echo(host: Host, jobs: Mapping[str, BrokerJob], now: float) -> Echo:
    # A worker needs time to finish sending its last result.
    busy = any(w.leases or now - w.began < LOSS_SECONDS for w in host.workers.values())
    stop = borrowing.spares_to_stop(host, now)
    stop |= {t.worker: t.lease for t in host.long_tasks.values() if _is_useless(t, host, jobs)}
    spares = sum(spare.name not in stop for spare in host.spares())
    return Echo(host.draining and not busy, spares + borrowing.awaits_spare(host, now), stop)


def _is_useless(running: LongTask, host: Host, jobs: Mapping[str, BrokerJob]) -> bool:
    """Whether a worker should be replaced, because nobody needs the task that it stays in.

    A job that has only cancelled the task still needs what the worker has loaded.
    """
    task = None
    if worker := host.workers.get(running.worker):
        task, _ = worker.leases.get(running.lease) or (worker.lost_leases.get(running.lease), 0)
    if task is None or jobs.get(task.job.name) is not task.job:
        return running.seconds > ORPHAN_SECONDS
    return not task.wanted and running.stuck
