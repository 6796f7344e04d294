"""How the CPU time of this process and its descendants divides among the loader's parts.

The times are the kernel's own counters, read before and after a run. Nothing polls in between.
"""

from contextlib import suppress
from dataclasses import dataclass

import psutil

from benchmarks.roles import role_of


@dataclass(frozen=True)
class CpuTimes:
    """Seconds of user and system time since each process or thread started."""

    threads: dict[int, float]  # this process's living threads, by id
    trainer: float  # this process, including threads that have ended
    broker: float
    total: float  # this process and all its descendants, including those that have ended


@dataclass(frozen=True)
class CpuShares:
    """Fractions of the CPU time that the trainer and all its descendants took."""

    busiest_thread: float
    trainer: float
    broker: float


def read_cpu_times() -> CpuTimes:
    """Raises if no descendant is a broker, whose share would otherwise seem to be zero."""
    trainer = psutil.Process()
    brokers, total = [], 0.0
    for process in (trainer, *trainer.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            command, times = " ".join(process.cmdline()), process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
            if role_of(command) == "broker":
                brokers.append(times.user + times.system)
    if not brokers:
        raise RuntimeError("No child process is a broker. Add its command to benchmarks/roles.py.")
    threads = {thread.id: thread.user_time + thread.system_time for thread in trainer.threads()}
    own = trainer.cpu_times()
    return CpuTimes(threads, own.user + own.system, sum(brokers), total)


def shares_between(before: CpuTimes, after: CpuTimes) -> CpuShares:
    total = after.total - before.total
    if total <= 0:
        raise RuntimeError("The run was too short to take a tick of CPU time. Raise --seconds.")
    busiest = max(now - before.threads.get(thread, 0) for thread, now in after.threads.items())
    return CpuShares(
        busiest_thread=busiest / total,
        trainer=(after.trainer - before.trainer) / total,
        broker=(after.broker - before.broker) / total,
    )
