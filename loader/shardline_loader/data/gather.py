"""Copies referenced rows out of their chunks: into the columns of batches, or into a new chunk.

Each function takes rows of one layout, without holes. Chunks that don't fit their layout raise
ValueError. A corrupt variable part of objects may also raise DecodeError, TypeError or
RecursionError.
"""

import math
from collections.abc import Container, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from ..native import _core
from . import object_codec
from .batches import Batches, Kind, Series, Shapes, shapes_of
from .columns import Array, Ints, Spans, objects, offsets_of
from .encode import Allocate, Packed, private_bytes
from .layout import SPAN_BYTES, ColumnLayout, fixed_offsets
from .refs import Refs


class _Rows:
    """Referenced rows, as the compiled core takes them."""

    def __init__(self, refs: Refs) -> None:
        first = next(iter(refs.chunks.values()))
        self.layout, self.names, self.count = first.layout, first.names, len(refs)
        self.offsets = fixed_offsets(self.layout)
        chunks = [(number, chunk.data, chunk.count) for number, chunk in refs.chunks.items()]
        self.native = chunks, self.offsets[-1], np.ascontiguousarray(refs.index)

    def int64s(self, at: int, width: int) -> Ints:
        """`width` numbers from each row's fixed part."""
        out = np.empty((self.count, width), np.int64)
        _core.unpack_fields(self.native, [(out, at, 8 * width)])
        return out

    def lengths_and_sizes(self, number: int) -> tuple[Ints, Ints]:
        """For a column with variable parts: each row's number of items, and its part's size."""
        form = self.layout[number]
        found = self.int64s(self.offsets[number], form.fixed_bytes // 8)
        lengths = found[:, 0].copy() if form.has_lengths else np.ones(self.count, np.int64)
        sizes = found[:, -1].copy()
        # Memory is allocated by these numbers, and each value takes at least one byte.
        largest = max(len(data) for _, data, _ in self.native[0])
        if self.count and (
            sizes.view(np.uint64).max() > largest
            or int(lengths.view(np.uint64).max()) * form.values > largest
        ):
            raise ValueError(f"a chunk has too few bytes for the rows of {form.name!r}")
        return lengths, sizes

    def span_at(self, number: int) -> int:
        return self.offsets[number + 1] - SPAN_BYTES

    def copy_parts(self, number: int, sizes: Ints, out: Array) -> None:
        """Copy a column's variable parts as they are, one after another."""
        _core.widen_rows(self.native, self.span_at(number), sizes, sizes, 1, b"\0", out)

    def variable_columns(self) -> list[int]:
        return [number for number, form in enumerate(self.layout) if form.has_variable_part]


def unpack(
    refs: Refs,
    sizes: Sequence[int],
    empty: Allocate = private_bytes,
    widen: bool = True,
    leave_out: Container[str] = (),
) -> Batches:
    """Unpack the rows into batches of these sizes. Scaled columns become float32 if `widen`."""
    rows, counts = _Rows(refs), shapes_of((size,) for size in sizes)
    columns: dict[str, Any] = dict.fromkeys(name for name in rows.names if name not in leave_out)
    fields: list[tuple[Array, int, int]] = []

    def series(dtype: str, shape: tuple[int, ...], at: int | None = None) -> Series:
        """With `at`, it is filled from that offset of the fixed parts."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        flat = empty(rows.count * size).view(dtype)
        if at is not None:
            fields.append((flat, at, size))
        return Series(flat, _with_axes(counts, shape))

    for number, (form, at) in enumerate(zip(rows.layout, rows.offsets, strict=False)):
        if form.name in leave_out:
            continue
        if form.has_variable_part:
            columns[form.name] = _variable(rows, number, sizes, empty)
        elif form.kind != "scaled":
            columns[form.name] = "array", [series(form.dtype, form.shape, at)]
        elif widen:
            columns[form.name] = "array", [wide := series("float32", form.shape)]
            scaling = (at, form.values, at + form.values, form.channels, form.run)
            _core.scale_rows(rows.native, scaling, wide.flat)
        else:
            values, shape = series("uint8", form.shape, at), _coefficients_shape(form)
            factor = series("float32", shape, at + form.values)
            term = series("float32", shape, at + form.values + 4 * form.channels)
            columns[form.name] = "scaled", [values, factor, term]
    if fields:
        _core.unpack_fields(rows.native, fields)
    return Batches(len(sizes), columns)


def _with_axes(shapes: Shapes, axes: tuple[int, ...]) -> Shapes:
    return [(count, shape + axes) for count, shape in shapes]


def _coefficients_shape(form: ColumnLayout) -> tuple[int, ...]:
    """The shape of one row's factors in a Scaled: 1 on all but the channel axis."""
    return tuple(
        size if (size, math.prod(form.shape[axis + 1 :])) == (form.channels, form.run) else 1
        for axis, size in enumerate(form.shape)
    )


def _variable(
    rows: _Rows, number: int, sizes: Sequence[int], empty: Allocate
) -> tuple[Kind, list[Series]]:
    form, bounds = rows.layout[number], offsets_of(sizes)
    lengths, part_sizes = rows.lengths_and_sizes(number)
    rooms = lengths  # each row's number of items, with its padding
    leading: list[tuple[int, ...]] = [
        (size,) for size in sizes
    ]  # each batch's axes before an item's
    if form.kind == "padded":
        widths = (
            [form.length] * len(sizes) if form.length is not None else _longest(lengths, bounds)
        )
        rooms, leading = np.repeat(widths, sizes), list(zip(sizes, widths, strict=True))
    elif form.kind == "ragged":
        ends = offsets_of(lengths)
        leading = [(items,) for items in np.diff(ends[bounds]).tolist()]
    if form.dtype == "object":
        flat = _objects(rows, number, lengths, rooms, part_sizes)
    else:
        item_size = np.dtype(form.dtype).itemsize
        flat = empty(int(rooms.sum()) * form.values * item_size).view(form.dtype)
        pad = form.pad or bytes(item_size)
        _core.widen_rows(rows.native, rows.span_at(number), lengths, rooms, form.values, pad, flat)
    values = Series(flat, _with_axes(shapes_of(leading), form.shape))
    if form.kind != "ragged":
        return "array", [values]
    offsets = empty(8 * (rows.count + len(sizes))).view(np.int64)
    np.concatenate([ends[a : b + 1] - ends[a] for a, b in pairwise(bounds.tolist())], out=offsets)
    return "ragged", [values, Series(offsets, shapes_of((size + 1,) for size in sizes))]


def _longest(lengths: Ints, bounds: Ints) -> list[int]:
    """The greatest length in each batch, or 0 in an empty one."""
    longest = np.maximum.reduceat(np.append(lengths, 0), bounds[:-1])
    found: list[int] = np.where(np.diff(bounds), longest, 0).tolist()
    return found


def _objects(rows: _Rows, number: int, lengths: Ints, rooms: Ints, sizes: Ints) -> Array:
    form, data = rows.layout[number], private_bytes(int(sizes.sum()))
    rows.copy_parts(number, sizes, data)
    view = data.data
    items = [object_codec.decode(view[a:b]) for a, b in pairwise(offsets_of(sizes).tolist())]
    if form.shape or form.has_lengths:
        items = list(chain.from_iterable(items))
    flat = objects(items).reshape(int(lengths.sum()) * form.values)
    if form.kind != "padded":
        return flat
    if (lengths > rooms).any():
        raise ValueError(f"a row of {form.name!r} is longer than its padded length")
    pads = objects([object_codec.decode(form.pad)])
    ends = offsets_of(lengths)[1:] * form.values
    return np.insert(flat, np.repeat(ends, (rooms - lengths) * form.values), pads)


def unpack_spans(refs: Refs, name: str) -> Spans:
    """Unpack a column of bytes objects without making an object for each."""
    rows = _Rows(refs)
    number = [form.name for form in rows.layout].index(name)
    _, sizes = rows.lengths_and_sizes(number)
    stops = offsets_of(sizes)[1:]
    rows.copy_parts(number, sizes, data := private_bytes(int(sizes.sum())))
    return Spans(data, stops - object_codec.contents_sizes(sizes), stops)


def row_sizes(refs: Refs) -> Ints:
    """The bytes that each row takes in its chunk."""
    rows = _Rows(refs)
    variable = (rows.lengths_and_sizes(number)[1] for number in rows.variable_columns())
    return sum(variable, np.full(rows.count, rows.offsets[-1]))


def repack(refs: Refs) -> Packed:
    """A new chunk of only these rows."""
    rows = _Rows(refs)
    row_size = rows.offsets[-1]
    sizes = {number: rows.lengths_and_sizes(number)[1] for number in rows.variable_columns()}
    start = rows.count * row_size
    data = private_bytes(start + sum(int(own.sum()) for own in sizes.values()))
    fixed = data[:start].reshape(rows.count, row_size)
    _core.unpack_fields(rows.native, [(fixed, 0, row_size)])
    for number, own in sizes.items():
        starts, at = start + offsets_of(own), rows.span_at(number)
        fixed[:, at : at + 8] = starts[:-1, None].view(np.uint8)
        rows.copy_parts(number, own, data[start : starts[-1]])
        start = int(starts[-1])
    return Packed(rows.layout, rows.names, rows.count, data)
