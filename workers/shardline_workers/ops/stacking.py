"""Columns as users' functions see them, and their results as columns again.

A result keeps its container only if the function passed it through untouched. Anything else is a
plain array, unless `outputs=` declares otherwise. So a container never depends on which rows
happen to share a chunk.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from shardline_loader.columns import (
    Array,
    Column,
    Padded,
    Ragged,
    Scaled,
    Spans,
    as_array,
    objects,
    offsets_of,
)
from shardline_loader.errors import TransformError
from shardline_loader.native import _core

from ..chunk import Chunk
from ..features import TEXT, Fixed, VarLen
from .base import Op
from .values import cast

Outputs: TypeAlias = Mapping[str, Fixed | VarLen]
Where: TypeAlias = Callable[[int], str]  # names the record that the nth value came from


def shown(column: Column) -> Array | Ragged:
    """Padding to the longest row has to wait for the batch, so such a column is still ragged."""
    match column:
        case Scaled():
            return column.widened()
        case Spans():
            return objects(_core.slice_bytes(column.data, column.starts, column.stops))
        case Padded(rows, pad, length):
            return rows if length is None else rows.to_padded(pad, length)
    return column


def holds_arrays(column: Array | Ragged) -> bool:
    """Whether its rows are arrays that need not share a shape."""
    if isinstance(column, Ragged):
        return True
    return column.dtype == object and column.ndim == 1 and isinstance(column[0], np.ndarray)


def contained_like(column: Column, rows: Ragged) -> Column:
    return replace(column, rows=rows) if isinstance(column, Padded) else rows


def stack(
    name: str, values: Sequence[Any], sources: Mapping[int, Column], outputs: Outputs, where: Where
) -> Column:
    """`sources` has the column of each array, by its id, whose container would be lost."""
    spec = outputs.get(name)
    if isinstance(spec, VarLen):
        return _ragged(name, values, spec, where)
    if spec is None and sources:
        columns = [sources.get(id(value)) for value in values]
        for row, column in enumerate(columns):
            if column is not columns[0]:
                raise TransformError(
                    f"{where(row)}: a transform changes column {name!r} in only some rows. "
                    f"Declare its result: {_declaration(name, values[row], ragged=True)}."
                )
        if isinstance(columns[0], np.ndarray):
            return objects(values)
        if columns[0] is not None:
            rows = Ragged(np.concatenate(values), offsets_of(list(map(len, values))))
            return contained_like(columns[0], rows)
    types = set(map(type, values))
    if types <= {bytes, str}:
        return objects(values)
    if len(types) == 1 and isinstance(values[0], np.number | float | bool):
        return np.array(values)
    arrays = [checked(name, value, where, row) for row, value in enumerate(values)]
    require_alike(name, arrays, 0, spec is not None, where)
    return np.stack(arrays) if arrays[0].dtype == object else np.array(arrays)


def checked(name: str, value: Any, where: Where, row: int) -> Array:
    """The value as an array that a column can hold."""
    try:
        array = value if type(value) is np.ndarray else as_array(value)
        if array.dtype.kind in "biufc":
            return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
        array = as_array(array)
        if array.dtype == object and all(isinstance(item, bytes | str) for item in array.flat):
            return array
    except (TypeError, ValueError, RuntimeError):
        pass
    raise TransformError(
        f"{where(row)}: a transform gives column {name!r} a {type(value).__name__} that can't be "
        "batched. Return numbers, bytes or text, or a regular array of one of these."
    )


def require_alike(
    name: str, arrays: Sequence[Array], axes: int, declared: bool, where: Where
) -> None:
    """The shapes must agree after the first `axes`, and so must undeclared dtypes."""
    dtype, shape = arrays[0].dtype, arrays[0].shape[axes:]
    for row, array in enumerate(arrays):
        other = array.shape[axes:]
        if other != shape or (array.dtype != dtype and not declared):
            example = np.empty(other, np.result_type(dtype, array.dtype))
            raise TransformError(
                f"{where(row)}: a transform gives column {name!r} as {array.dtype} of shape "
                f"{other}, but as {dtype} of shape {shape} for {where(0)}. Make them alike, or "
                f"declare it: {_declaration(name, example, ragged=other != shape)}."
            )


def _declaration(name: str, value: Any, ragged: bool) -> str:
    array = as_array(value)
    dtype = "bytes" if array.dtype == object else array.dtype.name
    shape = tuple(max(size, 1) for size in array.shape)
    spec = VarLen(dtype, shape[1:]) if ragged else Fixed(dtype, shape)
    return f"outputs={{{name!r}: sl.{spec!r}}}"


def _ragged(name: str, values: Sequence[Any], spec: VarLen, where: Where) -> Ragged:
    arrays = [np.atleast_1d(checked(name, value, where, row)) for row, value in enumerate(values)]
    for row, array in enumerate(arrays):
        if len(array) and array.shape[1:] != spec.shape:
            raise TransformError(
                f"{where(row)}: column {name!r} has items of shape {array.shape[1:]}, but outputs= "
                f"declares {spec!r}. Make them agree."
            )
    # An empty list has no dtype of its own, and must not turn the others' into float.
    filled = [array for array in arrays if len(array)]
    nothing = np.empty((0, *spec.shape), object if spec.dtype in TEXT else spec.dtype)
    return Ragged(np.concatenate(filled or [nothing]), offsets_of(list(map(len, arrays))))


def ragged_of(column: Array) -> Ragged:
    rows = column.reshape(len(column), 1) if column.ndim == 1 else column
    values = rows.reshape(len(rows) * rows.shape[1], *rows.shape[2:])
    return Ragged(values, np.arange(len(rows) + 1) * rows.shape[1])


@dataclass(frozen=True)
class Declare(Op):
    """The last stage: gives columns the dtypes and containers that `outputs=` declares."""

    outputs: Outputs

    def __repr__(self) -> str:
        return "outputs="

    def apply(self, chunk: Chunk, stage: int) -> Chunk:
        return chunk.replaced({name: self._conform(name, chunk) for name in self.outputs})

    def _conform(self, name: str, chunk: Chunk) -> Column:
        spec, column = self.outputs[name], chunk.column(name, self)
        column = (
            column.rows
            if isinstance(column, Padded) and isinstance(spec, VarLen)
            else shown(column)
        )
        if isinstance(spec, Fixed):
            if isinstance(column, Ragged):
                raise self._mismatch(name, "ragged")
            return self._typed(name, column, chunk)

        def reject(rows: Array, describe: Callable[[int], str]) -> None:
            for row in rows.tolist():
                chunk.fail(row, TransformError, f"column {name!r} {describe(row)}")

        rows = column if isinstance(column, Ragged) else ragged_of(column)
        items = Chunk({}, np.repeat(chunk.origins, rows.lengths), chunk.records)
        return spec.contain(Ragged(self._typed(name, rows.values, items), rows.offsets), reject)

    def _typed(self, name: str, values: Array, chunk: Chunk) -> Array:
        spec = self.outputs[name]
        if values.shape[1:] != spec.shape or (values.dtype == object) != (spec.dtype in TEXT):
            raise self._mismatch(name, f"{values.dtype} of shape {values.shape[1:]}")
        return values if spec.dtype in TEXT else cast(values, spec.dtype, chunk, repr(self))

    def _mismatch(self, name: str, found: str) -> TransformError:
        return TransformError(
            f"column {name!r} is {found}, but outputs= declares {self.outputs[name]!r}. "
            "Make them agree."
        )
