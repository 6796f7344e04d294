"""Chunk and Records: the rows that a worker is processing, and the records they came from.

A task reads one or more *ranges*, which are runs of consecutive records in a shard. Transforms may
drop or multiply rows, so each row keeps its *origin*: the index of its record within the task. A
record that can't be processed is marked as bad with a *fault*, and the other records carry on.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shardline_loader.data import Array, Column, Ints, Ragged, runs, take
from shardline_loader.errors import Error, TransformError, place
from shardline_loader.plan import derive
from shardline_loader.shards import Shard, kept_among
from shardline_loader.tasks import MAX_RECORD_BYTES, Settings

from ..crash_marker import CrashMarker
from ..parsing import ParsedKeys

RECORD = "record"  # the column of unparsed records
MAX_GROWTH = 1024  # about as much as zlib can inflate its input
_MAX_PIXEL_BYTES = 8


class TooLarge(Exception):
    """A chunk's columns would exceed the memory limit. The message omits the record's location."""


@dataclass
class Records:
    """The records of one task, indexed by origin: their locations, errors and random keys.

    All the chunks of a task share one Records, which also tracks the task's time and memory.
    """

    shards: dict[int, Shard]
    ranges: Array  # of dtype shards.RANGE
    offsets: Ints  # of each record in its shard
    key: int  # the epoch's random key (a seed, not a feature key), from which all draws derive
    faults: dict[int, Error] = field(default_factory=dict)  # by origin
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    crash_marker: CrashMarker = field(default_factory=CrashMarker)
    settings: Settings = field(default_factory=Settings)
    format_place: Callable[[str, int, int], str] = place  # formats the result of `locate`
    parsed_keys: ParsedKeys | None = None  # set once the records are parsed as Examples
    # After the shuffle, each row is a record and a range of its own. These are then its epoch's
    # key, and its index among the rows that a FlatMap made from its record.
    epoch_keys: NDArray[np.uint64] | None = None
    siblings: Ints | None = None
    # After Pack or Windows, each row is a record too. `documents` has the numbers of the records in
    # a packed row's segments, and `left_out` counts each range's records that are in no row.
    documents: Ragged | None = None
    left_out: Ints | None = None
    shuffled: bool = False  # whether a Pack may reorder a range's documents
    # The numbers of ranges at which a task may end. Those in between may share a Batched call.
    stops: Ints | None = None
    # A function is not called on further ranges once its results have passed `max_bytes`.
    max_bytes: int = sys.maxsize
    peak_bytes: int = 0  # the most that one function's results took
    covered: int = sys.maxsize  # the ranges from here on were left out for that reason
    _reserved: dict[str, int] = field(default_factory=dict)  # bytes, by feature key
    _all_reserved: int = 0

    def __len__(self) -> int:
        return len(self.offsets)

    @cached_property
    def range_of(self) -> Ints:
        """For each record, the index of its range in `ranges`."""
        return np.repeat(np.arange(len(self.ranges)), self.ranges["count"])

    @cached_property
    def shard_of(self) -> Ints:
        """For each record, the number of its shard."""
        return np.repeat(self.ranges["shard"], self.ranges["count"])

    @cached_property
    def numbers(self) -> Ints:
        """Each record's number in its shard."""
        return runs(self.ranges["record"], self.ranges["count"])

    @cached_property
    def wanted(self) -> Array:
        """For each record, whether the task is to return its rows. Callers clear items of it."""
        return np.ones(len(self), bool)

    @cached_property
    def call_of(self) -> Ints:
        """For each record, a number that it shares with those that may share a Batched call."""
        if self.stops is None:
            return self.range_of
        return np.searchsorted(self.stops, self.range_of, "right")

    @cached_property
    def base_keys(self) -> NDArray[np.uint64]:
        """For each record, the epoch's key."""
        own = self.epoch_keys
        return np.full(len(self), self.key, np.uint64) if own is None else own

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        """Each record's random key, derived from the epoch's key, its shard and its number."""
        places = self.shard_of.astype(np.uint64), self.numbers.astype(np.uint64)
        return derive(self.base_keys, *places)

    @cached_property
    def locations(self) -> tuple[list[int], list[int], list[int]]:
        """The records' shards, numbers and offsets, as lists for the crash marker."""
        return self.shard_of.tolist(), self.numbers.tolist(), self.offsets.tolist()

    def mark_record(self, origin: int) -> None:
        """Note the record being processed, so that a crash of the worker can be traced to it."""
        shards, numbers, offsets = self.locations
        self.crash_marker.at_record(shards[origin], numbers[origin], offsets[origin])

    def clear_mark(self) -> None:
        """Note that no particular record is being processed."""
        self.crash_marker.at_record(-1, -1, -1)

    def locate(self, origin: int) -> tuple[str, int, int]:
        """The record's path, and its number and offset in that file."""
        shard = self.shards[int(self.shard_of[origin])]
        return shard.path, shard.first_record + int(self.numbers[origin]), int(self.offsets[origin])

    def place(self, origin: int) -> str:
        """The record's location as text, for an error message."""
        return self.format_place(*self.locate(origin))

    def fail(self, origin: int, kind: type[Error], message: str) -> None:
        """Mark a record as bad. Only its first error is kept, for the trainer to raise or skip."""
        if origin not in self.faults:
            self.faults[int(origin)] = kind(f"{self.place(origin)}: {message}")

    def reserve(self, key: str, size: int) -> None:
        """Reserve `size` bytes in total for a feature's column, or raise TooLarge.

        Call this before allocating a column that is larger than the stored records. On TooLarge,
        the task is retried with fewer ranges, so users see the error only if one range is too big.
        """
        if (more := size - self._reserved.get(key, 0)) <= 0:
            return
        self._reserved[key] = size
        self._all_reserved += more
        if (total := self._all_reserved) <= MAX_RECORD_BYTES:
            return
        settings, stored = self.settings, int(self.ranges["size"].sum())
        largest_image = _MAX_PIXEL_BYTES * settings.max_image_pixels
        limit = max(MAX_RECORD_BYTES, settings.max_record_bytes, largest_image)
        if size <= limit and len(self.ranges) == 1:  # a large record may fill several columns
            size, limit = total, limit + MAX_GROWTH * stored
        if size > limit or len(self.ranges) > 1:
            raise TooLarge(
                f"with feature {key!r}, the {len(self):,} record(s) that are read together here "
                f"would grow from {stored:,} bytes to at least {size:,}, and the limit is "
                f"{limit:,}. Check the spec's shape against the records, read the feature as "
                "sl.VarLen to get it as it is stored, or raise Options(max_record_bytes=)."
            )

    def add_time(self, stage: str, seconds: float) -> None:
        """Add to a stage's time in the loader's statistics."""
        self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds


@dataclass
class Chunk:
    """Rows as named columns, with each row's origin. `origins` is sorted, and may repeat."""

    columns: dict[str, Column]
    origins: Ints
    records: Records

    def __len__(self) -> int:
        return len(self.origins)

    def column(self, name: str, user: object) -> Column:
        """The named column. If it is missing, the error names `user`, the op that asked for it."""
        if name not in self.columns:
            raise TransformError(
                f"{user!r} finds no column {name!r}. The columns are {list(self.columns)}."
            )
        return self.columns[name]

    def replaced(self, columns: dict[str, Column]) -> "Chunk":
        """A chunk with these columns replaced or added."""
        return Chunk(self.columns | columns, self.origins, self.records)

    def take(self, rows: Ints) -> "Chunk":
        columns = {name: take(column, rows) for name, column in self.columns.items()}
        return Chunk(columns, self.origins[rows], self.records)

    def in_subset(self) -> "Chunk":
        """Drop the records outside their shard's subset, and their errors."""
        records = self.records
        if not any(shard.subset for shard in records.shards.values()):
            return self
        for number in np.unique(records.ranges["shard"]).tolist():
            own = records.shard_of == number
            records.wanted[own] = kept_among(records.shards[number].subset, records.numbers[own])
        return self.only_wanted()

    def only_wanted(self) -> "Chunk":
        """Drop the records that are not wanted, and their errors."""
        records, wanted = self.records, self.records.wanted
        if wanted.all():
            return self
        records.faults = {origin: e for origin, e in records.faults.items() if wanted[origin]}
        return self.take(np.flatnonzero(wanted[self.origins]))

    def items(self, lengths: Array) -> "Chunk":
        """A chunk without columns, with one row for each item of ragged rows of these lengths."""
        return Chunk({}, np.repeat(self.origins, lengths), self.records)

    def draws(self, stage: int, count: int) -> Array:
        """Uniform random numbers in [0, 1), of shape [rows, count].

        They are derived from the stage and the row's record, not from the rest of the chunk.
        """
        if not count:
            return np.empty((len(self), 0))
        return (
            derive(self.keys(stage)[:, None], np.arange(count, dtype=np.uint64)) >> 11
        ) / 2.0**53

    def keys(self, stage: int) -> NDArray[np.uint64]:
        """Each row's random key for this stage."""
        return derive(self.records.keys[self.origins], stage, self.siblings().astype(np.uint64))

    def siblings(self) -> Ints:
        """Each row's index among those that a FlatMap made from its record."""
        if self.records.siblings is not None:
            return self.records.siblings[self.origins]
        return np.arange(len(self)) - np.searchsorted(self.origins, self.origins)

    def fail(self, row: int, kind: type[Error], message: str) -> None:
        """Mark the row's record as bad."""
        self.records.fail(self.origins[row], kind, message)

    def without_faults(self) -> "Chunk":
        """The chunk without the rows of bad records."""
        if not self.records.faults:
            return self
        good = np.flatnonzero(~np.isin(self.origins, list(self.records.faults)))
        return self if len(good) == len(self) else self.take(good)

    def until_fault(self) -> tuple["Chunk", Error | None]:
        """The rows before the first bad record, and its error."""
        if not self.records.faults:
            return self, None
        first = min(self.records.faults)
        return self.take(np.flatnonzero(self.origins < first)), self.records.faults[first]
