"""The statistics that a broker reports about itself, its hosts and its jobs.

Rates are per second, averaged over the last few seconds. Text fields come from the broker's peers,
and must be escaped wherever they are shown.
"""

from typing import Literal

from msgspec import Struct, field

STUCK_SECONDS = 60.0  # a worker that has been at one record for this long is reported as stuck


class Problem(Struct, frozen=True):
    """Why a host could not run a task."""

    cause: Literal["files", "software"]
    message: str


class ClientStats(Struct, frozen=True):
    """A loader's own statistics, which it sends about once a second while it reads."""

    label: str  # HOST:PID
    files: str
    rank: int
    world_size: int
    rows: int
    rows_per_second: float
    wait_share: float  # the fraction of its time that the training loop waits for batches
    bottleneck: str


class JobReport(Struct, frozen=True):
    """Statistics on one job, which is one dataset of one loader."""

    name: str
    loader: str  # shared by the jobs of one loader, whose stats all count the same rows
    stats: ClientStats | None = field(name="pulse")  # its key in `shardline status --json`
    workers: int  # how many are assigned to the job
    tasks_queued: int
    tasks_leased: int
    tasks: int  # finished
    tasks_per_second: float
    silent_seconds: float
    held_back: bool = False  # its tasks have crashed workers


class HostReport(Struct, frozen=True):
    """Statistics on one host, which is one supervisor and its workers."""

    name: str
    label: str  # HOST:PID
    workers: int
    draining: bool
    busy_workers: float  # a recent mean, like the rates
    tasks: int
    tasks_per_second: float
    spare_workers: int = 0  # not counted in `workers`
    stuck_workers: int = 0
    longest_task_seconds: float = 0.0  # of the tasks that are running, if over a second
    problems: list[Problem] = []  # with recent tasks that other hosts could run


class BrokerReport(Struct, frozen=True):
    """Statistics on the broker. Totals count from its start."""

    version: str
    uptime_seconds: float
    cpu_share: float  # of one core
    tasks: int
    tasks_per_second: float
    tasks_repeated: int  # leased again, because a result was or may have been lost
    workers_lost: int  # excludes workers that shut down cleanly
    relayed_bytes: int
    relayed_bytes_per_second: float
    workers_replaced: int = 0  # for staying in a task that nobody needed
