"""The fit with PyTorch, Lightning and JAX. None is imported unless the user asks for it."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.columns import Ragged
from shardline_loader.errors import Refused


def to_torch(
    batch: Mapping[str, Any] | None = None, *, pin_memory: bool = False, device: Any = None
) -> Any:
    """The batch as tensors that share its memory, unless pinned or moved. Bytes and text stay.

    Without a batch it returns a `collate` function: `collate=sl.to_torch(device="cuda")`.
    """
    if batch is None:
        return partial(to_torch, pin_memory=pin_memory, device=device)
    if not isinstance(batch, Mapping):
        raise TypeError(
            f"to_torch takes a batch, not {type(batch).__name__}. "
            "Its options are keywords: collate=sl.to_torch(device='cuda')."
        )
    import torch

    def convert(column: Any) -> Any:
        if isinstance(column, Ragged):
            if column.values.dtype == object:
                return column
            return Ragged(convert(column.values), convert(column.offsets))
        if not isinstance(column, np.ndarray) or column.dtype == object:
            return column
        tensor = torch.from_numpy(column)
        if pinned := pin_memory and torch.cuda.is_available():
            tensor = tensor.pin_memory()
        # A copy that doesn't block may read unpinned memory after it has been freed.
        return tensor if device is None else tensor.to(device, non_blocking=pinned)

    return {name: convert(column) for name, column in batch.items()}


class Sampler(NamedTuple):
    set_epoch: Callable[[int], None]


class BatchSampler(NamedTuple):
    """Lightning tells a data loader its epoch through `loader.batch_sampler.sampler.set_epoch`.

    It has no other way to go on after `limit_train_batches`.
    """

    batch_size: int
    sampler: Sampler | None


def lightning_is_launching() -> bool:
    """Whether Lightning started this process, which learns its rank only when the fit begins."""
    if "NODE_RANK" not in os.environ or not sys.modules.keys() & {"lightning", "lightning_fabric"}:
        return False
    # Kubeflow sets RANK for a whole pod, and Lightning's processes there inherit it.
    rank, local_rank = os.environ.get("RANK", ""), os.environ.get("LOCAL_RANK", "")
    return not rank or (rank.isdecimal() and local_rank.isdecimal() and int(local_rank) > int(rank))


def introduce(loader_class: type) -> None:
    """Tell the frameworks that are loaded what a loader and a Ragged are."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(loader_class)
    if jax := sys.modules.get("jax"):
        with suppress(ValueError):  # already done
            jax.tree_util.register_pytree_node(
                Ragged, lambda rows: ((rows.values, rows.offsets), None), lambda _, p: Ragged(*p)
            )


def refuse_in_torch_worker() -> None:
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info() is not None:
        raise Refused(
            "a Loader can't run in a DataLoader's worker: each worker would repeat all the data, "
            "and every epoch in the same order. It has workers of its own, so iterate over it "
            "directly, or wrap it with num_workers=0 and batch_size=None."
        )
