"""ValueOp, the base of the ops that change a column's values, and the ops Scale and Cast.

Arithmetic on uint8 values is deferred. The column becomes a `Scaled`: the bytes with a pending
multiply-add, which is applied when the batch is assembled. Until then rows take a quarter of the
memory, and consecutive ops fold into one.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from shardline_loader.checks import finite_number, holds, number_dtype
from shardline_loader.data import Array, Column, Padded, Ragged, Scaled, as_array
from shardline_loader.errors import TransformError

from ..chunk import Chunk, image_template, varying_image_column
from .base import ColumnOp

# A row of fewer bytes is smaller as float32 than as bytes plus coefficients.
_WORTH_DEFERRING = 16


class ValueOp(ColumnOp):
    """An op that maps values to values. Subclasses write `_change`.

    This class handles ragged and padded columns, and images of varying size. It never changes
    padding.
    """

    _draws: ClassVar[int] = 0  # how many random numbers `_change` needs for each row
    _whole_rows: ClassVar[bool] = (
        False  # whether to treat a ragged row of numbers or vectors as one
    )

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        try:
            with np.errstate(over="raise"):
                return self._changed(chunk, stage)
        except FloatingPointError:
            raise TransformError(
                f"{self!r} gives float32, which can't hold a value of the {len(chunk):,} rows from "
                f"{chunk.records.place(chunk.origins[0])}. Scale them down in a function first."
            ) from None

    def _changed(self, chunk: Chunk, stage: int) -> Chunk:
        column, draws = chunk.column(self.name, self), chunk.draws(stage, self._draws)
        changed: Column
        if isinstance(column, Padded):
            changed = replace(column, rows=self._change_ragged(column.rows, chunk, draws))
            require_pad(changed.rows.values.dtype, column.pad, self)
        elif isinstance(column, Ragged):
            changed = self._change_ragged(column, chunk, draws)
        else:
            changed = self._change_any(column, chunk, draws)
        return chunk.replaced({self.name: changed})

    def _change_ragged(self, rows: Ragged, chunk: Chunk, draws: Array) -> Ragged:
        lengths = rows.lengths
        one_whole = self._whole_rows and rows.values.dtype != object and rows.values.ndim < 3
        if one_whole and len(rows.values):
            filled = np.flatnonzero(lengths)
            parts = self._change_each([rows[row] for row in filled.tolist()], filled, chunk, draws)
            return Ragged(np.concatenate(parts), rows.offsets)
        values = self._change_any(rows.values, chunk.items(lengths), np.repeat(draws, lengths, 0))
        return Ragged(widened(values), rows.offsets)

    def _change_any(self, column: Column, chunk: Chunk, draws: Array) -> Array | Scaled:
        if (template := image_template(column)) is not None:
            with suppress(TransformError):  # the template's size is arbitrary, and need not fit
                template = widened(self._change(template, chunk, draws))
            return varying_image_column([], template)
        if isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1:
            return varying_image_column(
                self._change_each(column, np.arange(len(column)), chunk, draws)
            )
        return self._change(numbers(column, self), chunk, draws)

    def _change_each(
        self, arrays: Iterable[Any], rows: Array, chunk: Chunk, draws: Array
    ) -> list[Array]:
        """Change arrays one at a time, since they may differ in shape."""
        changed = []
        for array, row in zip(arrays, rows[:, None], strict=True):
            alone = Chunk({}, chunk.origins[row], chunk.records)
            values = numbers(as_array(array)[None], self)
            changed.append(widened(self._change(values, alone, draws[row]))[0])
        return changed

    @abstractmethod
    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        """Return the new values.

        `values`, `chunk` and `draws` have the same length: one entry for each row, or for each item
        of a ragged column.
        """


def require_pad(dtype: np.dtype, pad: Any, user: object) -> None:
    """Raise unless `dtype` can hold the pad value. `user` is the op that the error names."""
    if not holds(dtype, pad):
        raise TransformError(
            f"{user!r} gives {dtype}, which can't hold the column's pad={pad!r}. "
            "Use another pad value, or a wider dtype."
        )


def numbers(column: Column, user: object) -> Array | Scaled:
    """Return the column, or raise if it is not numeric. `user` is the op that the error names."""
    if isinstance(column, Scaled) or (isinstance(column, np.ndarray) and column.dtype != object):
        return column
    raise TransformError(
        f"{user!r} needs numbers, but the column holds bytes or text. "
        "Read it with sl.Raw or sl.Image."
    )


def widened(values: Array | Scaled) -> Array:
    """The values as a plain array, with any pending multiply-add applied."""
    return values.widened() if isinstance(values, Scaled) else values


def channels_last(values: Scaled) -> bool:
    """Whether the pending coefficients vary only along a row's last axis, if at all."""
    return math.prod(values.factor.shape[1:-1]) == 1


def multiply_add(values: Array | Scaled, factor: Any, term: Any) -> Array | Scaled:
    """`values * factor + term` in float32. For uint8 values it is deferred where possible."""
    factor, term = np.asarray(factor, np.float32), np.asarray(term, np.float32)
    if (
        isinstance(values, np.ndarray)
        and values.dtype == np.uint8
        and values[:1].size >= _WORTH_DEFERRING
    ):
        values = Scaled.of(values)
    if isinstance(values, Scaled):
        shape = np.broadcast_shapes(values.factor.shape, factor.shape, term.shape)
        if math.prod(shape[1:]) == max(shape[1:]) <= Scaled.MAX_CHANNELS:
            factors = np.multiply(values.factor, factor, out=np.empty(shape, np.float32))
            terms = np.add(values.term * factor, term, out=np.empty(shape, np.float32))
            return Scaled(values.values, factors, terms, values.sums)
    result: Array = widened(values).astype(np.float32, copy=False) * factor + term
    return result


@dataclass(frozen=True, repr=False, kw_only=True)
class Scale(ValueOp):
    """Computes `value * multiply + add`, as float32.

    Args:
        name: The column to change.
        multiply: The factor.
        add: The number to add after multiplying.

    Example:
        >>> op = ops.Scale("x", multiply=0.5, add=-1)
        >>> sl.Dataset.from_arrays({"x": [[0, 2, 4]]}, transform=op).head(1)[0]["x"].tolist()
        [-1.0, 0.0, 1.0]
    """

    multiply: float = 1.0
    add: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(multiply=finite_number("multiply", self.multiply))
        self._set(add=finite_number("add", self.add))

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        return multiply_add(values, self.multiply, self.add)


@dataclass(frozen=True, repr=False, kw_only=True)
class Cast(ValueOp):
    """Converts a column to another dtype.

    Floats become integers by rounding toward zero and clipping to the dtype's range. A record is
    bad if it has a NaN to convert to an integer, an integer that the dtype can't hold, or a finite
    value that would become infinite.

    Args:
        name: The column to change.
        dtype: The new numeric dtype.

    Example:
        >>> op = ops.Cast("x", dtype="uint8")
        >>> sl.Dataset.from_arrays({"x": [[1.9, 300.0]]}, transform=op).head(1)[0]["x"].tolist()
        [1, 255]
    """

    dtype: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(dtype=np.dtype(number_dtype(self.dtype)).name)

    def _change(self, values: Array | Scaled, chunk: Chunk, draws: Array) -> Array | Scaled:
        if self.dtype == "float32" and (isinstance(values, Scaled) or values.dtype == np.uint8):
            return multiply_add(values, 1, 0)
        return cast(widened(values), self.dtype, chunk, repr(self))


def cast(values: Array, dtype: str, chunk: Chunk, user: str) -> Array:
    """Convert as Cast does, and fail the rows that don't fit. `chunk` has the values' rows."""
    with np.errstate(all="ignore"):
        result = values.astype(dtype, copy=False)
        if result.dtype.kind == "b" or np.can_cast(values.dtype, dtype):
            return result
        if result.dtype.kind == "f":
            if not (bad := np.isinf(result)).any():
                return result
            bad &= np.isfinite(values)
        else:
            limits = np.iinfo(result.dtype)
            low, high = values < limits.min, values >= limits.max + 1
            bad = low | high
            if values.dtype.kind == "f":
                low |= np.isneginf(values)  # float16 has rounded the limit itself to -inf
                result[low], result[high] = limits.min, limits.max
                bad = np.isnan(values)
    for row in np.flatnonzero(bad.any(axis=tuple(range(1, bad.ndim)))).tolist():
        value = values[row : row + 1][bad[row : row + 1]][0]
        chunk.fail(row, TransformError, f"{user}: {dtype} can't hold {value}. Use a wider dtype.")
    return result
