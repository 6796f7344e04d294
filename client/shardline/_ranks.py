"""Which rank this process is, and how many workers are its due."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from shardline_loader.errors import Refused
from shardline_workers.specs import whole_number

from ._frameworks import lightning_is_launching

_USUAL_RANKS_PER_HOST = 8


def given(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    """Rank and world size from the loader's arguments."""
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise Refused("give both rank= and world_size=, or neither")
    if whole_number("rank", rank) >= whole_number("world_size", world_size, 1):
        raise Refused(f"rank={rank} must be less than world_size={world_size}")
    return int(rank), int(world_size)


def detect() -> tuple[int, int] | None:
    """Rank and world size, from an initialised torch or JAX, or else from the environment."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    # Asking JAX for its process count any earlier would initialise it, as a single process.
    if jax and getattr(jax.distributed, "is_initialized", bool)():
        return jax.process_index(), jax.process_count()
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    # Lightning's first process sees neither before the fit, and the others must answer as it does.
    if (not rank and not world_size) or lightning_is_launching():
        return None
    if not rank or not world_size:
        known, unknown = ("RANK", "WORLD_SIZE") if rank else ("WORLD_SIZE", "RANK")
        raise Refused(
            f"the environment sets {known} but not {unknown}. Use the loader only after "
            "torch.distributed is initialised, or pass rank= and world_size=."
        )
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise Refused(
            f"RANK={rank!r} is no rank of WORLD_SIZE={world_size!r}. "
            "Correct them, or pass rank= and world_size=."
        )
    return int(rank), int(world_size)


def default_workers(world_size: int) -> int:
    local = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "")
    if local.isdecimal():
        neighbours = int(local)
    else:  # Lightning numbers a host's ranks without saying how many there are
        neighbours = min(world_size, _USUAL_RANKS_PER_HOST) if "LOCAL_RANK" in os.environ else 1
    return max(1, usable_cpus() // max(1, neighbours))


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """Python's own counts ignore a container's quota."""
    counts = [os.cpu_count() or 1]
    if sys.platform == "linux":
        counts = [len(os.sched_getaffinity(0))]
    own = ""
    with suppress(OSError):
        own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    quotas = [[folder / "cpu.max"] for folder in (cgroups, cgroups / own)]
    quotas.append([cgroups / "cpu/cpu.cfs_quota_us", cgroups / "cpu/cpu.cfs_period_us"])
    for files in quotas:
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                counts.append(math.ceil(quota / period))
    return min(counts)
