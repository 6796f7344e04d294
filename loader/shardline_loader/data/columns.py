"""The containers that a column can be, and the operations that all of them have."""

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
    """Where each of these lengths starts when laid end to end, and then where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def runs(starts: Array, lengths: Array) -> Ints:
    """The numbers of each run, one run after another."""
    offsets = offsets_of(lengths)
    numbers: Ints = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return numbers


def contiguous_rows(values: Array) -> Array:
    """As the compiled core takes a column: each row in one piece, at any distance from the next."""
    whole = values.strides[0] >= 0 and values[:1].flags.c_contiguous
    return values if whole else np.ascontiguousarray(values)


def objects(items: Sequence[Any]) -> Array:
    """A one-dimensional object array, even if the items are themselves sequences."""
    return np.fromiter(items, object, len(items))


def as_array(value: Any) -> Array:
    """Bytes and text go in an object array: NumPy's own string types drop trailing zeros."""
    array = np.asarray(value, object if isinstance(value, bytes | str) else None)
    return np.array(value, object) if array.dtype.kind in "SUT" else array


class Ragged:
    """Rows of different lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    __slots__ = ("offsets", "values")

    def __init__(self, values: Array, offsets: Array) -> None:
        self.values = values
        self.offsets = offsets

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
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
        """One array, with rows filled up to `length` or else to the longest row."""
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
    """Ragged rows that become one array in the batch, where the longest row is known."""

    rows: Ragged
    pad: Any
    length: int | None = None

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Marked:
    """Padded rows as a function returned them, with a mark for each item that tells the padding.

    Such a column exists only between two transforms.
    """

    rows: Array | Ragged
    marks: Ragged
    pad: Any

    def __len__(self) -> int:
        return len(self.marks)


@dataclass(frozen=True)
class Scaled:
    """Bytes that stand for `values * factor + term` in float32, which takes four times the room.

    `factor` and `term` are float32 arrays with as many axes as `values`. They have its length on
    the row axis and on at most one more, the channels', and length 1 on the rest.
    """

    values: NDArray[np.uint8]
    factor: NDArray[np.float32]
    term: NDArray[np.float32]

    MAX_CHANNELS = 4

    @classmethod
    def of(cls, values: NDArray[np.uint8]) -> Self:
        shape = (len(values),) + (1,) * (values.ndim - 1)
        return cls(values, np.ones(shape, np.float32), np.zeros(shape, np.float32))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def widened(self) -> Array:
        wide = self.values.astype(np.float32)
        wide *= self.factor
        wide += self.term
        return wide


@dataclass(frozen=True)
class Spans:
    """Byte strings that still lie in the data they were read with, which this keeps alive."""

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
    """These rows with the column's padding, if it has any."""
    return replace(column, rows=rows) if isinstance(column, Padded) else rows


def nbytes(column: Column) -> int:
    """The size of its own arrays, leaving out what their items refer to."""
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
    """The column's rows in this order, in the same container."""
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
    """Arrays, or Raggeds, one after another."""
    if not isinstance(parts[0], Ragged):
        return np.concatenate(parts)
    lengths = np.concatenate([part.lengths for part in parts])
    return Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))
