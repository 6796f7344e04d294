"""Copies referenced rows out of their chunks: into the columns of batches, or into a new chunk.

Each function takes rows of one layout, without holes. Chunks that don't fit their layout raise
ServiceError.
"""

import math
from collections.abc import Container, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np

from ..native import _core
from . import object_codec
from .arrays import Array, Ints, objects, offsets_of, pad_into
from .batches import Batches, Kind, Series, Shapes, shapes_of
from .columns import Numbered, Spans
from .encode import Allocate, Packed, private_bytes
from .garbled import decodes_result
from .layout import SPAN_BYTES, ColumnLayout, fixed_offsets
from .ragged import Ragged
from .refs import Refs

_ALL = slice(None)
_Native: TypeAlias = tuple[list[tuple[int, Array, int]], int, Ints]
_Field: TypeAlias = tuple[np.dtype, tuple[int, ...], int, int]  # with its offset and size in a row


class _Rows:
    """Referenced rows, as the compiled core takes them."""

    def __init__(self, refs: Refs) -> None:
        first = next(iter(refs.chunks.values()))
        self.layout, self.names, self.count = first.layout, first.names, len(refs)
        self.offsets = fixed_offsets(self.layout)
        self._chunks = [(number, chunk.data, chunk.count) for number, chunk in refs.chunks.items()]
        self._index = np.ascontiguousarray(refs.index)

    def native(self, part: slice = _ALL) -> _Native:
        return self._chunks, self.offsets[-1], self._index[part]

    def lengths_and_sizes(self, number: int) -> tuple[Ints, Ints]:
        """For a column with variable parts: each row's number of items, and its part's size."""
        form = self.layout[number]
        lengths, sizes = np.ones(self.count, np.int64), np.empty(self.count, np.int64)
        fields = [(lengths, self.offsets[number], 8)] if form.has_lengths else []
        _core.unpack_fields(self.native(), [*fields, (sizes, self.span_at(number) + 8, 8)])
        # Memory is allocated by these numbers, and each value takes at least one byte.
        largest = max(len(data) for _, data, _ in self._chunks)
        if self.count and (
            sizes.view(np.uint64).max() > largest
            or int(lengths.view(np.uint64).max()) * form.values > largest
        ):
            raise ValueError(f"a chunk has too few bytes for the rows of {form.name!r}")
        return lengths, sizes

    def shapes_and_sizes(self, number: int) -> tuple[Ints, Ints]:
        """For a shaped column: each row's shape, and its variable part's size."""
        form, (_, sizes) = self.layout[number], self.lengths_and_sizes(number)
        shapes = np.empty((self.count, len(form.shape)), np.int64)
        _core.unpack_fields(self.native(), [(shapes, self.offsets[number], 8 * len(form.shape))])
        needed = shapes.prod(axis=1, dtype=float) * np.dtype(form.dtype).itemsize
        if form.dtype == "object" or (shapes < 0).any() or (needed != sizes).any():
            raise ValueError(f"the rows of {form.name!r} don't match their shapes")
        return shapes, sizes

    def span_at(self, number: int) -> int:
        return self.offsets[number + 1] - SPAN_BYTES

    def copy_parts(self, number: int, sizes: Ints, out: Array, part: slice = _ALL) -> None:
        """Copy a column's variable parts as they are, one after another."""
        _core.widen_rows(self.native(part), self.span_at(number), sizes, sizes, 1, b"\0", out)

    def variable_columns(self) -> list[int]:
        return [number for number, form in enumerate(self.layout) if form.has_variable_part]


class Unpacker:
    """Unpacks rows into batches of these sizes. Scaled columns become float32 if `widen`.

    What all the batches need is worked out once, so that unpacking a few at a time is cheap.
    """

    @decodes_result
    def __init__(
        self, refs: Refs, sizes: Sequence[int], widen: bool = True, leave_out: Container[str] = ()
    ) -> None:
        self._rows = rows = _Rows(refs)
        self._sizes, bounds = sizes, offsets_of(sizes)
        self._bounds: list[int] = bounds.tolist()
        self._names = [name for name in rows.names if name not in leave_out]
        self._copied: list[tuple[str, Kind, list[_Field]]] = []
        self._scaled: list[tuple[ColumnLayout, tuple[int, ...]]] = []
        self._variable: list[_VariableColumn | _ShapedColumn | _NumberedColumn] = []
        for number, (form, at) in enumerate(zip(rows.layout, rows.offsets, strict=False)):
            if form.name in leave_out:
                continue
            if form.kind == "shaped":
                self._variable.append(_ShapedColumn(rows, number, bounds))
            elif form.kind in ("segment_ids", "positions"):
                self._variable.append(_NumberedColumn(rows, number, sizes, form.kind))
            elif form.has_variable_part:
                self._variable.append(_VariableColumn(rows, number, bounds))
            elif form.kind != "scaled":
                self._copied.append((form.name, "array", [_field(form.dtype, form.shape, at)]))
            elif widen:
                self._scaled.append(
                    (form, (at, form.values, at + form.values, form.channels, form.run))
                )
            else:
                shape, factor_at = _coefficients_shape(form), at + form.values
                parts = [
                    _field("uint8", form.shape, at),
                    _field("float32", shape, factor_at),
                    _field("float32", shape, factor_at + 4 * form.channels),
                ]
                self._copied.append((form.name, "scaled", parts))

    @decodes_result
    def batches(self, first: int, stop: int, empty: Allocate = private_bytes) -> Batches:
        """The batches with these numbers."""
        part = slice(self._bounds[first], self._bounds[stop])
        native, count = self._rows.native(part), part.stop - part.start
        leading = shapes_of(zip(self._sizes[first:stop]))
        columns: dict[str, Any] = dict.fromkeys(self._names)
        fields = []
        for name, kind, own in self._copied:
            series = []
            for dtype, shape, at, size in own:
                fields.append((flat := empty(count * size).view(dtype), at, size))
                series.append(Series(flat, _with_axes(leading, shape) if shape else leading))
            columns[name] = kind, series
        if fields:
            _core.unpack_fields(native, fields)
        for form, scaling in self._scaled:
            _core.scale_rows(
                native, scaling, flat := empty(4 * count * scaling[1]).view(np.float32)
            )
            columns[form.name] = "array", [Series(flat, _with_axes(leading, form.shape))]
        for column in self._variable:
            columns[column.form.name] = column.unpack(first, stop, part, empty)
        return Batches(stop - first, columns)


def unpack(refs: Refs, leave_out: Container[str] = ()) -> dict[str, Any]:
    """The rows as one batch."""
    return Unpacker(refs, [len(refs)], leave_out=leave_out).batches(0, 1).split()[0]


def _field(dtype: str, shape: tuple[int, ...], at: int) -> _Field:
    return (own := np.dtype(dtype)), shape, at, math.prod(shape) * own.itemsize


def _with_axes(shapes: Shapes, axes: tuple[int, ...]) -> Shapes:
    return [(count, shape + axes) for count, shape in shapes]


def _coefficients_shape(form: ColumnLayout) -> tuple[int, ...]:
    """The shape of one row's factors in a Scaled: 1 on all but the channel axis."""
    return tuple(
        size if (size, math.prod(form.shape[axis + 1 :])) == (form.channels, form.run) else 1
        for axis, size in enumerate(form.shape)
    )


class _VariableColumn:
    """A column with variable parts. `bounds` has each batch's first row, and then the total."""

    def __init__(self, rows: _Rows, number: int, bounds: Ints) -> None:
        self._rows, self._number, self._bounds = rows, number, bounds
        self.form = form = rows.layout[number]
        self._lengths, self._part_sizes = rows.lengths_and_sizes(number)
        self._rooms, sizes = (
            self._lengths,
            np.diff(bounds),
        )  # rooms: a row's items, with its padding
        axes = [sizes]  # each batch's axes, before those of an item
        if form.kind == "padded":
            longest = np.maximum.reduceat(np.append(self._lengths, 0), bounds[:-1]) * (sizes > 0)
            axes.append(longest if form.length is None else np.full(len(sizes), form.length))
            self._rooms = np.repeat(axes[1], sizes)
        self._ends = offsets_of(self._rooms)
        if form.kind == "ragged":
            axes = [np.diff(self._ends[bounds])]
        self._shapes = [
            (*own, *form.shape) for own in zip(*(a.tolist() for a in axes), strict=True)
        ]
        self._dtype, self._values = np.dtype(form.dtype), form.values

    def unpack(
        self, first: int, stop: int, part: slice, empty: Allocate
    ) -> tuple[Kind, list[Series]]:
        """These batches, whose rows are `part`."""
        rows, ends, lengths, rooms = self._rows, self._ends, self._lengths[part], self._rooms[part]
        if self._dtype.hasobject:
            flat = self._objects(part, lengths, rooms)
        else:
            size, span_at = self._dtype.itemsize, rows.span_at(self._number)
            flat = empty(int(ends[part.stop] - ends[part.start]) * self._values * size)
            pad, left = self.form.pad or bytes(size), self.form.side == "left"
            _core.widen_rows(
                rows.native(part), span_at, lengths, rooms, self._values, pad, flat, left
            )
            flat = flat.view(self._dtype)
        values = Series(flat, shapes_of(self._shapes[first:stop]))
        if self.form.kind != "ragged":
            return "array", [values]
        own = [ends[a : b + 1] - ends[a] for a, b in pairwise(self._bounds[first : stop + 1])]
        offsets = np.concatenate(own, out=empty(8 * sum(map(len, own))).view(np.int64))
        return "ragged", [values, Series(offsets, shapes_of(each.shape for each in own))]

    def _objects(self, part: slice, lengths: Ints, rooms: Ints) -> Array:
        form, sizes = self.form, self._part_sizes[part]
        self._rows.copy_parts(self._number, sizes, data := private_bytes(int(sizes.sum())), part)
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
        offsets = offsets_of(lengths) * form.values
        places = offsets[:-1] if form.side == "left" else offsets[1:]
        return np.insert(flat, np.repeat(places, (rooms - lengths) * form.values), pads)


class _NumberedColumn:
    """The segment ids or positions of packed rows. `sizes` has those of the batches."""

    def __init__(self, rows: _Rows, number: int, sizes: Sequence[int], kind: Any) -> None:
        self._rows, self._number, self._sizes, self._kind = rows, number, sizes, kind
        self.form, self._counts = rows.layout[number], rows.lengths_and_sizes(number)[0]

    def unpack(
        self, first: int, stop: int, part: slice, empty: Allocate
    ) -> tuple[Kind, list[Series]]:
        rows, counts, length = self._rows, self._counts[part], self.form.length or 0
        segments = Ragged(np.empty(counts.sum(), np.int64), offsets_of(counts))
        span_at, out = rows.span_at(self._number), segments.values.view(np.uint8)
        _core.widen_rows(rows.native(part), span_at, counts, counts, 1, bytes(8), out)
        flat = empty(4 * len(counts) * length).view(np.int32)
        Numbered(segments, length, self._kind).to_array(flat)
        return "array", [Series(flat, shapes_of((n, length) for n in self._sizes[first:stop]))]


class _ShapedColumn:
    """A column whose rows are padded on any axis. `bounds` is as in _VariableColumn."""

    def __init__(self, rows: _Rows, number: int, bounds: Ints) -> None:
        self._rows, self._number, self._bounds = rows, number, bounds.tolist()
        self.form = rows.layout[number]
        self._shapes, self._part_sizes = rows.shapes_and_sizes(number)

    def unpack(
        self, first: int, stop: int, part: slice, empty: Allocate
    ) -> tuple[Kind, list[Series]]:
        """These batches, whose rows are `part`."""
        dtype, spans = np.dtype(self.form.dtype), list(pairwise(self._bounds[first : stop + 1]))
        shapes = [(b - a, *self._shapes[a:b].max(axis=0, initial=0).tolist()) for a, b in spans]
        counts = list(map(math.prod, shapes))
        flat = empty(sum(counts) * dtype.itemsize).view(dtype)
        (pad,), outs = np.frombuffer(self.form.pad, dtype), np.split(flat, np.cumsum(counts[:-1]))
        for (a, b), shape, out in zip(spans, shapes, outs, strict=True):
            pad_into(out.reshape(shape), self._arrays(slice(a, b)), pad)
        return "array", [Series(flat, shapes_of(shapes))]

    def _arrays(self, part: slice) -> Iterator[Array]:
        sizes = self._part_sizes[part]
        self._rows.copy_parts(self._number, sizes, data := private_bytes(int(sizes.sum())), part)
        spans = pairwise(offsets_of(sizes).tolist())
        for (start, stop), shape in zip(spans, self._shapes[part].tolist(), strict=True):
            yield data[start:stop].view(self.form.dtype).reshape(shape)


@decodes_result
def unpack_spans(refs: Refs, name: str) -> Spans:
    """Unpack a column of bytes objects without making an object for each."""
    rows = _Rows(refs)
    number = [form.name for form in rows.layout].index(name)
    _, sizes = rows.lengths_and_sizes(number)
    stops = offsets_of(sizes)[1:]
    rows.copy_parts(number, sizes, data := private_bytes(int(sizes.sum())))
    return Spans(data, stops - object_codec.contents_sizes(sizes), stops)


@decodes_result
def row_sizes(refs: Refs) -> Ints:
    """The bytes that each row takes in its chunk."""
    rows = _Rows(refs)
    variable = (rows.lengths_and_sizes(number)[1] for number in rows.variable_columns())
    return sum(variable, np.full(rows.count, rows.offsets[-1]))


@decodes_result
def stored_bytes(refs: Refs) -> int:
    """The bytes that consecutive rows of one chunk take there. Shared bytes count once."""
    rows = _Rows(refs)
    size, spans = rows.count * rows.offsets[-1], np.empty((rows.count, 2), np.int64)
    for number in rows.variable_columns():
        _core.unpack_fields(rows.native(), [(spans, rows.span_at(number), SPAN_BYTES)])
        size += int(spans.sum(axis=1).max() - spans[:, 0].min())
    return size


@decodes_result
def repack(refs: Refs) -> Packed:
    """A new chunk of only these rows."""
    rows = _Rows(refs)
    row_size = rows.offsets[-1]
    sizes = {number: rows.lengths_and_sizes(number)[1] for number in rows.variable_columns()}
    start = rows.count * row_size
    data = private_bytes(start + sum(int(own.sum()) for own in sizes.values()))
    fixed = data[:start].reshape(rows.count, row_size)
    _core.unpack_fields(rows.native(), [(fixed, 0, row_size)])
    for number, own in sizes.items():
        starts, at = start + offsets_of(own), rows.span_at(number)
        fixed[:, at : at + 8] = starts[:-1, None].view(np.uint8)
        rows.copy_parts(number, own, data[start : starts[-1]])
        start = int(starts[-1])
    return Packed(rows.layout, rows.names, rows.count, data)


@decodes_result
def lengths_of(refs: Refs, name: str) -> Array | None:
    """Each row's length in this column: its items, its bytes, or its one number. Otherwise None."""
    rows = _Rows(refs)
    for number, form in enumerate(rows.layout):
        if form.name == name and form.has_variable_part:
            return rows.lengths_and_sizes(number)[0 if form.has_lengths else 1]
        if form.name == name and not form.shape and np.dtype(form.dtype).kind in "iuf":
            values: Array = unpack(refs, leave_out=set(rows.names) - {name})[name]
            return values
    return None
