"""Cuts shards into ranges: runs of consecutive records, which the plan shuffles and tasks read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec import Struct

from ..data import Array, Ints, offsets_of

RANGE_BYTES = 256 * 1024

UNSHUFFLED_RANGE_RECORDS = 256


class Cut(Struct, frozen=True, array_like=True):
    """The rule for range sizes: `records` records, but about `min_bytes` to `max_bytes` bytes."""

    records: int = UNSHUFFLED_RANGE_RECORDS
    min_bytes: int = 1
    max_bytes: int = RANGE_BYTES
    # If not 0, compressed shards are shuffled through their checkpoints, in ranges of this many
    # records. It is a power of two, so that each checkpoint is the start of a range.
    compressed_records: int = 0

    def compressed(self) -> "Cut":
        """The cut of such shards. Their ranges need not be wide, since a read takes several."""
        max_bytes = max(RANGE_BYTES, 2 * self.min_bytes)
        return Cut(self.compressed_records, self.min_bytes, max_bytes + -max_bytes % RANGE_BYTES)


# A compressed shard has a checkpoint at the start of each of these ranges. Closer ones would cost
# more storage and time. Saved states rely on these numbers.
CHECKPOINT_CUT = Cut(1024, 1, RANGE_BYTES)
WIDE_CUT = Cut(4096, 1, 2**20)  # for remote shards, where each range costs a request


class Cutter:
    """Finds where one shard's ranges start. Pass it the records' sizes in order, in any pieces."""

    def __init__(self, cut: Cut) -> None:
        self._cut = cut
        self.records = self.offset = 0
        self._last_cell = self._last_small_cell = -1

    def starts(self, sizes: Array) -> Array:
        """Return a row of (record number, byte offset) for each of these that starts a range.

        Size 0 marks a record that is truncated by the end of the file. It gets a range of its own.
        """
        cut = self._cut
        offsets = self.offset + offsets_of(sizes)
        # A cell is an aligned span of max_bytes, and a small cell one of min_bytes. The first
        # record in each cell starts a range. So does every nth record, at most once a small cell.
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
    """Every range of a dataset. Shard `i` has the range ids `firsts[i]` up to `firsts[i + 1]`.

    The plan counts a range's *rows*. Those are its records, or those in a subset, or the rows that
    Pack or Windows makes of them.
    """

    firsts: Ints
    records: Ints  # how many records come before each range, and then the total
    offsets: Ints  # the same for bytes
    rows: Ints  # and for rows

    @classmethod
    def of(
        cls,
        per_shard: Sequence[int] | Array,
        counts: Array,
        sizes: Array,
        rows: Array | None = None,
    ) -> Self:
        """Takes each shard's number of ranges, and each range's records, bytes and rows."""
        records = offsets_of(counts)
        own = records if rows is None else offsets_of(rows)
        return cls(offsets_of(per_shard), records, offsets_of(sizes), own)

    @property
    def total(self) -> int:
        """The dataset's number of rows."""
        return int(self.rows[-1])

    def shards_of(self, ids: Ints) -> Ints:
        """The shard number of each of these ranges."""
        return np.searchsorted(self.firsts, ids, "right") - 1

    def rows_of(self, ids: Ints) -> Ints:
        """The number of rows in each of these ranges."""
        return self.rows[ids + 1] - self.rows[ids]

    def with_rows(self) -> Ints:
        """The ids of the ranges that have a row."""
        return np.flatnonzero(np.diff(self.rows))

    def describe(self, ids: Ints) -> Array:
        """These ranges as an array of RANGE, with records and offsets relative to their shards."""
        ranges = np.empty(len(ids), RANGE)
        ranges["shard"] = shards = self.shards_of(ids)
        firsts = self.firsts[shards]
        ranges["record"] = self.records[ids] - self.records[firsts]
        ranges["count"] = self.records[ids + 1] - self.records[ids]
        ranges["offset"] = self.offsets[ids] - self.offsets[firsts]
        ranges["size"] = self.offsets[ids + 1] - self.offsets[ids]
        return ranges
