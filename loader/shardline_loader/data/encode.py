"""Columns to packed rows, and those to frames and back. layout.py describes the rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from ..native import _core
from . import object_codec
from .columns import Array, Column, Ints, Padded, Ragged, Scaled, Spans, contiguous_rows, offsets_of
from .layout import ColumnLayout, Layout, head_offsets

# From this many values a row, narrowing int64 saves more than a tail costs.
_WORTH_NARROWING = 64


@dataclass
class Packed:
    """Rows as they cross the wire. A column with tails has their offsets, and them end to end."""

    layout: Layout
    heads: Array
    tails: list[tuple[Ints, Any]]

    @classmethod
    def received(cls, layout: Layout, count: int, frames: Sequence[Any]) -> Self:
        """It views the frames, and keeps them alive.

        Frames that don't fit the layout raise ValueError, here or when their rows are unpacked. A
        tail of objects that is garbled may also raise DecodeError, TypeError or RecursionError.
        """
        first, *rest = frames
        heads = np.frombuffer(first, np.uint8).reshape(count, head_offsets(layout)[-1])
        tails = []
        for (form, at), frame, data in zip(_tailed(layout), rest[::2], rest[1::2], strict=True):
            offsets = np.frombuffer(frame, np.int64).reshape(count + 1).copy()  # aligned
            if form.has_lengths:
                # A batch is allocated by the lengths, and each value takes at least one byte.
                longest = int(heads[:, at : at + 8].view(np.uint64).max(initial=0))
                if longest * form.values > len(data):
                    raise ValueError(f"a chunk has too few bytes for the rows of {form.name!r}")
            tails.append((offsets, data))
        return cls(layout, heads, tails)

    def size(self, rows: Ints) -> Ints:
        """The bytes that each of these numbers of first rows takes."""
        sizes: Ints = rows * self.heads.shape[1]
        for offsets, _ in self.tails:
            sizes += offsets[rows] + 8 * (rows + 1)
        return sizes

    def frames(self, rows: int) -> list[Array]:
        """The first rows, as bytes that view this object's arrays."""
        frames = [self.heads[:rows].reshape(-1)]
        for offsets, data in self.tails:
            frames += [offsets[: rows + 1].view(np.uint8), data[: offsets[rows]]]
        return frames


@lru_cache(maxsize=64)
def _tailed(layout: Layout) -> list[tuple[ColumnLayout, int]]:
    """The columns that have tails, and where each starts in the head."""
    return [each for each in zip(layout, head_offsets(layout), strict=False) if each[0].has_tail]


def pack(columns: Mapping[str, Column], count: int) -> Packed:
    forms, fields, tails, offset = [], [], [], 0
    for name in sorted(columns):  # so that the order of a transform's keys does not matter
        column = columns[name]
        if type(column) is np.ndarray and column.ndim == 1 and not column.dtype.hasobject:
            forms.append(_scalar_form(name, column.dtype))
            parts = [column]
        else:
            column = _narrowest(column)
            forms.append(_form(name, column))
            parts = _head_parts(column)
            if forms[-1].has_tail:
                tails.append(_tails(column))
        for part in parts:
            size = part[:1].nbytes
            fields.append((contiguous_rows(part), offset, size))
            offset += size
    rows = np.empty((count, offset), np.uint8)
    _core.pack_fields(rows, offset, count, fields)
    return Packed(tuple(forms), rows, tails)


@lru_cache(maxsize=4096)
def _scalar_form(name: str, dtype: np.dtype) -> ColumnLayout:
    """Tables have dozens of these in every chunk."""
    return ColumnLayout(name, "array", dtype.name, ())


def _narrowest(column: Column) -> Column:
    """Long rows of int64 become tails, which take only as many bytes a value as they need."""
    if isinstance(column, np.ndarray) and column.dtype == np.int64:
        count, *shape = column.shape
        if math.prod(shape) >= _WORTH_NARROWING:
            rows = Ragged(column.reshape(-1, *shape[1:]), np.arange(count + 1) * shape[0])
            return Padded(rows, 0, shape[0])
    return column


def _form(name: str, column: Column) -> ColumnLayout:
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


def _head_parts(column: Column) -> list[Array]:
    match column:
        case Scaled():
            return [column.values, column.factor, column.term]
        case Padded(rows) | (Ragged() as rows):
            return [rows.lengths.astype(np.int64, copy=False)]
    return [column] if isinstance(column, np.ndarray) and not column.dtype.hasobject else []


def _tails(column: Column) -> tuple[Ints, Array]:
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
