"""Counts the CPUs that this process may use, and its share of them among a host's ranks.

There are two kinds of limit: the affinity mask, and the quota of each cgroup from the process's own
up to the root. The same limit may be one rank's or all ranks'. For example, 32 of 128 CPUs may be
a Slurm task's own, or those of a `torchrun` with four ranks. A rank tells which by comparing its
limits with those of its launcher and of the launcher's other children.
"""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # otherwise imported late, as it would slow down every start
    import psutil

_CGROUPS, _PROC = Path("/sys/fs/cgroup"), Path("/proc")
_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])  # of v2, and of v1


def usable_cpus() -> int:
    """The CPUs that this process may use, allowing for cgroups' quotas as Python does not."""
    return min([len(_affinity(os.getpid())), *_quotas(os.getpid()).values()])


def rank_cpus(ranks: int, variables: Sequence[str]) -> int:
    """This rank's share of the CPUs, at least 1, where one launcher started `ranks` on this host.

    `variables` are those with which the launcher tells each rank its place.
    """
    if ranks <= 1:
        return usable_cpus()
    own, launcher = _affinity(os.getpid()), _launcher(variables)
    if launcher is None:  # the rank has a container to itself
        return max(1, min(usable_cpus(), (os.cpu_count() or 1) // ranks))
    peers = _children(launcher)
    # Ranks that have yet to start may be anywhere that the launcher may.
    pool = own.union(*map(_affinity, peers if len(peers) >= ranks else [launcher.pid]))
    shares = [len(own), len(pool) // ranks]
    inherited, of_peers = _quotas(launcher.pid), [_quotas(peer) for peer in peers]
    for cgroup, cpus in _quotas(os.getpid()).items():
        inside = ranks if cgroup in inherited else sum(cgroup in each for each in of_peers)
        shares.append(cpus // min(max(1, inside), ranks))
    return max(1, min(shares))


def _launcher(variables: Sequence[str]) -> "psutil.Process | None":
    """The nearest process, from this one upwards, that was not started as this rank.

    That skips wrappers, such as a script around `taskset`. A process that set the variables itself
    is its own launcher, as Lightning's first rank is. None if the launcher is out of sight.
    """
    import psutil

    process: psutil.Process | None = psutil.Process()
    if not all(name in os.environ for name in variables):
        return process
    with suppress(psutil.Error):  # another user's process, such as Slurm's daemon, is no rank
        while process is not None:
            started_with = process.environ()
            if any(started_with.get(name) != os.environ[name] for name in variables):
                break
            process = process.parent()
    return process


def _children(process: "psutil.Process") -> list[int]:
    import psutil

    try:
        return [child.pid for child in process.children()]
    except psutil.Error:
        return []


def _affinity(pid: int) -> set[int]:
    """The CPUs that a process may run on. Empty if it has ended."""
    if sys.platform == "linux":
        with suppress(OSError):
            return set(os.sched_getaffinity(pid))
        return set()
    else:
        return set(range(os.cpu_count() or 1))


def _quotas(pid: int) -> dict[Path, int]:
    """The cgroups that limit a process, each with its quota in CPUs, rounded up."""
    quotas = {}
    for folder in _cgroup_folders(pid):
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # no such file, or "max"
                words = " ".join((folder / name).read_text() for name in names).split()
                quota, period = map(int, words)
                if quota > 0 and period > 0:
                    quotas[folder] = math.ceil(quota / period)
    return quotas


def _cgroup_folders(pid: int) -> Iterator[Path]:
    """Yields the folders of a process's cgroups for CPU time, with all their visible parents."""
    paths = {"": "/", "cpu": "/"}  # by mount: v2's is the top folder
    with suppress(OSError):
        for line in os.fsdecode((_PROC / str(pid) / "cgroup").read_bytes()).splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            if not controllers or "cpu" in controllers.split(","):
                paths[controllers if os.path.isdir(_CGROUPS / controllers) else "cpu"] = path
    for mount, path in paths.items():
        # A container may have only its own part of the tree mounted, and yet see the whole path.
        # One from outside its cgroup namespace starts with "..".
        names = [name for name in path.split("/") if name]
        while names and (".." in names or not os.path.isdir(_CGROUPS.joinpath(mount, *names))):
            del names[0]
        for depth in range(len(names) + 1):
            yield _CGROUPS.joinpath(mount, *names[:depth])
