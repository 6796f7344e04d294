"""Packs columns into rows, and converts packed rows to and from message frames.

layout.py describes a packed row: a fixed part, and a variable part for each column whose size
varies.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from ..native import _core
from . import object_codec
from .columns import Array, Column, Ints, Padded, Ragged, Scaled, Spans, contiguous_rows, offsets_of
from .layout import ColumnLayout, Layout, fixed_offsets

# With this many values per row or more, storing int64 in fewer bytes is worth a variable part.
_WORTH_NARROWING = 64


@dataclass
class Packed:
    """The packed rows of one chunk (a read task's result), as they are sent to the trainer.

    `fixed` has the fixed parts, as uint8 of shape [rows, bytes]. `variable` has a pair for each
    column with variable parts: their offsets, and their concatenated bytes.
    """

    layout: Layout
    fixed: Array
    variable: list[tuple[Ints, Any]]

    @classmethod
    def received(cls, layout: Layout, count: int, frames: Sequence[Any]) -> Self:
        """Wrap received frames without copying the rows. The result keeps the frames alive.

        Frames that don't fit the layout raise ValueError, here or when their rows are unpacked. A
        corrupt variable part of objects may also raise DecodeError, TypeError or RecursionError.
        """
        first, *rest = frames
        fixed = np.frombuffer(first, np.uint8).reshape(count, fixed_offsets(layout)[-1])
        variable = []
        for (column, at), frame, data in zip(
            _variable_columns(layout), rest[::2], rest[1::2], strict=True
        ):
            offsets = np.frombuffer(frame, np.int64).reshape(count + 1).copy()  # aligned
            if column.has_lengths:
                # A batch is allocated by the lengths, and each value takes at least one byte.
                longest = int(fixed[:, at : at + 8].view(np.uint64).max(initial=0))
                if longest * column.values > len(data):
                    raise ValueError(f"a chunk has too few bytes for the rows of {column.name!r}")
            variable.append((offsets, data))
        return cls(layout, fixed, variable)

    def size(self, rows: Ints) -> Ints:
        """For each n in `rows`, the size in bytes of the frames for the first n rows."""
        sizes: Ints = rows * self.fixed.shape[1]
        for offsets, _ in self.variable:
            sizes += offsets[rows] + 8 * (rows + 1)
        return sizes

    def frames(self, rows: int) -> list[Array]:
        """The frames for the first `rows` rows. They are views of this object's arrays."""
        frames = [self.fixed[:rows].reshape(-1)]
        for offsets, data in self.variable:
            frames += [offsets[: rows + 1].view(np.uint8), data[: offsets[rows]]]
        return frames


@lru_cache(maxsize=64)
def _variable_columns(layout: Layout) -> list[tuple[ColumnLayout, int]]:
    """The columns that have variable parts, each with its offset in the fixed part."""
    return [
        each
        for each in zip(layout, fixed_offsets(layout), strict=False)
        if each[0].has_variable_part
    ]


def pack(columns: Mapping[str, Column], count: int) -> Packed:
    """Pack columns of `count` rows each."""
    layouts, fields, variable, offset = [], [], [], 0
    for name in sorted(columns):  # so that the order of a transform's keys does not matter
        column = columns[name]
        if type(column) is np.ndarray and column.ndim == 1 and not column.dtype.hasobject:
            layouts.append(_scalar_layout(name, column.dtype))
            parts = [column]
        else:
            column = _narrowest(column)
            layouts.append(_layout_of(name, column))
            parts = _fixed_parts(column)
            if layouts[-1].has_variable_part:
                variable.append(_variable_parts(column))
        for part in parts:
            size = part[:1].nbytes
            fields.append((contiguous_rows(part), offset, size))
            offset += size
    rows = np.empty((count, offset), np.uint8)
    _core.pack_fields(rows, offset, count, fields)
    return Packed(tuple(layouts), rows, variable)


@lru_cache(maxsize=4096)
def _scalar_layout(name: str, dtype: np.dtype) -> ColumnLayout:
    """Cached, because tabular data has dozens of scalar columns in every chunk."""
    return ColumnLayout(name, "array", dtype.name, ())


def _narrowest(column: Column) -> Column:
    """Store long int64 rows as variable parts, which use only as many bytes a value as needed."""
    if isinstance(column, np.ndarray) and column.dtype == np.int64:
        count, *shape = column.shape
        if math.prod(shape) >= _WORTH_NARROWING:
            rows = Ragged(column.reshape(-1, *shape[1:]), np.arange(count + 1) * shape[0])
            return Padded(rows, 0, shape[0])
    return column


def _layout_of(name: str, column: Column) -> ColumnLayout:
    match column:
        case Scaled(values, factor, _):
            channels = math.prod(factor.shape[1:])
            axis = factor.shape.index(channels, 1)
            run = math.prod(values.shape[axis + 1 :]) if channels > 1 else 1
            return ColumnLayout(
                name, "scaled", "float32", values.shape[1:], channels=channels, run=run
            )
        case Padded(Ragged(values=values), pad, length):
            boxed = values.dtype.hasobject
            encoded = object_codec.encode(pad) if boxed else np.array(pad, values.dtype).tobytes()
            return ColumnLayout(
                name, "padded", values.dtype.name, values.shape[1:], encoded, length
            )
        case Ragged(values=values):
            return ColumnLayout(name, "ragged", values.dtype.name, values.shape[1:])
        case Spans():
            return ColumnLayout(name, "array", "object", ())
    assert isinstance(column, np.ndarray)
    return ColumnLayout(name, "array", column.dtype.name, column.shape[1:])


def _fixed_parts(column: Column) -> list[Array]:
    """The arrays that a column contributes to the rows' fixed parts."""
    match column:
        case Scaled():
            return [column.values, column.factor, column.term]
        case Padded(rows) | (Ragged() as rows):
            return [rows.lengths.astype(np.int64, copy=False)]
    return [column] if isinstance(column, np.ndarray) and not column.dtype.hasobject else []


def _variable_parts(column: Column) -> tuple[Ints, Array]:
    """Encode a column's variable parts. Returns their offsets and their concatenated bytes."""
    rows = column.rows if isinstance(column, Padded) else column
    if isinstance(rows, Ragged) and not rows.values.dtype.hasobject:
        values = np.ascontiguousarray(rows.values).reshape(-1)
        offsets = rows.offsets.astype(np.int64) * math.prod(rows.values.shape[1:])
        if values.dtype != np.int64:
            return offsets * values.itemsize, values.view(np.uint8)
        data, sizes = np.empty(values.nbytes, np.uint8), np.empty(len(rows), np.int64)
        size = _core.narrow_rows(values, offsets, data, sizes)
        return offsets_of(sizes), data[:size]
    items: list[Any]
    if isinstance(rows, Ragged):
        items = [row.reshape(-1).tolist() for row in rows]
    elif isinstance(rows, Spans):
        items = _core.slice_bytes(rows.data, rows.starts, rows.stops)
    else:
        assert isinstance(rows, np.ndarray)
        items = (rows if rows.ndim == 1 else rows.reshape(len(rows), -1)).tolist()
    encoded = list(map(object_codec.encode, items))
    return offsets_of(list(map(len, encoded))), np.frombuffer(b"".join(encoded), np.uint8)
