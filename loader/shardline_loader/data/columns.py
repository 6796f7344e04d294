"""The types that a column of rows can have, and the operations that work on all of them.

Users see only NumPy arrays and Ragged. The other types are internal: they put off
padding, conversion or copying until it is needed.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..native import _core
from .arrays import Array, Ints, offsets_of
from .ragged import Ragged, Side, take_rows


@dataclass(frozen=True)
class Padded:
    """Ragged rows to be padded when the batch is assembled, where its longest row is known."""

    rows: Ragged
    pad: Any
    length: int | None = None
    side: Side = "right"

    def __len__(self) -> int:
        return len(self.rows)

    def to_array(self) -> Array:
        """Pad these rows now."""
        return self.rows.to_padded(self.pad, self.length, side=self.side)


@dataclass(frozen=True)
class PaddedArrays:
    """Arrays of one dtype, to be padded to the batch's largest size on each axis that varies.

    Such a column exists only after the last transform.
    """

    arrays: Array  # of objects
    pad: Any
    shape: tuple[int | None, ...]  # None for an axis that varies

    def __len__(self) -> int:
        return len(self.arrays)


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
    # A cache of `values`' channel sums, for the next op that needs them. It may be dropped.
    sums: Array | None = field(default=None, compare=False)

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


@dataclass(frozen=True)
class Numbered:
    """The segment ids or positions of packed rows, kept as each row's segment sizes (int64)."""

    sizes: Ragged
    length: int
    kind: Literal["segment_ids", "positions"]

    def __len__(self) -> int:
        return len(self.sizes)

    def to_array(self, out: Array | None = None) -> Array:
        """Compute the int32 rows."""
        rows = np.empty((len(self), self.length), np.int32) if out is None else out
        sizes, within = self.sizes, self.kind == "positions"
        _core.number_rows(sizes.values, sizes.offsets, self.length, within, rows)
        return rows


class Overlapping(Spans):
    """Byte strings that share `data`. They are packed as ragged uint8, with `data` stored once."""


@dataclass(frozen=True)
class Picked:
    """Rows that refer to shared items, such as an episode's frames: row `i` is `items[index[i]]`.

    Such a column exists only until the stage that copies or decodes the items.
    """

    items: Array | Spans
    index: Array | Ragged
    like: Ragged | Padded | None = None  # if each row is one list: such a column, with no rows

    def __len__(self) -> int:
        return len(self.index)


class Unparsed(ABC):
    """Records as their source holds them, if not as Spans. The first stage parses them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: Ints) -> Self:
        """These records."""


Column: TypeAlias = (
    Array | Ragged | Padded | PaddedArrays | Marked | Scaled | Spans | Picked | Numbered | Unparsed
)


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
        case Marked(rows) | Picked(rows) | Numbered(rows) | PaddedArrays(rows):
            return nbytes(rows)
        case Spans(starts=starts):
            return starts.nbytes
        case Unparsed():  # in a chunk that had no rows to parse
            return 0
    assert isinstance(column, np.ndarray)
    return column.nbytes


def take(column: Any, rows: Ints) -> Any:
    """Select rows by index, keeping the column's type."""
    match column:
        case Ragged():
            return take_rows(column, rows)
        case Padded():
            return replace(column, rows=take(column.rows, rows))
        case PaddedArrays():
            return replace(column, arrays=column.arrays[rows])
        case Marked():
            return Marked(take(column.rows, rows), take(column.marks, rows), column.pad)
        case Numbered():
            return replace(column, sizes=take(column.sizes, rows))
        case Picked():
            return replace(column, index=take(column.index, rows))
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
