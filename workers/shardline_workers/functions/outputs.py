"""Implements `outputs=`, which declares the dtype, shape and padding of the final columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from shardline_loader.data import Array, Column, Ragged, unpadded
from shardline_loader.errors import TransformError

from ..chunk import Chunk, Op
from ..features import TEXT, Fixed, VarLen
from ..ops import cast
from .views import as_plain, holds_arrays

Outputs: TypeAlias = Mapping[str, Fixed | VarLen]


def ragged_of(column: Array) -> Ragged:
    """Convert an array to a Ragged with rows of equal length. A scalar becomes a row of one."""
    rows = column.reshape(len(column), 1) if column.ndim == 1 else column
    values = rows.reshape(len(rows) * rows.shape[1], *rows.shape[2:])
    return Ragged(values, np.arange(len(rows) + 1) * rows.shape[1])


@dataclass(frozen=True)
class ApplyOutputs(Op):
    """The last stage, which checks, casts and pads the columns as `outputs=` declares."""

    outputs: Outputs

    def __repr__(self) -> str:
        return "outputs="

    def _apply(self, chunk: Chunk, stage: int) -> Chunk:
        return chunk.replaced({name: self._conform(name, chunk) for name in self.outputs})

    def _conform(self, name: str, chunk: Chunk) -> Column:
        spec, column = self.outputs[name], chunk.column(name, self)
        column = as_plain(unpadded(column) if isinstance(spec, VarLen) else column)
        if isinstance(spec, Fixed):
            if isinstance(column, Ragged):
                raise self._mismatch(name, "is ragged", chunk)
            return self._typed(name, column, chunk)

        def reject(rows: Array, describe: Callable[[int], str]) -> None:
            for row in rows.tolist():
                chunk.fail(row, TransformError, f"column {name!r} {describe(row)}")

        rows = column if isinstance(column, Ragged) else ragged_of(column)
        if len(rows.values):
            values = self._typed(name, rows.values, chunk.items(rows.lengths))
        else:
            values = no_items(spec)
        return spec._fit_to_length(Ragged(values, rows.offsets), reject)

    def _typed(self, name: str, values: Array, chunk: Chunk) -> Array:
        spec = self.outputs[name]
        if holds_arrays(values):
            raise self._mismatch(name, "holds arrays that may differ in shape", chunk)
        if values.shape[1:] != spec.shape or (values.dtype == object) != (spec.dtype in TEXT):
            kind = "bytes or text" if values.dtype == object else values.dtype
            raise self._mismatch(name, f"holds {kind} of shape {values.shape[1:]}", chunk)
        if spec.dtype not in TEXT:
            return cast(values, spec.dtype, chunk, repr(self))
        for number, item in enumerate(values.flat):
            if not isinstance(item, bytes if spec.dtype == "bytes" else str):
                row = number * len(values) // values.size
                raise self._mismatch(name, f"holds {type(item).__name__}", chunk, row)
        return values

    def _mismatch(self, name: str, found: str, chunk: Chunk, row: int = 0) -> TransformError:
        return TransformError(
            f"{chunk.records.place(chunk.origins[row])}: column {name!r} {found}, but outputs= "
            f"declares {self.outputs[name]!r}. Make them agree."
        )


def no_items(spec: VarLen) -> Array:
    """An empty array of the spec's dtype and item shape, since an empty list has neither."""
    return np.empty((0, *spec.shape), object if spec.dtype in TEXT else spec.dtype)
