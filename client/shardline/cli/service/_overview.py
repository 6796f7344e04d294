"""A broker's Report as the commands use it: checked, grouped by loader, and summed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TypeVar

from msgspec import Struct, structs

from shardline_loader.protocol import BrokerReport, ClientStats, HostReport, JobReport, Report

# A loader that waits says so twice a second. One that is silent for this long is not waiting, and
# its last rate is out of date.
_QUIET_SECONDS = 5.0
_LARGEST = 10**18
_LONGEST_TEXT = 500

Part = TypeVar("Part", bound=Struct)


class LoaderView(Struct, frozen=True):
    """A loader has a job for each dataset that it mixes."""

    name: str
    pulse: ClientStats | None  # its latest
    jobs: list[JobReport]
    silent_seconds: float

    @property
    def quiet(self) -> bool:
        return self.silent_seconds > _QUIET_SECONDS

    @property
    def reading(self) -> ClientStats | None:
        """Its pulse, if the rate and the wait in that hold now."""
        return self.pulse if self.pulse and self.pulse.rows and not self.quiet else None


class Totals(Struct, frozen=True):
    hosts: int
    workers: int
    draining_workers: int
    busy_workers: float
    loaders: int
    jobs: int
    tasks_queued: int
    tasks_leased: int
    rows_per_second: float
    wait_share: float  # the mean of the loaders that are reading


class Overview(Struct, frozen=True):
    """Its numbers are finite and not negative. Its text is short, but not yet escaped."""

    broker: BrokerReport
    totals: Totals
    hosts: list[HostReport]
    jobs: list[JobReport]
    loaders: list[LoaderView]


def overview_of(report: Report) -> Overview:
    hosts, jobs = list(map(_checked, report.hosts)), list(map(_checked, report.jobs))
    grouped = defaultdict(list)
    for job in jobs:
        grouped[job.loader].append(job)
    loaders = [_loader(name, own) for name, own in grouped.items()]
    pulses = [loader.reading for loader in loaders if loader.reading]
    totals = Totals(
        hosts=len(hosts),
        workers=sum(host.workers for host in hosts),
        draining_workers=sum(host.workers for host in hosts if host.draining),
        busy_workers=math.fsum(host.busy_workers for host in hosts),
        loaders=len(loaders),
        jobs=len(jobs),
        tasks_queued=sum(job.tasks_queued for job in jobs),
        tasks_leased=sum(job.tasks_leased for job in jobs),
        rows_per_second=math.fsum(pulse.rows_per_second for pulse in pulses),
        wait_share=fmean(pulse.wait_share for pulse in pulses) if pulses else 0.0,
    )
    return Overview(_checked(report.broker), totals, hosts, jobs, loaders)


def _loader(name: str, jobs: Sequence[JobReport]) -> LoaderView:
    pulses = (job.pulse for job in jobs if job.pulse)
    latest = max(pulses, key=lambda pulse: pulse.rows, default=None)
    return LoaderView(name, latest, list(jobs), min(job.silent_seconds for job in jobs))


def _checked(part: Part) -> Part:
    """Decoding has checked the types, but a peer may send any value of them."""
    values = structs.asdict(part)
    for name, value in values.items():
        if isinstance(value, Struct):
            values[name] = _checked(value)
        elif isinstance(value, str):
            values[name] = value[:_LONGEST_TEXT]
        elif value is not None:
            most = 1 if name == "wait_share" else _LARGEST
            values[name] = type(value)(min(value, most) if 0 < value < math.inf else 0)
    return type(part)(**values)
