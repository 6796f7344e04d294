"""The interface of a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardline_loader.data import Array, offsets_of
from shardline_loader.errors import place, printable
from shardline_loader.shards import Cut, Cutter, Manifest, Shard
from shardline_loader.tasks import Read, Settings

from ..chunk import Chunk

# A task stops reading after this many bytes, however many ranges it was given.
MAX_TASK_BYTES = 16 * 2**20
_SIZES_AT_ONCE = 2**18
_LONGEST_NAME = 200


@dataclass
class Workspace:
    """What one worker keeps for one job between its tasks."""

    settings: Settings = field(default_factory=Settings)
    # The source's own: open streams, least recently used first, or a table of its ranges.
    parked: dict[Any, Any] = field(default_factory=dict)


class Source(ABC):
    patterns: tuple[str, ...]  # of its files, as the user gave them

    @abstractmethod
    def manifest(self) -> Manifest: ...

    def in_sorted_order(self) -> "Source":
        """The same records with their files sorted by path, whatever order the user listed.

        It reads nothing, and returns this very source where no list could give another order.
        """
        return self

    def name(self) -> str:
        """Its files, in a few words."""
        first, *others = self.patterns or ("arrays or listed files",)
        more = f" and {len(others):,} more" if others else ""
        return printable(first[-_LONGEST_NAME:] + more)

    def label_names(self) -> dict[str, list[str]]:
        """By key, the names of the classes that its labels number."""
        return {}

    def place(self, path: str, record: int, offset: int) -> str:
        """How messages name this record of the shard at `path`."""
        return place(path, record, offset)

    @abstractmethod
    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        """Each range's number of records, and of bytes."""

    def expect(self, task: Read) -> None:  # noqa: B027 - optional
        """This task is next, so its remote reads may start. It is called from another thread."""

    @abstractmethod
    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        """The task's first ranges, or all of them, and whether they end its stream."""


def first_ranges(ranges: Array) -> Array:
    """Those that start within MAX_TASK_BYTES."""
    return ranges[: np.searchsorted(offsets_of(ranges["size"])[:-1], MAX_TASK_BYTES)]


def range_sizes(record_sizes: Iterable[Array], cut: Cut) -> tuple[Array, Array]:
    """What `Source.ranges` returns for a shard whose records have these runs of sizes."""
    cutter = Cutter(cut)
    starts = [cutter.starts(sizes) for sizes in record_sizes]
    counts, sizes = np.diff(np.vstack([*starts, [cutter.records, cutter.offset]]), axis=0).T
    return counts, sizes


def same_sizes(count: int, size: int) -> Iterator[Array]:
    """Runs of sizes that take no memory."""
    for start in range(0, count, _SIZES_AT_ONCE):
        yield np.broadcast_to(np.int64(size), min(_SIZES_AT_ONCE, count - start))
