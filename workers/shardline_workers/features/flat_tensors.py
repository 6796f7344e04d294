"""Gives tensors their shapes back where only their flat values are stored, as TFDS stores them.

One unknown size follows from the number of values. With several, the values are under `KEY/value`,
and the whole shape is under `KEY/shape`.
"""

import math
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from shardline_loader.data import Array, Column, Ragged, offsets_of

from .fixed_varlen import arrays_as_items
from .value_lists import ValueLists

VALUE, SHAPE = "/value", "/shape"

Shape: TypeAlias = tuple[int | None, ...]


def shaped(flat: Ragged, shape: Shape, lists: ValueLists) -> Column:
    """Reshape each row, and reject those that don't fit."""
    stated: list[Shape] = _stored_shapes(lists, len(shape)) if shape.count(None) > 1 else []
    if None not in shape:
        lists.chunk.records.reserve(lists.key, len(flat) * _known(shape) * flat.values.itemsize)
    as_objects = None in shape[1:]  # then a bad row needs no particular shape
    blank = np.zeros([0] if as_objects else [size or 0 for size in shape], flat.values.dtype)
    arrays = []
    for row, values in enumerate(flat):
        own = stated[row] if stated else shape
        if not _matches(own, shape):
            problem = f"has the stored shape {own}, which is not {shape}. Correct the shape."
        elif (array := _reshaped(values, own)) is None:
            problem = f"has {len(values):,} values, which don't fit the shape {own}."
        else:
            arrays.append(array)
            continue
        lists.reject_row(row, problem)
        arrays.append(blank)
    if as_objects:
        return arrays_as_items(arrays)
    if None in shape:
        return Ragged(np.concatenate([blank, *arrays]), offsets_of(list(map(len, arrays))))
    return np.concatenate([blank[None][:0], *(array[None] for array in arrays)])


def _known(shape: Shape) -> int:
    return math.prod(size for size in shape if size is not None)


def _matches(own: Shape, shape: Shape) -> bool:
    pairs = zip(own, shape, strict=False)
    return len(own) == len(shape) and all(a == b or (b is None and (a or 0) >= 0) for a, b in pairs)


def _reshaped(values: Array, shape: Shape) -> Array | None:
    with suppress(ValueError):
        return values.reshape([-1 if size is None else size for size in shape])
    return None


def _stored_shapes(lists: ValueLists, axes: int) -> list[Shape]:
    """Each row's stored shape. In a sequence, one list has those of all of a record's items."""
    before, _, after = lists.key.rpartition(VALUE)
    sizes = lists.integers_of(before + SHAPE + after)
    origins = lists.chunk.origins
    counts = np.unique(origins, return_counts=True)[1].tolist()
    shapes: list[Shape] = []
    for own, count in zip(sizes, counts, strict=True):
        if len(own) == count * axes:
            shapes += map(tuple, own.reshape(count, axes).tolist())
        else:
            lists.reject_row(
                len(shapes),
                f"needs {count * axes:,} sizes in {before + SHAPE + after!r}, which has "
                f"{len(own):,}. Correct the number of axes in the shape.",
            )
            shapes += [()] * count
    return shapes
