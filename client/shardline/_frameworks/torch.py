"""Converts batches to PyTorch tensors, and guards against use in a DataLoader's worker."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from shardline_loader.data import Array
from shardline_loader.errors import Refused

from .columns import map_arrays


def to_torch(
    batch: Mapping[str, Any] | None = None, *, pin_memory: bool = False, device: Any = None
) -> Any:
    """Convert a batch's arrays to PyTorch tensors.

    The tensors share the arrays' memory, unless they are pinned or moved. A Ragged becomes a Ragged
    of tensors. Columns of bytes or text are left as they are.

    Args:
        batch: A batch from a Loader. Without one, this returns a function for the Loader's
            `collate`, as in `collate=sl.to_torch(device="cuda")`.
        pin_memory: Whether to copy the tensors to pinned memory, if CUDA is available. The copy to
            `device` then doesn't block.
        device: The device to move the tensors to; by default they stay on the CPU.

    Example:
        >>> dataset = sl.Dataset.from_arrays({"x": np.arange(4)})
        >>> with sl.Loader(dataset, batch_size=4, workers=0, collate=sl.to_torch()) as loader:
        ...     next(iter(loader))
        {'x': tensor([0, 1, 2, 3])}
    """
    if batch is None:
        return partial(to_torch, pin_memory=pin_memory, device=device)
    if not isinstance(batch, Mapping):
        raise TypeError(
            f"to_torch takes a batch, not {type(batch).__name__}. "
            "Its options are keywords: collate=sl.to_torch(device='cuda')."
        )
    import torch

    def convert(_: str, array: Array) -> Any:
        tensor = torch.from_numpy(array)
        if pinned := pin_memory and torch.cuda.is_available():
            tensor = tensor.pin_memory()
        # A copy that doesn't block may read unpinned memory after it has been freed.
        return tensor if device is None else tensor.to(device, non_blocking=pinned)

    return map_arrays(batch, convert)


def refuse_in_torch_worker() -> None:
    """Raise if this process is a worker of a torch DataLoader."""
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info() is not None:
        raise Refused(
            "a Loader can't run in a DataLoader's worker: each worker would repeat all the data, "
            "and every epoch in the same order. It has workers of its own, so iterate over it "
            "directly, or wrap it with num_workers=0 and batch_size=None."
        )
