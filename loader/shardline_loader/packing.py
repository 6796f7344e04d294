"""Columns to packed rows, on the worker. layout.py describes the result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import object_codec
from .columns import Array, Column, Ints, Padded, Ragged, Scaled, Spans
from .layout import Form, Layout, head_offsets
from .native import _core

# From this many values a row, narrowing int64 saves more than a tail costs.
_WORTH_NARROWING = 64


@dataclass
class Packed:
    """Rows as they cross the wire. Column `i`'s tails lie end to end in `tails[i]`."""

    layout: Layout
    heads: Array
    tail_sizes: Ints  # one line per column that has tails, one entry per row
    tails: list[Array]

    def row_bytes(self) -> Ints:
        sizes: Ints = self.heads.shape[1] + (self.tail_sizes + 8).sum(axis=0)
        return sizes

    def frames(self, rows: int) -> list[Array]:
        """The first rows, as buffers that view this object's arrays."""
        sizes = np.ascontiguousarray(self.tail_sizes[:, :rows])
        tails = [tail[:size] for tail, size in zip(self.tails, sizes.sum(axis=1), strict=True)]
        return [self.heads[:rows].reshape(-1), sizes.reshape(-1), *tails]


def pack(columns: Mapping[str, Column], count: int) -> Packed:
    forms, heads, tails = [], [], []
    for name in sorted(columns):  # so that the order of a transform's keys does not matter
        column = _narrowest(columns[name])
        forms.append(_form(name, column))
        heads += _head_parts(column)
        if forms[-1].has_tail:
            tails.append(_tails(column))
    layout = tuple(forms)
    rows = np.empty((count, head_offsets(layout)[-1]), np.uint8)
    fields, offset = [], 0
    for part in heads:
        size = math.prod(part.shape[1:]) * part.itemsize
        fields.append((np.ascontiguousarray(part), offset, size))
        offset += size
    _core.pack_fields(rows, offset, count, fields)
    sizes = np.array([sizes for sizes, _ in tails], np.int64).reshape(len(tails), count)
    return Packed(layout, rows, sizes, [data for _, data in tails])


def _narrowest(column: Column) -> Column:
    if isinstance(column, np.ndarray) and column.dtype == np.int64:
        count, *shape = column.shape
        if math.prod(shape) >= _WORTH_NARROWING:
            rows = Ragged(column.reshape(-1, *shape[1:]), np.arange(count + 1) * shape[0])
            return Padded(rows, 0, shape[0])
    return column


def _form(name: str, column: Column) -> Form:
    match column:
        case Scaled(values, factor, _):
            channels = math.prod(factor.shape[1:])
            axis = factor.shape.index(channels, 1)
            run = math.prod(values.shape[axis + 1 :]) if channels > 1 else 1
            return Form(name, "scaled", "float32", values.shape[1:], channels=channels, run=run)
        case Padded(Ragged(values=values), pad, length):
            boxed = values.dtype.hasobject
            encoded = object_codec.encode(pad) if boxed else np.array(pad, values.dtype).tobytes()
            return Form(name, "padded", _dtype_name(values), values.shape[1:], encoded, length)
        case Ragged(values=values):
            return Form(name, "ragged", _dtype_name(values), values.shape[1:])
        case Spans():
            return Form(name, "array", "object", ())
    assert isinstance(column, np.ndarray)
    return Form(name, "array", _dtype_name(column), column.shape[1:])


_dtype_names: dict[np.dtype, str] = {}


def _dtype_name(array: Array) -> str:
    # NumPy works a dtype's name out anew each time, in Python.
    return _dtype_names.get(array.dtype) or _dtype_names.setdefault(array.dtype, array.dtype.name)


def _head_parts(column: Column) -> list[Array]:
    match column:
        case Scaled():
            return [column.values, column.factor, column.term]
        case Padded(rows) | (Ragged() as rows):
            return [rows.lengths.astype(np.int64, copy=False)]
    return [column] if isinstance(column, np.ndarray) and not column.dtype.hasobject else []


def _tails(column: Column) -> tuple[Array, Array]:
    """Each row's size in bytes, and the bytes."""
    rows = column.rows if isinstance(column, Padded) else column
    if isinstance(rows, Ragged) and not rows.values.dtype.hasobject:
        values = np.ascontiguousarray(rows.values).reshape(-1)
        offsets = rows.offsets.astype(np.int64) * math.prod(rows.values.shape[1:])
        if values.dtype != np.int64:
            return np.diff(offsets) * values.itemsize, values.view(np.uint8)
        data, sizes = np.empty(values.nbytes, np.uint8), np.empty(len(rows), np.int64)
        return sizes, data[: _core.narrow_rows(values, offsets, data, sizes)]
    items: list[Any]
    if isinstance(rows, Ragged):
        items = [row.reshape(-1).tolist() for row in rows]
    elif isinstance(rows, Spans):
        items = _core.slice_bytes(rows.data, rows.starts, rows.stops)
    else:
        assert isinstance(rows, np.ndarray)
        items = (rows if rows.ndim == 1 else rows.reshape(len(rows), -1)).tolist()
    encoded = list(map(object_codec.encode, items))
    return np.array(list(map(len, encoded))), np.frombuffer(b"".join(encoded), np.uint8)
