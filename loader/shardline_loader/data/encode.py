"""Packs columns into a chunk of rows, in the form that layout.py describes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ..native import _core
from . import object_codec
from .arrays import Array, Ints, contiguous_rows, offsets_of
from .columns import Column, Numbered, Overlapping, Padded, PaddedArrays, Scaled, Spans, unpadded
from .layout import SPAN_BYTES, ColumnLayout, Layout
from .ragged import Ragged, Side

# With this many values per row or more, storing int64 in fewer bytes is worth a variable part.
_WORTH_NARROWING = 64

Allocate: TypeAlias = Callable[[int], Array]  # returns that many uninitialised bytes
_Writer: TypeAlias = Callable[[Array], object]  # fills an array with a column's variable parts

private_bytes: Allocate = partial(np.empty, dtype=np.uint8)


@dataclass(eq=False, slots=True)
class Packed:
    """A chunk of `count` packed rows, which never change. `data` may be in shared memory."""

    layout: Layout
    names: list[str]  # the columns, in the order that a batch shows them
    count: int
    data: Array


def pack(columns: Mapping[str, Column], count: int, empty: Allocate = private_bytes) -> Packed:
    """Pack columns of `count` rows each."""
    layouts, fields, variable, offset = [], [], [], 0
    for name in sorted(columns):  # so that the order of a transform's keys does not matter
        column = columns[name]
        if type(column) is np.ndarray and column.ndim == 1 and not column.dtype.hasobject:
            layouts.append(_scalar_layout(name, column.dtype))
            parts = [column]
        else:
            side = column.side if isinstance(column, Padded) else None
            column = _narrowest(column)
            layouts.append(_layout_of(name, column, side))
            parts = _fixed_parts(column)
            if layouts[-1].has_variable_part:
                parts.append(np.empty((count, SPAN_BYTES // 8), np.int64))
                variable.append((parts[-1], column, *_variable_parts(column)))
        for part in parts:
            size = part[:1].nbytes
            fields.append((contiguous_rows(part), offset, size))
            offset += size
    start = count * offset
    data = empty(start + sum(int(offsets[-1]) for *_, offsets, _ in variable))
    for spans, column, offsets, write in variable:
        if isinstance(column, Overlapping):
            spans[:, 0], spans[:, 1] = start + column.starts, column.stops - column.starts
        else:
            spans[:, 0], spans[:, 1] = start + offsets[:-1], np.diff(offsets)
        write(data[start : start + offsets[-1]])
        start += int(offsets[-1])
    _core.pack_fields(data[: count * offset], offset, count, fields)
    return Packed(tuple(layouts), list(columns), count, data)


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


def _layout_of(name: str, column: Column, side: Side | None) -> ColumnLayout:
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
                name, "padded", values.dtype.name, values.shape[1:], encoded, length, side=side
            )
        case PaddedArrays(arrays, pad, shape):
            dtype, sizes = arrays[0].dtype, tuple(size or 0 for size in shape)
            return ColumnLayout(name, "shaped", dtype.name, sizes, np.array(pad, dtype).tobytes())
        case Ragged(values=values):
            return ColumnLayout(name, "ragged", values.dtype.name, values.shape[1:])
        case Numbered(_, length, kind):
            return ColumnLayout(name, kind, "int32", (), length=length)
        case Overlapping():
            return ColumnLayout(name, "ragged", "uint8", ())
        case Spans():
            return ColumnLayout(name, "array", "object", ())
    assert isinstance(column, np.ndarray)
    return ColumnLayout(name, "array", column.dtype.name, column.shape[1:])


def _fixed_parts(column: Column) -> list[Array]:
    """The arrays that a column contributes to the rows' fixed parts."""
    match column:
        case Scaled():
            return [column.values, column.factor, column.term]
        case PaddedArrays(arrays):
            return [np.array([array.shape for array in arrays], np.int64)]
        case Padded(rows) | Numbered(rows) | (Ragged() as rows):
            return [rows.lengths.astype(np.int64, copy=False)]
        case Overlapping():
            return [column.stops - column.starts]
    return [column] if isinstance(column, np.ndarray) and not column.dtype.hasobject else []


def _variable_parts(column: Column) -> tuple[Ints, _Writer]:
    """The offsets of a column's variable parts, from 0, and the function that writes them."""
    if isinstance(column, PaddedArrays):
        flat = [array.ravel().view(np.uint8) for array in column.arrays]
        return offsets_of(list(map(len, flat))), partial(np.concatenate, flat, 0)
    rows = column.sizes if isinstance(column, Numbered) else unpadded(column)
    if isinstance(rows, Overlapping):
        return offsets_of([len(rows.data)]), partial(np.copyto, src=rows.data)
    if isinstance(rows, Spans):
        sizes = rows.stops - rows.starts
        offsets = offsets_of(sizes + object_codec.header_sizes(sizes))
        return offsets, partial(_core.pack_spans, rows.data, rows.starts, rows.stops)
    if isinstance(rows, Ragged) and not rows.values.dtype.hasobject:
        offsets, data = _number_parts(rows)
    else:
        offsets, data = _object_parts(rows)
    return offsets, partial(np.copyto, src=data)


def _number_parts(rows: Ragged) -> tuple[Ints, Array]:
    values = np.ascontiguousarray(rows.values[rows.offsets[0] : rows.offsets[-1]]).reshape(-1)
    offsets = (rows.offsets - rows.offsets[0]).astype(np.int64) * math.prod(rows.values.shape[1:])
    if values.dtype != np.int64:
        return offsets * values.itemsize, values.view(np.uint8)
    data, sizes = np.empty(values.nbytes, np.uint8), np.empty(len(rows), np.int64)
    size = _core.narrow_rows(values, offsets, data, sizes)
    return offsets_of(sizes), data[:size]


def _object_parts(rows: Column) -> tuple[Ints, Array]:
    items: list[Any]
    if isinstance(rows, Ragged):
        items = [row.reshape(-1).tolist() for row in rows]
    else:
        assert isinstance(rows, np.ndarray)
        items = (rows if rows.ndim == 1 else rows.reshape(len(rows), -1)).tolist()
    encoded = object_codec.encode_each(items)
    return offsets_of(list(map(len, encoded))), np.frombuffer(b"".join(encoded), np.uint8)
