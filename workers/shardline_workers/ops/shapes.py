"""Ops that rearrange the values of each row, or of each item in a ragged column."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardline_loader.checks import whole_numbers
from shardline_loader.data import Array, Scaled, contiguous_rows
from shardline_loader.errors import TransformError
from shardline_loader.native import _core

from ..chunk import Chunk
from .values import ValueOp, channels_last, widened


@dataclass(frozen=True, repr=False, kw_only=True)
class Reshape(ValueOp):
    """Reshapes each row, or each item of a ragged column.

    Args:
        name: The column to change.
        shape: The new shape, without the batch axis. One size may be -1, and is then inferred.

    Example:
        >>> op = ops.Reshape("x", shape=(2, -1))
        >>> sl.Dataset.from_arrays({"x": np.zeros((1, 6))}, transform=op).head(1)[0]["x"].shape
        (2, 3)
    """

    shape: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = whole_numbers("shape", self.shape, -1)
        if shape.count(-1) > 1 or 0 in shape:
            raise ValueError(f"shape must be positive sizes and at most one -1, not {self.shape!r}")
        self._set(shape=shape)

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        count, *old = values.shape
        rest = math.prod(old) // abs(math.prod(self.shape))
        shape = tuple(rest if size == -1 else size for size in self.shape)
        if math.prod(shape) != math.prod(old):
            raise TransformError(
                f"{self!r} does not fit rows of the shape {tuple(old)}. Correct it."
            )
        if isinstance(values, Scaled) and shape and channels_last(values):
            channels = values.factor.shape[-1]
            if channels in (1, shape[-1]):
                per_row = (count, *[1] * (len(shape) - 1), channels)
                factor, term = values.factor.reshape(per_row), values.term.reshape(per_row)
                return Scaled(values.values.reshape(count, *shape), factor, term)
        return widened(values).reshape(count, *shape)


@dataclass(frozen=True, repr=False, kw_only=True)
class Transpose(ValueOp):
    """Reorders the axes of each row, or of each item of a ragged column.

    Args:
        name: The column to change.
        axes: The new order, without the batch axis. (2, 0, 1) puts an image's channels first.

    Example:
        >>> images = {"image": np.zeros((1, 4, 6, 3), "uint8")}
        >>> op = ops.Transpose("image", axes=(2, 0, 1))
        >>> sl.Dataset.from_arrays(images, transform=op).head(1)[0]["image"].shape
        (3, 4, 6)
    """

    axes: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        axes = whole_numbers("axes", self.axes)
        if sorted(axes) != list(range(len(axes))):
            raise ValueError(f"axes must have each of 0 to {len(axes) - 1} once, not {self.axes!r}")
        self._set(axes=axes)

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        if not isinstance(values, Scaled):
            return self._transposed(values)
        order = (0, *(axis + 1 for axis in self.axes))
        transposed = self._transposed(values.values)
        return Scaled(transposed, values.factor.transpose(order), values.term.transpose(order))

    def _transposed(self, values: Array) -> Array:
        count, *shape = values.shape
        if len(shape) != len(self.axes):
            raise TransformError(
                f"{self!r} does not fit rows of the shape {tuple(shape)}. Omit the batch's axis."
            )
        # Moving some leading axes to the end transposes a matrix, which C code does for bytes.
        split = self.axes[0] if self.axes else 0
        rotates = self.axes == (*range(split, len(shape)), *range(split))
        if values.itemsize != 1 or not rotates or not values.size:
            return np.ascontiguousarray(values.transpose(0, *(axis + 1 for axis in self.axes)))
        out = np.empty((count, *shape[split:], *shape[:split]), values.dtype)
        rows, columns = math.prod(shape[:split]), math.prod(shape[split:])
        _core.transpose_bytes(contiguous_rows(values), count, rows, columns, out)
        return out
