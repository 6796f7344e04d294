"""The interface of a device, and the handling of columns that torch and JAX share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.data import Array, Scaled

from .._frameworks import map_arrays

Batch: TypeAlias = dict[str, Any]

# A float32 of at least this size is a multiple of the smallest normal one, 2**-126. So are its
# products with integers, and their sums, which therefore can't be subnormal.
_SMALLEST_COEFFICIENT = 2.0**-103


class Device(ABC):
    """A destination for batches.

    `widens` says whether Scaled columns are sent as bytes and widened to float32 on the device.
    Otherwise `send` widens them on the host, which the workers would have done in parallel.
    """

    widens: bool

    @abstractmethod
    def send(self, batch: Batch) -> Callable[[], Batch]:
        """Start the transfer, and return a function that gives the batch on the device.

        Call `send` in batch order, from any one thread at a time. Call its result in the thread
        that will use the batch, or drop it. The batch's arrays are either copied or kept
        referenced while they are needed, so don't write to them afterwards.
        """

    def _parts(self, batch: Batch) -> list[tuple[str, Array | Scaled]]:
        """List what must be sent, with the columns' names. A Ragged has two parts.

        A Scaled column is widened here, unless this device would compute the same bits.
        """
        parts = []

        def add(name: str, part: Array | Scaled) -> None:
            if isinstance(part, Scaled) and not (self.widens and _same_on_any_device(part)):
                part = part.widened()
            parts.append((name, part))

        map_arrays(batch, add)
        return parts


def with_parts(batch: Batch, parts: Iterable[Any]) -> Batch:
    """The batch with its parts replaced, in the order that `Device._parts` lists them."""
    remaining = iter(parts)
    return map_arrays(batch, lambda *_: next(remaining))


def arrays_of(part: Array | Scaled) -> list[Array]:
    return [part.values, part.factor, part.term] if isinstance(part, Scaled) else [part]


def _same_on_any_device(column: Scaled) -> bool:
    """Whether widening avoids subnormals, which XLA flushes to zero, and NaNs, whose bits vary."""
    sizes = np.abs(np.concatenate([column.factor, column.term], axis=None))
    return bool((np.isfinite(sizes) & ((sizes == 0) | (sizes >= _SMALLEST_COEFFICIENT))).all())
