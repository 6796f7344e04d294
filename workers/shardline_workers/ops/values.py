"""Ops that change a column's values and keep its shape."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from shardline_loader.columns import Array, Column, Padded, Ragged, Scaled
from shardline_loader.errors import TransformError

from ..chunk import Chunk
from ..specs import Spec, holds, number_dtype
from .base import Op

# Rows of fewer bytes are smaller as float32 than with their coefficients beside them.
_WORTH_DEFERRING = 16


class ValueOp(Spec, Op):
    """In a ragged or padded column it changes the values, never the padding."""

    name: str

    def apply(self, chunk: Chunk, stage: int) -> Chunk:
        column = chunk.column(self.name, self)
        changed: Column
        if isinstance(column, Padded):
            changed = replace(column, rows=self._change_ragged(column.rows, chunk))
            if not holds(changed.rows.values.dtype, column.pad):
                raise TransformError(
                    f"{self!r} gives {changed.rows.values.dtype}, which can't hold the column's "
                    f"pad={column.pad!r}. Use another pad value, or a wider dtype."
                )
        elif isinstance(column, Ragged):
            changed = self._change_ragged(column, chunk)
        else:
            changed = self.change(self._numbers(column), chunk)
        return chunk.replaced({self.name: changed})

    def _change_ragged(self, rows: Ragged, chunk: Chunk) -> Ragged:
        items = Chunk({}, np.repeat(chunk.origins, rows.lengths), chunk.records)
        return Ragged(widened(self.change(self._numbers(rows.values), items)), rows.offsets)

    def _numbers(self, column: Column) -> Array | Scaled:
        if isinstance(column, Scaled) or (
            isinstance(column, np.ndarray) and column.dtype != object
        ):
            return column
        raise TransformError(
            f"{self!r} needs numbers, but the column holds bytes or text. Read it with sl.Raw."
        )

    @abstractmethod
    def change(self, values: Array | Scaled, chunk: Chunk) -> Array | Scaled: ...


def widened(values: Array | Scaled) -> Array:
    return values.widened() if isinstance(values, Scaled) else values


def multiply_add(values: Array | Scaled, factor: Any, term: Any) -> Array | Scaled:
    """In float32. On bytes it is only noted down, to be done when the batch is assembled."""
    factor, term = np.asarray(factor, np.float32), np.asarray(term, np.float32)
    if isinstance(values, np.ndarray):
        if values.dtype != np.uint8 or values[:1].size < _WORTH_DEFERRING:
            result: Array = values.astype(np.float32, copy=False) * factor + term
            return result
        values = Scaled.of(values)
    return Scaled(values.values, values.factor * factor, values.term * factor + term)


@dataclass(frozen=True, repr=False)
class Scale(ValueOp):
    """`value * multiply + add`, as float32."""

    name: str
    _: KW_ONLY
    multiply: float = 1.0
    add: float = 0.0

    def __post_init__(self) -> None:
        self._set(multiply=float(self.multiply), add=float(self.add))

    def change(self, values: Array | Scaled, chunk: Chunk) -> Array | Scaled:
        return multiply_add(values, self.multiply, self.add)


@dataclass(frozen=True, repr=False)
class Cast(ValueOp):
    """To another dtype. Floats become integers rounded toward zero and clipped to its range.

    A NaN, or an integer that the dtype can't hold, is an error."""

    name: str
    dtype: Any

    def __post_init__(self) -> None:
        self._set(dtype=np.dtype(number_dtype(self.dtype)).name)

    def change(self, values: Array | Scaled, chunk: Chunk) -> Array | Scaled:
        if self.dtype == "float32" and (isinstance(values, Scaled) or values.dtype == np.uint8):
            return multiply_add(values, 1, 0)
        return cast(widened(values), self.dtype, chunk, repr(self))


def cast(values: Array, dtype: str, chunk: Chunk, user: str) -> Array:
    with np.errstate(all="ignore"):
        result = values.astype(dtype, copy=False)
        if result.dtype.kind not in "iu" or np.can_cast(values.dtype, dtype):
            return result
        limits = np.iinfo(result.dtype)
        low, high = values < limits.min, values >= limits.max + 1
    if values.dtype.kind == "f":
        low |= np.isneginf(values)  # float16 has rounded the limit itself to -inf
        result[low], result[high] = limits.min, limits.max
        bad = np.isnan(values)
    else:
        bad = low | high
    for row in np.flatnonzero(bad.any(axis=tuple(range(1, bad.ndim)))).tolist():
        value = values[row : row + 1][bad[row : row + 1]][0]
        chunk.fail(row, TransformError, f"{user}: {dtype} can't hold {value}. Use a wider dtype.")
    return result
