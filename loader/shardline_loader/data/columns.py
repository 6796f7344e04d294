"""The types that a column of rows can have, and the operations that work on all of them.

Users see only NumPy arrays and Ragged. Padded, Marked, Scaled and Spans are internal: they put off
padding, conversion or copying until it is needed.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]

_SHOWN_VALUES = 64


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


def as_array(value: Any) -> Array:
    """Like np.asarray, but strings get dtype object: NumPy's string types drop trailing zeros."""
    array = np.asarray(value, object if isinstance(value, bytes | str) else None)
    return np.array(value, object) if array.dtype.kind in "SUT" else array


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


@dataclass(frozen=True)
class Padded:
    """Ragged rows to be padded when the batch is assembled, where its longest row is known."""

    rows: Ragged
    pad: Any
    length: int | None = None

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Marked:
    """Padded rows that a user's function returned, with marks that tell items from padding.

    Such a column exists only between two transforms.
    """

    rows: Array | Ragged
    marks: Ragged
    pad: Any

    def __len__(self) -> int:
        return len(self.marks)


@dataclass(frozen=True)
class Scaled:
    """A float32 column, `values * factor + term`, kept as uint8 at a quarter of the size.

    `factor` and `term` have as many axes as `values`. They match its length on the row axis and on
    at most one more, the channel axis, and have length 1 on the rest.
    """

    values: NDArray[np.uint8]
    factor: NDArray[np.float32]
    term: NDArray[np.float32]

    MAX_CHANNELS = 4

    @classmethod
    def of(cls, values: NDArray[np.uint8]) -> Self:
        """Wrap `values` with factor 1 and term 0."""
        shape = (len(values),) + (1,) * (values.ndim - 1)
        return cls(values, np.ones(shape, np.float32), np.zeros(shape, np.float32))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def widened(self) -> Array:
        """Compute the float32 array."""
        wide = self.values.astype(np.float32)
        wide *= self.factor
        wide += self.term
        return wide


@dataclass(frozen=True)
class Spans:
    """Uncopied byte strings: row `i` is `data[starts[i]:stops[i]]`. Keeps `data` alive."""

    data: Array
    starts: Ints
    stops: Ints

    def __len__(self) -> int:
        return len(self.starts)


Column: TypeAlias = Array | Ragged | Padded | Marked | Scaled | Spans


def unpadded(column: Column) -> Column:
    """The Ragged of a Padded, and any other column as it is."""
    return column.rows if isinstance(column, Padded) else column


def padded_like(column: Column, rows: Ragged) -> Padded | Ragged:
    """Wrap `rows` with the padding settings of `column`, if it has any."""
    return replace(column, rows=rows) if isinstance(column, Padded) else rows


def nbytes(column: Column) -> int:
    """The size of a column's main array, not counting the objects that its items refer to."""
    match column:
        case Padded(Ragged(values=values)) | Ragged(values=values) | Scaled(values):
            return values.nbytes
        case Marked(rows):
            return nbytes(rows)
        case Spans(starts=starts):
            return starts.nbytes
    assert isinstance(column, np.ndarray)
    return column.nbytes


def take(column: Any, rows: Ints) -> Any:
    """Select rows by index, keeping the column's type."""
    match column:
        case Ragged():
            lengths = column.lengths[rows]
            return Ragged(column.values[runs(column.offsets[rows], lengths)], offsets_of(lengths))
        case Padded():
            return replace(column, rows=take(column.rows, rows))
        case Marked():
            return Marked(take(column.rows, rows), take(column.marks, rows), column.pad)
        case Scaled():
            return Scaled(column.values[rows], column.factor[rows], column.term[rows])
        case Spans():
            return replace(column, starts=column.starts[rows], stops=column.stops[rows])
    return column[rows]


def concatenate(parts: Sequence[Any]) -> Any:
    """Concatenate arrays, or Raggeds, along the row axis."""
    if not isinstance(parts[0], Ragged):
        return np.concatenate(parts)
    lengths = np.concatenate([part.lengths for part in parts])
    return Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))
