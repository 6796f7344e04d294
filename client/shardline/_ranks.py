"""Detects rank and world size, and picks the default worker count."""

import os
import re
import sys
from typing import Any, Literal, NamedTuple

from shardline_loader.checks import whole_number
from shardline_loader.errors import Refused

from ._cpus import rank_cpus
from ._frameworks import lightning_is_launching

_USUAL_RANKS_PER_HOST = 8

# Variables in which launchers give their number of tasks. SLURM_NTASKS is left out, because it is
# also set in a plain sbatch script, which runs as one task.
_TASK_COUNTS = (
    *("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"),
    *("PALS_LOCAL_SIZE", "HOROVOD_SIZE"),
)
# Variables with this task's index. One above 0 implies several tasks, even if no count is set.
_TASK_NUMBERS = ("SLURM_PROCID", "PMIX_RANK", "PALS_RANKID", "TPU_WORKER_ID")
# Each launcher's variables for the number of ranks on this host, and for this one's index among
# them. Launchers that run inside others come first.
_SLURM_SIZES = "SLURM_STEP_TASKS_PER_NODE"
_LOCAL_SIZES_AND_RANKS = (
    ("LOCAL_WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MPI_LOCALNRANKS", "MPI_LOCALRANKID"),
    ("MV2_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PALS_LOCAL_SIZE", "PALS_LOCAL_RANKID"),
    ("HOROVOD_LOCAL_SIZE", "HOROVOD_LOCAL_RANK"),
    (_SLURM_SIZES, "SLURM_LOCALID"),
)


class Ranks(NamedTuple):
    """This process's rank and world size, and where they came from."""

    rank: int
    world_size: int
    found_in: Literal["arguments", "torch", "jax", "environment", "nothing"]


ALONE = Ranks(0, 1, "nothing")
PROVISIONAL = ("nothing", "environment")  # overridden once a framework is initialised


def given(rank: int | None, world_size: int | None) -> Ranks:
    """Rank and world size from the loader's arguments."""
    if rank is None and world_size is None:
        return ALONE
    if rank is None or world_size is None:
        raise Refused("give both rank= and world_size=, or neither")
    if whole_number("rank", rank) >= whole_number("world_size", world_size, 1):
        raise Refused(f"rank={rank} must be less than world_size={world_size}")
    return Ranks(int(rank), int(world_size), "arguments")


def detect(known: Ranks) -> Ranks:
    """Return the current rank and world size, given what was `known` before.

    The loader's arguments take precedence, then an initialised framework, then the environment.
    """
    if known.found_in == "arguments":
        return known
    return from_framework() or (_from_environment() if known == ALONE else known)


def from_framework() -> Ranks | None:
    """Rank and world size from torch.distributed or JAX, if either is initialised."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return Ranks(torch.get_rank(), torch.get_world_size(), "torch")
    if (backends := sys.modules.get("jax._src.xla_bridge")) is None:
        return None
    # Asking JAX for its process count any earlier would start it, as a single process. On a TPU pod
    # it finds the other hosts without jax.distributed, once it has started.
    jax, started = sys.modules["jax"], getattr(backends, "_backends", None)
    if jax_client() is not None or (started and jax.process_count() > 1):
        return Ranks(jax.process_index(), jax.process_count(), "jax")
    return None


def jax_client() -> Any:
    """JAX's distributed client, or None. Older releases have no `is_initialized()` to ask."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return getattr(state, "client", None)


def _from_environment() -> Ranks:
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    # Lightning's first process sees neither before the fit, and the others must answer as it does.
    if lightning_is_launching():
        return ALONE
    if not rank and not world_size:
        _require_one_task()
        return ALONE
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
    return Ranks(int(rank), int(world_size), "environment")


def _require_one_task() -> None:
    """Raise if a launcher started several tasks, which may be one job or independent runs."""
    for names, alone in ((_TASK_COUNTS, 1), (_TASK_NUMBERS, 0)):
        for name in names:
            if (value := os.environ.get(name, "")).isdecimal() and int(value) > alone:
                raise Refused(
                    f"{name}={value} says that this is one of several tasks, and each would read "
                    "all the data. Use the loader only after torch.distributed or jax.distributed "
                    "is initialised, or pass rank= and world_size=. If the tasks are independent "
                    "runs, pass rank=0, world_size=1."
                )


def default_workers(world_size: int) -> int:
    """One worker for each CPU of this rank's share of the host."""
    return rank_cpus(*_local_ranks(world_size))


def _local_ranks(world_size: int) -> tuple[int, tuple[str, ...]]:
    """The number of ranks on this host, and the variables in which their launcher numbers them."""
    told = [
        (count, names) for names in _LOCAL_SIZES_AND_RANKS if (count := _local_size(names[0])) > 0
    ]
    if told:
        # Launchers nest, as when srun starts one torchrun on each host.
        return next((each for each in told if each[0] > 1), told[0])
    if "LOCAL_RANK" in os.environ:  # Lightning numbers a host's ranks without saying how many
        return min(world_size, _USUAL_RANKS_PER_HOST), ("LOCAL_RANK",)
    return 1, ()


def _local_size(name: str) -> int:
    """The number of ranks on this host according to that variable, or 0 if it doesn't say."""
    value = os.environ.get(name, "")
    if name != _SLURM_SIZES:
        return int(value) if value.isdecimal() else 0
    # A step of one task is often a shell, in which Lightning may start ranks of its own.
    if value == "1" or not (node := os.environ.get("SLURM_NODEID", "0")).isdecimal():
        return 0
    nodes = 0
    for tasks, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", value):  # "4(x2),3" is 4, 4 and 3
        if int(node) < (nodes := nodes + int(repeats or 1)):
            return int(tasks)
    return 0
