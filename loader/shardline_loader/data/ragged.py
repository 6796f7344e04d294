"""Ragged, the column whose rows have different lengths."""

import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .arrays import Array

_SHOWN_VALUES = 64


class Ragged:
    """A column whose rows have different lengths, stored as one flat array and offsets.

    Row `i` is `values[offsets[i]:offsets[i + 1]]`. Indexing and iteration give views of `values`.

    Args:
        values: The items of all rows, concatenated along the first axis.
        offsets: Where each row starts in `values`, and then where the last row ends.

    Example:
        >>> rows = sl.Ragged(np.array([1, 2, 3, 4]), np.array([0, 1, 4]))
        >>> [row.tolist() for row in rows]
        [[1], [2, 3, 4]]
        >>> rows.to_padded().tolist()
        [[1, 0, 0], [2, 3, 4]]
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Array, offsets: Array) -> None:
        self.values = values
        self.offsets = offsets

    @property
    def lengths(self) -> Array:
        """The number of items in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        """One row, as a view of `values`. A negative index counts from the end."""
        if not -len(self) <= operator.index(row) < len(self):
            raise IndexError(f"there is no row {row} in a Ragged of {len(self):,} rows")
        row = operator.index(row) % len(self)
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[Array]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def __repr__(self) -> str:
        with np.printoptions(threshold=_SHOWN_VALUES, edgeitems=2):
            return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"

    def to_padded(self, pad: Any = 0, length: int | None = None) -> Array:
        """Return the rows as one new array, each padded at its end to the same length.

        Args:
            pad: The value to pad with.
            length: The length to pad to; by default the longest row's. A longer row raises
                ValueError.
        """
        # The values and offsets may be torch's tensors, on any device.
        values, lengths = self.values, np.array(self.lengths.tolist(), np.int64)
        longest = int(lengths.max(initial=0))
        if length is not None and length < longest:
            raise ValueError(f"a row has {longest} values, which don't fit in length={length}")
        length = longest if length is None else length
        shape = (len(self), length, *values.shape[1:])
        if isinstance(values, np.ndarray):
            padded = np.empty(shape, values.dtype)
            padded.fill(pad)
        else:
            padded = values.new_full(shape, pad)
        padded[np.arange(length) < lengths[:, None]] = values[self.offsets[0] : self.offsets[-1]]
        return padded
