"""What a broker tells of its pool and jobs. Rates are per second, over the last few seconds.

Labels and sentences come from the broker's peers, and must be escaped wherever they are shown.
"""

from msgspec import Struct


class ClientStats(Struct, frozen=True):
    """How a loader is doing, by its own account. It says so about once a second, as it reads."""

    label: str  # its machine and process
    files: str
    rank: int
    world_size: int
    rows: int
    rows_per_second: float
    wait_share: float
    bottleneck: str


class JobReport(Struct, frozen=True):
    """One dataset of one loader."""

    name: str
    loader: str  # the same in all its jobs, whose pulses all count the same rows
    pulse: ClientStats | None
    workers: int  # in its crew
    tasks_queued: int
    tasks_leased: int
    tasks: int  # finished
    tasks_per_second: float
    silent_seconds: float


class HostReport(Struct, frozen=True):
    """One supervisor's workers."""

    name: str
    label: str  # its machine and process
    workers: int
    draining: bool
    busy_workers: float  # a mean, as the rates are
    tasks: int
    tasks_per_second: float


class BrokerReport(Struct, frozen=True):
    """Its counts run from its start."""

    version: str
    uptime_seconds: float
    cpu_share: float  # of one core
    tasks: int
    tasks_per_second: float
    tasks_repeated: int  # leased again, after a loss or for fear of one
    workers_lost: int  # not those that drained
    relayed_bytes: int
    relayed_bytes_per_second: float
