"""The main loop of a load test: starts the clients, samples memory and injects faults.

The run ends when all clients have finished, or as soon as one fails.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from shardline_loader.errors import ServiceError

from ._clients import Fleet
from ._faults import Faults
from ._memory import Memory, MemorySampler, resident_bytes
from ._service import OwnService, ServiceUnderTest
from ._settings import TENTHS, Plan, Span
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


def run(
    plan: Plan, service: ServiceUnderTest, prefix: str, show: Callable[[float, str], None]
) -> Outcome:
    """Runs the test on the shards at `prefix`. Calls `show(seconds, status)` with its progress."""
    with Fleet(plan) as fleet:
        fleet.start(service.access, prefix)
        _await_clients(fleet, show)
        service.begin_counting()
        span = Span(time.monotonic(), plan.duration)
        faults = Faults(service, plan.seed, span) if isinstance(service, OwnService) else None
        samplers: dict[str, MemorySampler] = defaultdict(MemorySampler)
        fleet.begin(span)
        sample_at = span.start
        while fleet.running and not fleet.errors:
            if (now := time.monotonic()) >= sample_at:
                sample_at = now + min(_SAMPLE_SECONDS, plan.duration / TENTHS / 2)
                for role, pids in _processes(service, fleet).items():
                    samplers[role].add(span.tenth(now), resident_bytes(pids))
                show(min(now - span.start, plan.duration), _status_text(fleet, now >= span.end))
            if faults:
                faults.tick(now)
            fleet.listen(_TICK)
        seconds = min(time.monotonic() - span.start, plan.duration)
    tallies, ledgers = [c.tally for c in fleet.clients], [job.ledger for job in fleet.jobs]
    return Outcome(
        summary=summarise(plan, tallies, ledgers, fleet.errors, seconds),
        workers=service.workers,
        memory={role: sampler.reading() for role, sampler in samplers.items()},
        faults=faults.done if faults else None,
        broker=service.counts(),
    )


def _await_clients(fleet: Fleet, show: Callable[[float, str], None]) -> None:
    while (ready := sum(client.ready for client in fleet.clients)) < len(fleet.clients):
        show(0, f"{ready} of {len(fleet.clients)} clients have started")
        fleet.listen(_SAMPLE_SECONDS)
        if fleet.errors:
            raise StartupFailed(f"a client got no first batch: {fleet.errors[0]}")


def _processes(service: ServiceUnderTest, fleet: Fleet) -> dict[str, list[int]]:
    clients = [client.process.pid for client in fleet.running.values()]
    return service.processes() | {"clients": clients, "loadtest": [os.getpid()]}


def _status_text(fleet: Fleet, over: bool) -> str:
    rows = sum(sum(client.tally.rows) for client in fleet.clients)
    wrong = sum(job.ledger.lost + job.ledger.repeated + job.ledger.corrupt for job in fleet.jobs)
    return f"{'finishing epochs' if over else f'{rows:,} records'}, {wrong:,} wrong"
