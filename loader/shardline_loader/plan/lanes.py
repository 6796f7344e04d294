"""Lanes: numbered sequences of ranges, which build the read tasks that go to workers.

A range is a run of consecutive records in a shard. A rank has one lane for all its seekable ranges,
or else one for each *streamed* shard: one that is read from its start, such as a compressed file.
Any consecutive ranges of a lane can form a task.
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

    # A streamed shard's number. Its tasks are cheapest on the worker that already has it open.
    stream: int | None = None

    @abstractmethod
    def numbers(self, start: int, count: int) -> Sequence[int]:
        """The lane's first `count` range numbers that are `start` or more."""

    @abstractmethod
    def task(self, numbers: Sequence[int], key: int, credit: int, late_start: int | None) -> Read:
        """The task that reads these ranges, within `credit` bytes. `key` seeds the transforms.

        It runs the stages before `late_start`, or all of them.
        """


class RangeLane(Lane):
    """Ranges of seekable shards, in any order."""

    def __init__(self, manifest: Manifest, table: RangeTable, share: Selection) -> None:
        self._manifest, self._table, self._share = manifest, table, share
        self._page = 0, np.empty(0, RANGE), dict[int, bytes]()

    def numbers(self, start: int, count: int) -> Sequence[int]:
        return range(len(self._share.ids))[start : start + count]

    def task(self, numbers: Sequence[int], key: int, credit: int, late_start: int | None) -> Read:
        start, stop = numbers[0], numbers[-1] + 1
        first, page, kept = self._page
        if not first <= start < stop <= first + len(page):
            entries = slice(start, max(stop, start + _PAGE_RANGES))
            described = self._table.describe(self._share.ids[entries])
            first, page, kept = self._page = start, described, _kept(self._share.kept[entries])
        ranges, skipped = page[start - first : stop - first], start - first
        shards = {
            shard: self._manifest.shards[shard] for shard in dict.fromkeys(ranges["shard"].tolist())
        }
        kept = {n - skipped: own for n, own in kept.items() if 0 <= n - skipped < len(ranges)}
        return ReadRanges(shards, key, credit, kept, ranges.tobytes(), late_start)


class StreamLane(Lane):
    """All ranges of a streamed shard, in order. Their count is unknown until its end is read."""

    stream: int

    def __init__(self, manifest: Manifest, shard: int, cut: Cut) -> None:
        self.stream, self._shards, self._cut = shard, {shard: manifest.shards[shard]}, cut

    def numbers(self, start: int, count: int) -> Sequence[int]:
        return range(start, start + count)

    def task(self, numbers: Sequence[int], key: int, credit: int, late_start: int | None) -> Read:
        kept = self._kept(numbers)
        return ReadStream(self._shards, key, credit, kept, list(numbers), self._cut, late_start)

    def _kept(self, numbers: Sequence[int]) -> dict[int, bytes]:
        return {}


class PartialStreamLane(StreamLane):
    """Selected ranges of a streamed shard, in order. `kept` is as in a Selection."""

    def __init__(
        self, manifest: Manifest, shard: int, cut: Cut, numbers: Ints, kept: Array
    ) -> None:
        super().__init__(manifest, shard, cut)
        self._numbers, self._records = numbers, kept

    def numbers(self, start: int, count: int) -> Sequence[int]:
        first = np.searchsorted(self._numbers, start)
        numbers: list[int] = self._numbers[first : first + count].tolist()
        return numbers

    def _kept(self, numbers: Sequence[int]) -> dict[int, bytes]:
        return _kept(self._records[np.searchsorted(self._numbers, numbers)])


def _kept(kept: Array) -> dict[int, bytes]:
    return {entry: records.tobytes() for entry, records in enumerate(kept) if records is not None}
