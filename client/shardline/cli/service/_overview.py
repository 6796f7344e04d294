"""Prepares a broker's Report for display: sanitizes it, groups jobs by loader, and adds totals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import TypeVar

from msgspec import Struct, structs

from shardline_loader.protocol import BrokerReport, ClientStats, HostReport, JobReport, Report

# A blocked loader sends a request twice a second. So one that is silent for this long is not
# blocked, and its last rate is out of date.
_QUIET_SECONDS = 5.0
_LARGEST = 10**18
_LONGEST_TEXT = 500

Part = TypeVar("Part", bound=Struct)


class LoaderView(Struct, frozen=True):
    """One loader and its jobs. A loader has one job for each dataset that it mixes."""

    name: str
    stats: ClientStats | None  # the latest from any of its jobs
    jobs: list[JobReport]
    silent_seconds: float

    @property
    def quiet(self) -> bool:
        return self.silent_seconds > _QUIET_SECONDS

    @property
    def live_stats(self) -> ClientStats | None:
        """The loader's statistics if it is reading now, so that its rate and wait are current."""
        return self.stats if self.stats and self.stats.rows and not self.quiet else None


class Totals(Struct, frozen=True):
    hosts: int
    workers: int
    draining_workers: int
    spare_workers: int
    stuck_workers: int
    busy_workers: float
    loaders: int
    jobs: int
    jobs_held_back: int
    tasks_queued: int
    tasks_leased: int
    rows_per_second: float
    wait_share: float  # the mean of the loaders that are reading


class Overview(Struct, frozen=True):
    """A sanitized report. Numbers are finite and not negative; text is short but not escaped."""

    broker: BrokerReport
    totals: Totals
    hosts: list[HostReport]
    jobs: list[JobReport]
    loaders: list[LoaderView]


def overview_of(report: Report) -> Overview:
    hosts, jobs = list(map(_sanitized, report.hosts)), list(map(_sanitized, report.jobs))
    grouped = defaultdict(list)
    for job in jobs:
        grouped[job.loader].append(job)
    loaders = [_loader(name, own) for name, own in grouped.items()]
    all_stats = [loader.live_stats for loader in loaders if loader.live_stats]
    totals = Totals(
        hosts=len(hosts),
        workers=sum(host.workers for host in hosts),
        draining_workers=sum(host.workers for host in hosts if host.draining),
        spare_workers=sum(host.spare_workers for host in hosts),
        stuck_workers=sum(host.stuck_workers for host in hosts),
        busy_workers=math.fsum(host.busy_workers for host in hosts),
        loaders=len(loaders),
        jobs=len(jobs),
        jobs_held_back=sum(job.held_back for job in jobs),
        tasks_queued=sum(job.tasks_queued for job in jobs),
        tasks_leased=sum(job.tasks_leased for job in jobs),
        rows_per_second=math.fsum(stats.rows_per_second for stats in all_stats),
        wait_share=fmean(stats.wait_share for stats in all_stats) if all_stats else 0.0,
    )
    return Overview(_sanitized(report.broker), totals, hosts, jobs, loaders)


def _loader(name: str, jobs: Sequence[JobReport]) -> LoaderView:
    all_stats = (job.stats for job in jobs if job.stats)
    latest = max(all_stats, key=lambda stats: stats.rows, default=None)
    return LoaderView(name, latest, list(jobs), min(job.silent_seconds for job in jobs))


def _sanitized(part: Part) -> Part:
    """Clamps numbers and truncates text. Decoding checks the types of a peer's values only."""
    values = structs.asdict(part)
    for name, value in values.items():
        if isinstance(value, Struct):
            values[name] = _sanitized(value)
        elif isinstance(value, list):
            values[name] = list(map(_sanitized, value))
        elif isinstance(value, str):
            values[name] = value[:_LONGEST_TEXT]
        elif value is not None:
            most = 1 if name == "wait_share" else _LARGEST
            values[name] = type(value)(min(value, most) if 0 < value < math.inf else 0)
    return type(part)(**values)
