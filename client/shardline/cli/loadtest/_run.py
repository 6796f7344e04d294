"""One load test from its clients' start to their end. The first client that fails ends it."""

import os
import time
from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from shardline_loader.errors import ServiceError

from ._clients import Fleet
from ._faults import Faults
from ._memory import Gauge, Memory, resident_bytes
from ._service import OwnService, ServiceUnderTest
from ._settings import TENTHS, Plan, Span
from ._summary import Summary, summarise

_TICK = 0.05
_SAMPLE_SECONDS = 0.5


class NoStart(ServiceError):
    """There is nothing to report, since the clock never started."""


class Outcome(Struct, frozen=True):
    summary: Summary
    workers: int
    memory: dict[str, Memory]  # by role
    faults: dict[str, int] | None
    broker: dict[str, int] | None


def run(
    plan: Plan, service: ServiceUnderTest, prefix: str, show: Callable[[float, str], None]
) -> Outcome:
    """`show` is given the seconds of the duration that have passed, and a few words."""
    with Fleet(plan) as fleet:
        fleet.start(service.access, prefix)
        _await_clients(fleet, show)
        service.begin_counting()
        span = Span(time.monotonic(), plan.duration)
        faults = Faults(service, plan.seed, span) if isinstance(service, OwnService) else None
        gauges: dict[str, Gauge] = defaultdict(Gauge)
        fleet.begin(span)
        sample_at = span.start
        while fleet.running and not fleet.errors:
            if (now := time.monotonic()) >= sample_at:
                sample_at = now + min(_SAMPLE_SECONDS, plan.duration / TENTHS / 2)
                for role, pids in _processes(service, fleet).items():
                    gauges[role].add(span.tenth(now), resident_bytes(pids))
                show(min(now - span.start, plan.duration), _state(fleet, now >= span.end))
            if faults:
                faults.tick(now)
            fleet.listen(_TICK)
        seconds = min(time.monotonic() - span.start, plan.duration)
    tallies, ledgers = [c.tally for c in fleet.clients], [job.ledger for job in fleet.jobs]
    return Outcome(
        summary=summarise(plan, tallies, ledgers, fleet.errors, seconds),
        workers=service.workers,
        memory={role: gauge.reading() for role, gauge in gauges.items()},
        faults=faults.done if faults else None,
        broker=service.counts(),
    )


def _await_clients(fleet: Fleet, show: Callable[[float, str], None]) -> None:
    while (ready := sum(client.ready for client in fleet.clients)) < len(fleet.clients):
        show(0, f"{ready} of {len(fleet.clients)} clients have started")
        fleet.listen(_SAMPLE_SECONDS)
        if fleet.errors:
            raise NoStart(f"a client got no first batch: {fleet.errors[0]}")


def _processes(service: ServiceUnderTest, fleet: Fleet) -> dict[str, list[int]]:
    clients = [client.process.pid for client in fleet.running.values()]
    return service.processes() | {"clients": clients, "loadtest": [os.getpid()]}


def _state(fleet: Fleet, over: bool) -> str:
    rows = sum(sum(client.tally.rows) for client in fleet.clients)
    wrong = sum(job.ledger.lost + job.ledger.repeated + job.ledger.corrupt for job in fleet.jobs)
    return f"{'finishing epochs' if over else f'{rows:,} records'}, {wrong:,} wrong"
