"""The `Source` interface, which each file format implements, and helpers for implementing it.

A source lists its shards in a *manifest*, and cuts each shard into *ranges*: short runs of
consecutive records, whose size a `Cut` sets. The loader shuffles the ranges and sends them to
workers as read *tasks*. The source reads a task's ranges into a *chunk*, which holds their records
as columns.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from shardline_loader.credentials import without_credentials
from shardline_loader.data import Array, Ints, offsets_of
from shardline_loader.errors import place, printable
from shardline_loader.shards import Cut, Cutter, Manifest, Shard
from shardline_loader.tasks import Read, Settings

from ..chunk import Chunk
from ..features import FeatureSpec
from ..storage import DataCache
from .stream import OpenStreams

# A task stops reading after this many bytes, however many ranges it was given.
MAX_TASK_BYTES = 16 * 2**20
_SIZES_AT_ONCE = 2**18
_LONGEST_NAME = 200


@dataclass
class Workspace:
    """The state that a worker keeps for one job between its read tasks."""

    settings: Settings = field(default_factory=Settings)
    streams: OpenStreams = field(default_factory=OpenStreams)
    cache: dict[Any, Any] = field(default_factory=dict)  # for the source's own use

    @cached_property
    def data_cache(self) -> DataCache | None:
        """The job's data cache, in which its dataset is in use until the workspace is dropped."""
        folder, bound = self.settings.data_cache, self.settings.data_cache_bytes
        return DataCache(folder, bound, self.settings.listing) if folder else None


@dataclass(frozen=True)
class Schema:
    """The columns that a source finds in its files, for a dataset that was given no features."""

    features: dict[str, FeatureSpec]
    inferred_from: str  # the words that follow "inferred from"
    holds: str  # what a record is, for `sl.inspect`
    hints: list[str] = field(default_factory=list)  # only `sl.inspect` shows these
    conflicts: list[str] = field(default_factory=list)  # loading raises these


class Source(ABC):
    """Lists a dataset's shards and reads their records. A source is pickled for the workers."""

    patterns: tuple[str, ...]  # the paths or patterns of its files, as the user gave them
    keyed: ClassVar[bool] = False  # whether its chunks have `KeyedRecords`
    # For messages and printed code: what makes a Dataset of it, and its argument for the specs.
    constructor: ClassVar[str] = "Dataset"
    features_argument: ClassVar[str] = "features"

    @abstractmethod
    def manifest(self) -> Manifest:
        """List the shards, and say whether they can only be read from their start."""

    def in_sorted_order(self) -> "Source":
        """A source of the same records with the files sorted by path, however they were listed.

        Reads nothing. Returns `self` if the order of the user's list makes no difference.
        """
        return self

    def schema(self, manifest: Manifest) -> Schema | None:
        """The files' columns, or None if the records are Examples, which `inference/` samples."""
        return None

    def reading(self, keys: Iterable[str]) -> Self:
        """A source of the same records, which need not read more of them than these keys."""
        return self

    @property
    def sliced_split(self) -> str:
        """Its `split=` in a standard form, if it has one with a slice."""
        return ""

    def name(self) -> str:
        """A short description of the files, for messages."""
        first, *others = self.patterns or ("arrays or listed files",)
        more = f" and {len(others):,} more" if others else ""
        return printable(without_credentials(first)[-_LONGEST_NAME:] + more)

    def label_names(self) -> dict[str, list[str]]:
        """The class names for each label's key, if the source has any."""
        return {}

    def place(self, path: str, record: int, offset: int) -> str:
        """Describe where a record is, for an error message."""
        return place(path, record, offset)

    def paths(self, shard: Shard, records: Ints) -> str | list[str]:
        """The file that holds each of these records, or one for them all, as valid text."""
        return as_text(without_credentials(shard.path))

    @abstractmethod
    def ranges(
        self, shard: Shard, cut: Cut, settings: Settings, progress: Callable[[int], None]
    ) -> tuple[Array, Array]:
        """Cut a shard into ranges. Returns each range's record count, and its size in bytes.

        If this scans the file, it calls `progress` with the number of bytes scanned so far.
        """

    def prepare(  # noqa: B027 - optional
        self, shard: Shard, settings: Settings, progress: Callable[[int], None]
    ) -> None:
        """Do now what each worker would otherwise do at its first `ReadRanges` of this shard."""

    def prefetch(self, task: Read) -> None:  # noqa: B027 - optional
        """Start prefetching remote data for a task that is next. Called from another thread."""

    @abstractmethod
    def read(self, task: Read, workspace: Workspace) -> tuple[Chunk, bool]:
        """Read the task's ranges, or only the first few if they are large.

        Returns the chunk, and whether a sequential read (`ReadStream`) reached the shard's end.
        """


def as_text(path: str) -> str:
    """The path, with escapes for any bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def first_ranges(ranges: Array) -> Array:
    """The leading ranges that one task reads: those that start within MAX_TASK_BYTES."""
    return ranges[: np.searchsorted(offsets_of(ranges["size"])[:-1], MAX_TASK_BYTES)]


def range_sizes(record_sizes: Iterable[Array], cut: Cut) -> tuple[Array, Array]:
    """Compute the result of `Source.ranges` from a shard's record sizes, given in blocks."""
    cutter = Cutter(cut)
    starts = [cutter.starts(sizes) for sizes in record_sizes]
    counts, sizes = np.diff(np.vstack([*starts, [cutter.records, cutter.offset]]), axis=0).T
    return counts, sizes


def same_sizes(count: int, size: int) -> Iterator[Array]:
    """Blocks of record sizes for `count` records of equal size, as views that take no memory."""
    for start in range(0, count, _SIZES_AT_ONCE):
        yield np.broadcast_to(np.int64(size), min(_SIZES_AT_ONCE, count - start))
