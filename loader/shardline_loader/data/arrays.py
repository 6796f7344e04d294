"""Small functions on NumPy arrays, from which the types of columns are built."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]


def offsets_of(lengths: Array | Sequence[int]) -> Ints:
    """The cumulative sums of `lengths`, starting at 0: [2, 3] gives [0, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def runs(starts: Array, lengths: Array) -> Ints:
    """Concatenate `arange(start, start + length)` for each start and length."""
    offsets = offsets_of(lengths)
    numbers: Ints = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return numbers


def contiguous_rows(values: Array) -> Array:
    """Make each row contiguous, as the C code requires. Copies only if necessary."""
    whole = values.strides[0] >= 0 and values[:1].flags.c_contiguous
    return values if whole else np.ascontiguousarray(values)


def objects(items: Sequence[Any]) -> Array:
    """A one-dimensional object array, even if the items are themselves sequences."""
    return np.fromiter(items, object, len(items))


def pad_into(out: Array, arrays: Iterable[Array], pad: Any) -> Array:
    """Copy each array to the start of its row of `out`, on all axes, and fill the rest."""
    out.fill(pad)
    for row, array in zip(out, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return out


def as_array(value: Any) -> Array:
    """Like np.asarray, but strings get dtype object: NumPy's string types drop trailing zeros."""
    array = np.asarray(value, object if isinstance(value, bytes | str) else None)
    return np.array(value, object) if array.dtype.kind in "SUT" else array
