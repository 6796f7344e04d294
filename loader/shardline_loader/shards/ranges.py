"""Cuts shards into ranges of records, the units that the plan shuffles and tasks read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec import Struct

from ..data import Array, Ints, offsets_of

RANGE_BYTES = 256 * 1024

UNSHUFFLED_RANGE_RECORDS = 256


class Cut(Struct, frozen=True, array_like=True):
    """Where ranges start: every `records` records, but about `min_bytes` to `max_bytes` apart."""

    records: int = UNSHUFFLED_RANGE_RECORDS
    min_bytes: int = 1
    max_bytes: int = RANGE_BYTES


class Cutter:
    """Applies a Cut to one shard's records, which it is shown in order, any number at a time."""

    def __init__(self, cut: Cut) -> None:
        self._cut = cut
        self.records = self.offset = 0
        self._last_cell = self._last_small_cell = -1

    def starts(self, sizes: Array) -> Array:
        """For each record that starts a range, a line of its number in the shard and its offset.

        A record of size 0 is one that the end of the file cuts short. It is a range of its own.
        """
        cut = self._cut
        offsets = self.offset + offsets_of(sizes)
        cells = np.append(self._last_cell, offsets[:-1] // cut.max_bytes)
        starts = (cells[1:] != cells[:-1]) | (sizes == 0)
        regular = slice(-self.records % cut.records, len(sizes), cut.records)
        small_cells = np.append(self._last_small_cell, offsets[regular] // cut.min_bytes)
        starts[regular] |= small_cells[1:] != small_cells[:-1]
        found = np.flatnonzero(starts)
        lines = np.column_stack([self.records + found, offsets[found]])
        self.records, self.offset = self.records + len(sizes), int(offsets[-1])
        self._last_cell, self._last_small_cell = cells[-1], small_cells[-1]
        return lines


# What a worker must know to read a range.
RANGE = np.dtype([(name, "<i8") for name in ("shard", "record", "count", "offset", "size")])


@dataclass(frozen=True)
class RangeTable:
    """Every range of a dataset. Shard `i` has those from `firsts[i]` to `firsts[i + 1]`."""

    firsts: Ints
    records: Ints  # how many records come before each range, and then the total
    offsets: Ints  # the same for bytes

    @classmethod
    def of(cls, per_shard: Sequence[int] | Array, counts: Array, sizes: Array) -> Self:
        return cls(offsets_of(per_shard), offsets_of(counts), offsets_of(sizes))

    @property
    def total(self) -> int:
        return int(self.records[-1])

    def shards_of(self, ids: Ints) -> Ints:
        return np.searchsorted(self.firsts, ids, "right") - 1

    def counts_of(self, ids: Ints) -> Ints:
        return self.records[ids + 1] - self.records[ids]

    def describe(self, ids: Ints) -> Array:
        ranges = np.empty(len(ids), RANGE)
        ranges["shard"] = shards = self.shards_of(ids)
        firsts = self.firsts[shards]
        ranges["record"] = self.records[ids] - self.records[firsts]
        ranges["count"] = self.counts_of(ids)
        ranges["offset"] = self.offsets[ids] - self.offsets[firsts]
        ranges["size"] = self.offsets[ids + 1] - self.offsets[ids]
        return ranges
