"""Carries a Picked column across the shuffle, with each of its items stored once.

The items that the rows use are laid end to end as bytes. Each row has the stretch from its first
item to its last, which overlaps its neighbours' stretches, and its items' places within that.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.data import (
    Array,
    Ints,
    Overlapping,
    Picked,
    Ragged,
    Spans,
    object_codec,
    offsets_of,
    take,
)
from shardline_loader.native import _core

from ..features import flat_index


class Form(NamedTuple):
    """What a Picked column is besides its rows' data."""

    no_items: Any  # an empty array, or empty Spans, of the items' kind
    axes: tuple[int, ...] | None  # of a row's index, or None if it is ragged
    like: Any  # as in the Picked


def take_apart(column: Picked) -> tuple[Ragged, Overlapping, Form]:
    """Each row's (start, size) for each of its items, and its stretch of bytes."""
    index, counts = flat_index(column)
    used, index = np.unique(index, return_inverse=True)
    data, ends = _as_bytes(take(column.items, used))
    offsets, (starts, stops) = offsets_of(counts), np.zeros((2, len(counts)), np.int64)
    if len(firsts := offsets[:-1][counts > 0]):
        starts[counts > 0] = ends[np.minimum.reduceat(index, firsts)]
        stops[counts > 0] = ends[np.maximum.reduceat(index, firsts) + 1]
    places = np.column_stack([ends[index] - np.repeat(starts, counts), np.diff(ends)[index]])
    none = take(column.items, used[:0])
    none = replace(none, data=data[:0].copy()) if isinstance(none, Spans) else none
    axes = None if isinstance(column.index, Ragged) else column.index.shape[1:]
    return Ragged(places, offsets), Overlapping(data, starts, stops), Form(none, axes, column.like)


def put_together(places: Ragged, stretches: Ragged, form: Form) -> Picked:
    starts = np.repeat(stretches.offsets[:-1], places.lengths) + places.values[:, 0]
    spans, none = Spans(stretches.values, starts, starts + places.values[:, 1]), form.no_items
    if isinstance(none, Spans):
        items: Any = replace(none, **vars(spans))
    elif none.dtype.hasobject:
        encoded = _core.slice_bytes(spans.data, spans.starts, spans.stops)
        items = np.fromiter(map(object_codec.decode, encoded), none.dtype, len(spans))
    else:
        items = _joined(spans)[0].view(none.dtype).reshape(len(spans), *none.shape[1:])
    numbers = np.arange(len(spans))
    if form.axes is None:
        return Picked(items, Ragged(numbers, places.offsets))
    return Picked(items, numbers.reshape(len(places), *form.axes), form.like)


def _as_bytes(items: Array | Spans) -> tuple[Array, Ints]:
    """The items end to end, and their offsets."""
    if isinstance(items, Spans):
        return _joined(items)
    if items.dtype.hasobject:
        encoded = list(map(object_codec.encode, items))
        return np.frombuffer(b"".join(encoded), np.uint8), offsets_of(list(map(len, encoded)))
    data = np.ascontiguousarray(items).reshape(-1).view(np.uint8)
    return data, np.arange(len(items) + 1) * items[:1].nbytes


def _joined(spans: Spans) -> tuple[Array, Ints]:
    ends = offsets_of(spans.stops - spans.starts)
    data = np.empty(ends[-1], np.uint8)
    _core.copy_spans(spans.data, spans.starts, spans.stops, data, ends[:-1])
    return data, ends
