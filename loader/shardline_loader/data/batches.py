"""Consecutive batches that are stored column by column, and their form in a message.

One task assembles many batches. The trainer then only has to make views, which costs far less than
unpacking each batch would.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat
from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec import Struct

from . import object_codec
from .arrays import Array, objects
from .columns import Scaled
from .encode import Allocate
from .garbled import decodes_result
from .layout import Dtype, Size
from .ragged import Ragged

Kind: TypeAlias = Literal["array", "ragged", "scaled"]
Shapes: TypeAlias = list[tuple[Size, tuple[Size, ...]]]  # how many batches in a row have each shape

_CONTAINERS = {"ragged": Ragged, "scaled": Scaled}
_SMALL = 128  # an array with less than 1/128 of a result's bytes should not keep the rest alive


class SeriesHeader(Struct, frozen=True, array_like=True, gc=False):
    dtype: Dtype
    shapes: Shapes


class BatchesHeader(Struct, frozen=True, array_like=True, gc=False):
    """Describes a Batches. Each of its series is one of the arrays that follow, in order."""

    count: Size
    columns: dict[str, tuple[Kind, list[SeriesHeader]]]


def shapes_of(shapes: Iterable[tuple[int, ...]]) -> Shapes:
    return [(len(list(alike)), shape) for shape, alike in groupby(shapes)]


def flat_copy(array: Array, empty: Allocate) -> Array:
    """Copy the values to a flat array from `empty`. Objects can only be in private memory."""
    if array.dtype.hasobject:
        return array.flatten()
    flat = empty(array.nbytes).view(array.dtype)
    flat.reshape(array.shape)[...] = array
    return flat


@dataclass(slots=True)
class Series:
    """One array from each batch, end to end in the one-dimensional `flat`."""

    flat: Array
    shapes: Shapes

    def arrays(self, copy: bool) -> list[Array]:
        flat, start = self.flat, 0
        arrays: list[Array] = []
        for count, shape in self.shapes:
            part = flat[start : (start := start + count * math.prod(shape))]
            if count == 1:
                arrays.append(part.reshape(shape))
            else:
                arrays.extend(part.reshape(count, *shape))
        return list(map(np.array, arrays)) if copy or flat.dtype.hasobject else arrays


@dataclass(slots=True)
class Batches:
    """`count` batches. A column has a series for each array of its container."""

    count: int
    columns: dict[str, tuple[Kind, list[Series]]]

    @staticmethod
    def of(batch: Mapping[str, Array | Ragged], empty: Allocate) -> "Batches":
        """A copy of one batch."""

        def copied(array: Array) -> Series:
            return Series(flat_copy(array, empty), [(1, array.shape)])

        batches = Batches(1, {})
        for name, column in batch.items():
            if isinstance(column, Ragged):
                batches.columns[name] = "ragged", [copied(column.values), copied(column.offsets)]
            else:
                batches.columns[name] = "array", [copied(column)]
        return batches

    @decodes_result
    def split(self, copy: bool = False) -> list[dict[str, Any]]:
        """A dict for each batch. Unless `copy` is set, its arrays are views of the series."""
        # Filling the dicts a column at a time takes half as long as a dict() for each.
        batches = list(map(dict.copy, repeat(dict.fromkeys(self.columns), self.count)))
        for name, (kind, series) in self.columns.items():
            arrays = [each.arrays(copy) for each in series]
            columns = arrays[0] if kind == "array" else map(_CONTAINERS[kind], *arrays)
            for batch, column in zip(batches, columns, strict=True):
                batch[name] = column
        return batches

    def series(self) -> Iterator[Series]:
        return (each for _, series in self.columns.values() for each in series)


def encode_batches(
    results: Sequence[Batches], empty: Allocate
) -> tuple[list[BatchesHeader], list[Array]]:
    """The headers, and each series as bytes."""
    headers = [
        BatchesHeader(
            batches.count,
            {
                name: (kind, [SeriesHeader(each.flat.dtype.name, each.shapes) for each in series])
                for name, (kind, series) in batches.columns.items()
            },
        )
        for batches in results
    ]
    return headers, [
        _as_bytes(each.flat, empty) for batches in results for each in batches.series()
    ]


def _as_bytes(flat: Array, empty: Allocate) -> Array:
    if not flat.dtype.hasobject:
        return flat.view(np.uint8)
    return flat_copy(np.frombuffer(object_codec.encode(flat.tolist()), np.uint8), empty)


@decodes_result
def decode_batches(headers: Sequence[BatchesHeader], arrays: Sequence[Array]) -> list[Batches]:
    """Undo `encode_batches`. Large series are views of `arrays`.

    Arrays that don't fit the headers raise ServiceError, here or in `split`.
    """
    small, left = sum(map(len, arrays)) // _SMALL, list(reversed(arrays))

    def series(header: SeriesHeader, count: int) -> Series:
        if not left or sum(alike for alike, _ in header.shapes) != count:
            raise ValueError("batches don't match their header")
        data = left.pop()
        if header.dtype == "object":
            return Series(objects(object_codec.decode(data.data)), header.shapes)
        flat = data.view(header.dtype)
        usable = len(data) > small and flat.flags.aligned and flat.flags.writeable
        return Series(flat if usable else flat.copy(), header.shapes)

    return [
        Batches(
            header.count,
            {
                name: (kind, [series(each, header.count) for each in own])
                for name, (kind, own) in header.columns.items()
            },
        )
        for header in headers
    ]
