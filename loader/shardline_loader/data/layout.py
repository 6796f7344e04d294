"""The byte layout of a packed row, in which all of one row's columns are stored together.

Rows are sent and kept in this form, because fetching a random row of forty columns then costs a few
cache lines and not forty. A row has a *fixed part*, which has the same size in every row. It also
has a *variable part* for each column whose size varies. A *chunk* of rows is one buffer: all the
fixed parts, and then the variable parts. A fixed part holds the *span* of each of its variable
parts: a start within the chunk and a size, both int64. The spans of different rows may overlap.
"""

import math
from functools import lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

import numpy as np
from msgspec import Meta, Struct

from .ragged import Side

# Dtype names are validated when a header is decoded. If another name for objects, such as "O", were
# accepted, bytes from the network would be copied into an array of pointers.
_Names = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16",
    "float32", "float64", "float128", "complex64", "complex128", "complex256", "object",
]  # fmt: skip
if TYPE_CHECKING:  # NumPy gives the names as plain text
    Dtype: TypeAlias = str
else:
    Dtype = _Names
Size = Annotated[int, Meta(ge=0, lt=2**62)]

SPAN_BYTES = 16


class ColumnLayout(Struct, frozen=True, array_like=True):
    """Describes how one column is packed: its kind, dtype and shape.

    `shape` is that of a row or, in a ragged or padded column, of one item. `pad` is the encoded pad
    value, and `length` the length to pad to, or None for the batch's longest row. In a scaled
    column, value i belongs to channel `i // run % channels`. `side` is where the padding goes. It
    is None for a plain array, even one that is stored as "padded" to narrow it.

    In a "shaped" column each row has its own shape, as int64s in the fixed part, and is padded to
    the batch's largest. `shape` is then 0 on the axes that vary. The last two kinds store the sizes
    of each row's segments, from which its `length` numbers are computed.
    """

    name: str
    kind: Literal["array", "scaled", "ragged", "padded", "shaped", "segment_ids", "positions"]
    dtype: Dtype
    shape: tuple[Size, ...]
    pad: bytes = b""
    length: Size | None = None
    channels: Size = 1
    run: Size = 1
    side: Side | None = None

    @property
    def values(self) -> int:
        """The number of values in `shape`."""
        return math.prod(self.shape)

    @property
    def has_lengths(self) -> bool:
        """Whether each row's length is stored, as an int64 in the fixed part."""
        return self.kind in ("ragged", "padded", "segment_ids", "positions")

    @property
    def has_variable_part(self) -> bool:
        """Whether the column has a variable part."""
        return self.has_lengths or self.dtype == "object" or self.kind == "shaped"

    @property
    def fixed_bytes(self) -> int:
        """The column's size in the fixed part. A span comes last."""
        if self.kind == "shaped":
            return 8 * len(self.shape) + SPAN_BYTES
        if self.has_variable_part:
            return 8 * self.has_lengths + SPAN_BYTES
        if self.kind == "scaled":
            return self.values + 8 * self.channels
        return self.values * np.dtype(self.dtype).itemsize

    @property
    def least_batch_bytes(self) -> int:
        """The least that one row takes in a batch, counting variable lengths as 0."""
        items = (self.length or 0) if self.has_lengths else 1
        return items * self.values * np.dtype(self.dtype).itemsize

    def describe(self) -> str:
        """The column's type as a batch shows it, for error messages."""
        if self.kind == "ragged":
            return f"ragged {self.dtype} with items of shape {self.shape}"
        if self.kind == "padded" and self.length is None:
            return f"padded {self.dtype} with items of shape {self.shape}"
        if self.kind == "shaped":
            return f"padded {self.dtype} of shape {tuple(size or None for size in self.shape)}"
        return f"{self.dtype} of shape {self.row_shape}"

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        """The shape of each row in a batch, or None if that varies."""
        if self.length is not None:
            return (self.length, *self.shape)
        return self.shape if self.kind in ("array", "scaled") else None


Layout: TypeAlias = tuple[ColumnLayout, ...]


@lru_cache(maxsize=64)
def fixed_offsets(layout: Layout) -> tuple[int, ...]:
    """Where each column starts in a row's fixed part, and then the size of that part."""
    return tuple(accumulate((column.fixed_bytes for column in layout), initial=0))


def difference(one: Layout, other: Layout) -> str | None:
    """Describe the first difference between batches of these layouts, or return None."""
    ours, theirs = (
        {column.name: column.describe() for column in layout} for layout in (one, other)
    )
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            here, there = ours.get(name, "absent"), theirs.get(name, "absent")
            return f"column {name!r} is {here} in one and {there} in another"
    sides = {column.name: column.side for column in other}
    for column in one:
        if column.side and sides[column.name] not in (None, column.side):
            return (
                f"column {column.name!r} is padded on the {column.side} in one "
                f"and on the {sides[column.name]} in another"
            )
    return None


def declaration(one: Layout, other: Layout) -> str | None:
    """The code for an `outputs=` that accepts the columns of numbers whose shapes differ."""
    theirs, specs = {column.name: column.row_shape for column in other}, []
    for column in one:
        ours, its = column.row_shape, theirs.get(column.name)
        if column.dtype != "object" and ours and its and ours != its and len(ours) == len(its):
            # Two rows can't show which axes never vary, but a list of vectors is a safe guess.
            vectors = len(ours) == 2 and ours[1] == its[1] > 0
            shape = (None, ours[1]) if vectors else (None,) * len(ours)
            specs.append(f"{column.name!r}: sl.Tensor({column.dtype!r}, {shape})")
    return f"outputs={{{', '.join(specs)}}}" if specs else None
