"""The main loop of a load test: starts the clients, samples memory and injects faults.

The run ends when all clients have finished, or as soon as one fails.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from shardline_loader.errors import ServiceError

from ._clients import ClientProcesses
from ._faults import Faults
from ._memory import Memory, MemorySampler, resident_bytes
from ._service import OwnService, ServiceUnderTest
from ._settings import TENTHS, SideJob, TimedPeriod, Workload
from ._side_jobs import SideJobs, Tries
from ._summary import Summary, summarise

_TICK = 0.05
_SAMPLE_SECONDS = 0.5


class StartupFailed(ServiceError):
    """A client failed before the timed part began, so there are no results."""


class Outcome(Struct, frozen=True):
    """All results of a run. The field names are keys of the JSON output."""

    summary: Summary
    workers: int
    memory: dict[str, Memory]  # by role
    faults: dict[str, int] | None  # counts by kind; None for a service that was already running
    broker: dict[str, int] | None  # the broker's counters; None if some are missing
    side_jobs: dict[SideJob, Tries] = {}
    bad_host_problems: list[str] | None = None  # the first that the broker reported


def run(
    workload: Workload, service: ServiceUnderTest, prefix: str, show: Callable[[float, str], None]
) -> Outcome:
    """Runs the test on the shards at `prefix`. Calls `show(seconds, status)` with its progress."""
    own, prefix = service if isinstance(service, OwnService) else None, service.path_of(prefix)
    problems: list[str] | None = [] if own and own.pool.bad_host else None
    with ClientProcesses(workload) as processes, SideJobs(workload, processes.errors) as side_jobs:
        processes.start(service.access, prefix)
        side_jobs.start(own.pool.side_jobs() if own else [], service.access, prefix)
        _await_clients(processes, side_jobs, show)
        service.begin_counting()
        span = TimedPeriod(time.monotonic(), workload.duration)
        faults = Faults(own, workload.seed, span) if own else None
        samplers: dict[str, MemorySampler] = defaultdict(MemorySampler)
        processes.begin(span)
        side_jobs.begin(span)
        sample_at = span.start
        while (processes.running or side_jobs.awaited()) and not processes.errors:
            if (now := time.monotonic()) >= sample_at:
                sample_at = now + min(_SAMPLE_SECONDS, workload.duration / TENTHS / 2)
                for role, pids in _processes(service, processes).items():
                    samplers[role].add(span.tenth(now), resident_bytes(pids))
                if own and problems == []:
                    problems = own.bad_host_problems()
                show(
                    min(now - span.start, workload.duration),
                    _status_text(processes, now >= span.end),
                )
            if faults:
                faults.tick(now)
            processes.listen(_TICK)
            side_jobs.listen()
        seconds = min(time.monotonic() - span.start, workload.duration)
    all_counters, checks = (
        [c.counters for c in processes.clients],
        [job.check for job in processes.jobs],
    )
    return Outcome(
        summary=summarise(workload, all_counters, checks, processes.errors, seconds),
        workers=service.workers,
        memory={role: sampler.reading() for role, sampler in samplers.items()},
        faults=faults.done if faults else None,
        broker=service.counts(),
        side_jobs=side_jobs.results,
        bad_host_problems=problems,
    )


def _await_clients(
    processes: ClientProcesses, side_jobs: SideJobs, show: Callable[[float, str], None]
) -> None:
    while (ready := sum(client.ready for client in processes.clients)) < len(processes.clients):
        show(0, f"{ready} of {len(processes.clients)} clients have started")
        processes.listen(_SAMPLE_SECONDS)
        if processes.errors:
            raise StartupFailed(f"a client got no first batch: {processes.errors[0]}")
    while side_jobs.awaited():
        side_jobs.listen(_SAMPLE_SECONDS)
        if processes.errors:
            raise StartupFailed(processes.errors[0])


def _processes(service: ServiceUnderTest, processes: ClientProcesses) -> dict[str, list[int]]:
    clients = [client.process.pid for client in processes.running.values()]
    return service.processes() | {"clients": clients, "loadtest": [os.getpid()]}


def _status_text(processes: ClientProcesses, over: bool) -> str:
    rows = sum(sum(client.counters.rows) for client in processes.clients)
    wrong = sum(job.check.lost + job.check.repeated + job.check.corrupt for job in processes.jobs)
    return f"{'finishing epochs' if over else f'{rows:,} records'}, {wrong:,} wrong"
