"""How columns lie in a packed row.

Rows cross the wire and wait in the shuffle buffer packed, because a random row of forty columns
then costs a few cache lines and not forty. A row has a *head* of the same size in every row, and
one *tail*, a bytes object, for each column whose size varies.
"""

import math
from functools import lru_cache
from itertools import accumulate
from typing import Annotated, Literal, TypeAlias

import numpy as np
from msgspec import Meta, Struct

# Checked as a header is decoded. Under any other name for objects, such as "O", bytes from the wire
# would be copied into an array of pointers.
_NUMBERS = "bool|u?int(8|16|32|64)|float(16|32|64|128)|complex(64|128|256)"
_Dtype = Annotated[str, Meta(pattern=rf"\A({_NUMBERS}|object)\Z")]
_Size = Annotated[int, Meta(ge=0, lt=2**62)]


class ColumnLayout(Struct, frozen=True, array_like=True):
    """One column's container, apart from any rows.

    `shape` is a row's or, in a ragged or padded column, an item's. `pad` is the encoded pad value.
    In a scaled column, value i belongs to channel `i // run % channels`.
    """

    name: str
    kind: Literal["array", "scaled", "ragged", "padded"]
    dtype: _Dtype
    shape: tuple[_Size, ...]
    pad: bytes = b""
    length: _Size | None = None
    channels: _Size = 1
    run: _Size = 1

    @property
    def values(self) -> int:
        return math.prod(self.shape)

    @property
    def has_lengths(self) -> bool:
        return self.kind in ("ragged", "padded")

    @property
    def has_tail(self) -> bool:
        return self.has_lengths or self.dtype == "object"

    @property
    def head_bytes(self) -> int:
        if self.has_tail:
            return 8 if self.has_lengths else 0
        if self.kind == "scaled":
            return self.values + 8 * self.channels
        return self.values * np.dtype(self.dtype).itemsize

    @property
    def least_batch_bytes(self) -> int:
        """What one row takes in a batch, if the lengths that are open are 0."""
        items = (self.length or 0) if self.has_lengths else 1
        return items * self.values * np.dtype(self.dtype).itemsize

    def describe(self) -> str:
        """What a batch shows of it."""
        if self.kind == "ragged":
            return f"ragged {self.dtype} with items of shape {self.shape}"
        if self.kind == "padded" and self.length is None:
            return f"padded {self.dtype} with items of shape {self.shape}"
        shape = (self.length, *self.shape) if self.kind == "padded" else self.shape
        return f"{self.dtype} of shape {shape}"


Layout: TypeAlias = tuple[ColumnLayout, ...]


@lru_cache(maxsize=64)
def head_offsets(layout: Layout) -> tuple[int, ...]:
    """Where each column starts in the head, and then the head's size."""
    return tuple(accumulate((form.head_bytes for form in layout), initial=0))


def difference(one: Layout, other: Layout) -> str | None:
    """In words, the first way in which batches of these layouts would differ."""
    ours, theirs = ({form.name: form.describe() for form in layout} for layout in (one, other))
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            here, there = ours.get(name, "absent"), theirs.get(name, "absent")
            return f"column {name!r} is {here} in one and {there} in another"
    return None
