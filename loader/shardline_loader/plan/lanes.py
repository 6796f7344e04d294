"""Lanes: numbered sequences of ranges, which build the read tasks that go to workers.

A range is a run of consecutive records in a shard. A rank has one lane for all its seekable ranges,
or else one for each *streamed* shard: one that is read from its start, such as a compressed file.
Compressed shards with checkpoints may have several: see extents.py. Any consecutive ranges of a
lane can form a task.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from ..data import Array, Ints
from ..shards import RANGE, Cut, Manifest, RangeTable
from ..tasks import Read, ReadRanges, ReadStream
from .selection import Selection

_PAGE_RANGES = 4096  # described at once, which costs little more than one task's ranges do


class Lane(ABC):
    """A numbered sequence of ranges. The numbers rise, but may have gaps."""

    # Set if each task is cheapest on the worker that ran the one before, as for a streamed shard.
    stream: int | None = None
    # Set to its shard's size in bytes, if the number of its ranges is unknown.
    uncounted_bytes = 0

    @abstractmethod
    def numbers(self, start: int, count: int) -> Sequence[int]:
        """The lane's first `count` range numbers that are `start` or more."""

    @abstractmethod
    def task(self, numbers: Sequence[int], key: int, credit: int) -> Read:
        """The task that reads these ranges, within `credit` bytes. `key` seeds the transforms."""

    def rows(self, numbers: Sequence[int]) -> list[int]:
        """The rows that each of these ranges was counted for, or nothing if they were not."""
        return []


class RangeLane(Lane):
    """Ranges of seekable shards, in any order."""

    def __init__(self, manifest: Manifest, table: RangeTable, share: Selection) -> None:
        self._manifest, self._table, self._share = manifest, table, share
        self._page = 0, np.empty(0, RANGE)

    def numbers(self, start: int, count: int) -> Sequence[int]:
        return range(len(self._share.ids))[start : start + count]

    def rows(self, numbers: Sequence[int]) -> list[int]:
        rows: list[int] = self._table.rows_of(self._share.ids[numbers]).tolist()
        return rows

    def task(self, numbers: Sequence[int], key: int, credit: int) -> Read:
        start, stop = numbers[0], numbers[-1] + 1
        first, page = self._page
        if not first <= start < stop <= first + len(page):
            ids = self._share.ids[start : max(stop, start + _PAGE_RANGES)]
            first, page = self._page = start, self._table.describe(ids)
        ranges = page[start - first : stop - first]
        shards = {
            shard: self._manifest.shards[shard] for shard in dict.fromkeys(ranges["shard"].tolist())
        }
        kept = _kept(self._share.kept[start:stop])
        return ReadRanges(shards, key, credit, kept, ranges.tobytes())


class ExtentLane(RangeLane):
    """Ranges with the given numbers, which mostly go on inflating where the one before stopped."""

    def __init__(
        self, manifest: Manifest, table: RangeTable, share: Selection, lane: int, numbers: Ints
    ) -> None:
        super().__init__(manifest, table, share)
        self.stream, self._numbers = lane, numbers

    def numbers(self, start: int, count: int) -> Sequence[int]:
        return _numbers_from(self._numbers, start, count)

    def rows(self, numbers: Sequence[int]) -> list[int]:
        return super().rows(np.searchsorted(self._numbers, numbers).tolist())

    def task(self, numbers: Sequence[int], key: int, credit: int) -> Read:
        return super().task(np.searchsorted(self._numbers, numbers).tolist(), key, credit)


class StreamLane(Lane):
    """All ranges of a streamed shard, in order. Their count is unknown until its end is read."""

    stream: int

    def __init__(self, manifest: Manifest, shard: int, cut: Cut) -> None:
        self.stream, self._shards, self._cut = shard, {shard: manifest.shards[shard]}, cut
        self.uncounted_bytes = manifest.shards[shard].size

    def numbers(self, start: int, count: int) -> Sequence[int]:
        return range(start, start + count)

    def task(self, numbers: Sequence[int], key: int, credit: int) -> Read:
        return ReadStream(self._shards, key, credit, self._kept(numbers), list(numbers), self._cut)

    def _kept(self, numbers: Sequence[int]) -> dict[int, bytes]:
        return {}


class PartialStreamLane(StreamLane):
    """Selected ranges of a streamed shard, in order.

    `kept` is as in a Selection, and `rows` has each whole range's number of rows, if that is known.
    """

    def __init__(
        self,
        manifest: Manifest,
        shard: int,
        cut: Cut,
        numbers: Ints,
        kept: Array,
        rows: Ints | None = None,
    ) -> None:
        super().__init__(manifest, shard, cut)
        self._numbers, self._records, self._rows = numbers, kept, rows
        self.uncounted_bytes = 0

    def rows(self, numbers: Sequence[int]) -> list[int]:
        entries = np.searchsorted(self._numbers, numbers)
        return [] if self._rows is None else self._rows[entries].tolist()

    def numbers(self, start: int, count: int) -> Sequence[int]:
        return _numbers_from(self._numbers, start, count)

    def _kept(self, numbers: Sequence[int]) -> dict[int, bytes]:
        return _kept(self._records[np.searchsorted(self._numbers, numbers)])


def _numbers_from(numbers: Ints, start: int, count: int) -> list[int]:
    first = np.searchsorted(numbers, start)
    found: list[int] = numbers[first : first + count].tolist()
    return found


def _kept(kept: Array) -> dict[int, bytes]:
    parts = enumerate(kept.tolist())
    return {entry: np.asarray(rows).tobytes() for entry, rows in parts if rows is not None}
