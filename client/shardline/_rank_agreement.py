"""Checks that all ranks of a job use the same files and settings.

Each rank computes its share of the records independently, so ranks with different seeds or files
would overlap. The first rank to start reading writes its settings to the key-value store of torch
or JAX, and the others compare theirs with those. No rank waits for another.
"""

import hashlib
import os
import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from shardline_loader.errors import Refused, printable
from shardline_loader.plan import Position

from ._ranks import Ranks, jax_client
from ._state import State

_JAX_TIMEOUT_MS = 60_000

_loaders_made: Counter[str] = Counter()


def name_new_loader() -> str:
    """Name a loader identically on every rank, by its call stack and a count for that stack.

    A single global count would be thrown off by a loader that only rank 0 creates.
    """
    calls = [(frame.f_code.co_qualname, line) for frame, line in traceback.walk_stack(None)]
    place = hashlib.sha256(ascii(calls).encode()).hexdigest()[:16]
    _loaders_made[place] += 1
    return f"{place}/{_loaders_made[place]}"


def require_agreement(ranks: Ranks, name: str, state: State, starts: Sequence[Position]) -> None:
    """Raise if this rank's settings differ from those that the first rank stored under `name`.

    `starts` has each dataset's position at this world size.
    """
    if ranks.world_size == 1 or ranks.found_in not in ("torch", "jax"):
        return
    # torchrun's store outlives the ranks that it restarts.
    key = f"shardline/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{ranks.world_size}/{name}"
    first_in = _first_in_torch if ranks.found_in == "torch" else first_in_jax
    settings = _settings(state, starts)
    first = own = msgspec.json.encode([ranks.rank, settings]).decode()
    # The store may have gone with a rank that has finished, and an MPI process group has none.
    with suppress(RuntimeError, ValueError):
        first = first_in(key, own) or own
    rank, theirs = msgspec.json.decode(first, type=tuple[int, dict[str, str]])
    for what, value in settings.items():
        if theirs.get(what) != value:
            raise Refused(
                printable(
                    f"{what} is {theirs.get(what)} on rank {rank}, and {value} on rank "
                    f"{ranks.rank}, so the ranks would repeat some records and lose others. Make "
                    "the same Loader on every rank: each gets its own rows and random draws. If "
                    "each rank has files of its own, pass rank=0, world_size=1."
                )
            )


def _settings(state: State, starts: Sequence[Position]) -> dict[str, str]:
    """Everything that the ranks' shares depend on, keyed by its description in an error."""
    settings: dict[str, object] = {"the number of datasets": len(state.parts)}
    if state.shuffle or len(state.parts) > 1:  # otherwise the seed decides only the random draws
        settings["seed"] = state.seed
    settings |= {"shuffle": state.shuffle, "repeat": state.repeat}
    for number, (part, start) in enumerate(zip(state.parts, starts, strict=True)):
        of = f" of dataset {number}" if len(starts) > 1 else ""
        earlier = [
            f"{segment.rows:,} rows by {segment.world_size} ranks" for segment in start.history[:-1]
        ]
        settings |= {
            f"the data{of}, in its order,": part.files,
            f"the share{of}": round(part.weight, 12),
            f"the size of the shuffle buffer{of}": (part.window, part.range_window)
            if part.range_window
            else part.window,
            f"the way to read the shards{of}": part.access,
            f"the use of subsets, Pack and Windows{of}": part.rows or "none",
            f"the use of bucket_by and interleave{of}": part.grouping,
            f"the reading{of} at other world sizes": ", ".join(earlier) or "none",
        }
    return {what: str(value) for what, value in settings.items()}


def _first_in_torch(key: str, value: str) -> str:
    """Set the key unless it is already set, and return its stored value."""
    store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
    return bytes(store.compare_set(key, "", value)).decode()


def first_in_jax(key: str, value: str) -> Any:
    """Set the key unless it is already set, and return its stored value, or None with no store."""
    if (client := jax_client()) is None:
        return None
    with suppress(RuntimeError):  # another rank has set it
        client.key_value_set(key, value)
    return client.blocking_key_value_get(key, _JAX_TIMEOUT_MS)
