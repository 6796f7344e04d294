"""The base class for sources that can fetch any record by its number, such as arrays and images.

The loader sees such a source as a single shard, cut into *ranges* of consecutive records.
"""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardline_loader.data import Array
from shardline_loader.shards import RANGE, Cut, Manifest, RangeTable, Shard
from shardline_loader.tasks import Read, ReadRanges, Settings

from ..chunk import Chunk, Records
from .base import Source, Workspace, first_ranges, range_sizes


class Table(Source):
    """A source whose list of records is sent to each worker once, with the job.

    Tasks then carry only record numbers. A subclass sets `shard`, and implements `record_sizes` and
    `chunk`.
    """

    shard: Shard
    patterns = ()

    @abstractmethod
    def record_sizes(self) -> Iterable[Array]:
        """The records' sizes in bytes, in blocks, which decide the ranges. No size may be 0."""

    @abstractmethod
    def chunk(self, task: Read, ranges: Array, settings: Settings) -> Chunk:
        """Read the records of these ranges, or of only the first few ranges."""

    def manifest(self) -> Manifest:
        return Manifest([self.shard], streamed=False)

    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        return range_sizes(self.record_sizes(), cut)

    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        if isinstance(task, ReadRanges):
            ranges, ends = np.frombuffer(task.ranges, RANGE), False
        else:
            table = self._table(task.cut, workspace)
            numbers = np.array(task.numbers, np.int64)
            ranges = table.describe(numbers[numbers < table.firsts[-1]])
            ends = len(ranges) < len(numbers)
        chunk = self.chunk(task, first_ranges(ranges), workspace.settings)
        return chunk, ends and len(chunk.records.ranges) == len(ranges)

    def _table(self, cut: Cut, workspace: Workspace) -> RangeTable:
        if cut not in workspace.cache:
            counts, sizes = range_sizes(self.record_sizes(), cut)
            workspace.cache = {cut: RangeTable.of([len(counts)], counts, sizes)}
        table: RangeTable = workspace.cache[cut]
        return table

    def records(self, task: Read, ranges: Array) -> Records:
        """The `Records` for a chunk of these ranges, whose `numbers` say which records to read."""
        offsets = np.zeros(ranges["count"].sum(), np.int64)
        return Records(task.shards, ranges, offsets, task.key, format_place=self.place)


def digest_of(parts: Iterable[Any]) -> int:
    """Hash contiguous buffers into a value for `Shard.digest`."""
    sha = hashlib.sha256()
    for part in parts:
        sha.update(b"%d\0" % memoryview(part).nbytes)
        sha.update(part)
    return int.from_bytes(sha.digest()[:7])
