"""The base class of Pack and Windows, which replace records with another number of rows.

Each *range* (a run of consecutive records in a shard) is handled on its own. So its number of rows
can be counted ahead, and any rank can make any of its rows. After such an op, each row counts as a
record, and so does each bad record, which leaves a hole.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from shardline_loader.data import Ints, Ragged, offsets_of, runs
from shardline_loader.errors import TransformError
from shardline_loader.plan import derive
from shardline_loader.tasks import MAX_RECORD_BYTES

from ..chunk import Chunk, Op, Records, TooLarge
from ..features import FeatureSpec
from ..printed_as_code import PrintedAsCode


class RowMaker(PrintedAsCode, Op):
    """Unlike other ops, it is also applied to a chunk without rows."""

    @property
    @abstractmethod
    def _names(self) -> list[str]:
        """The columns that it takes as lists of items."""

    @property
    @abstractmethod
    def _settings(self) -> str:
        """Those that decide the rows' order, which a saved state must match."""

    def _for_features(self, features: Mapping[str, FeatureSpec]) -> Self:
        """The op to run on a dataset with these features."""
        return self

    @abstractmethod
    def _made(self, chunk: Chunk) -> Ints:
        """How many rows it makes of each range. Marks the records that it can't use as bad."""

    def _row_counts(self, chunk: Chunk) -> Ints:
        """Each range's number of rows and holes."""
        counts: Ints = self._made(chunk) + _holes(chunk.records)[1]
        return counts

    def _require_room(self, records: Records, rows: int, row_bytes: int, remedy: str) -> None:
        if rows * row_bytes <= MAX_RECORD_BYTES:
            return
        if len(records.ranges) > 1:
            raise TooLarge
        raise TransformError(
            f"{records.place(0)}: {self!r:.200} makes {rows:,} rows of the records from here on, "
            f"which would take {rows * row_bytes:,} bytes, and the limit is {MAX_RECORD_BYTES:,}. "
            f"{remedy}."
        )


def _holes(records: Records) -> tuple[Ints, Ints]:
    """The bad records, and how many of them each range has."""
    bad = np.array(sorted(records.faults), np.int64)
    return bad, np.bincount(records.range_of[bad], minlength=len(records.ranges))


def made_chunk(chunk: Chunk, sources: Ragged | Ints) -> Chunk:
    """The new rows, without columns. In their Records, each range has its holes and then its rows.

    `sources` has the one row of `chunk`, or the several, that each new row is made of.
    """
    old, several = chunk.records, isinstance(sources, Ragged)
    used = chunk.origins[sources.values if isinstance(sources, Ragged) else sources]
    leading = used[sources.offsets[:-1]] if isinstance(sources, Ragged) else used
    (bad, holes), ranges = _holes(old), old.ranges.copy()
    counts = np.bincount(old.range_of[leading], minlength=len(ranges))
    ranges["count"] = holes + counts
    starts = offsets_of(ranges["count"])[:-1]
    origins, bad_origins = runs(starts + holes, counts), runs(starts, holes)
    firsts, lengths = np.zeros((2, len(origins) + len(bad)), np.int64)
    firsts[origins], firsts[bad_origins] = leading, bad
    if isinstance(sources, Ragged):
        lengths[origins] = sources.lengths
    left_out = old.wanted.copy()
    left_out[used] = left_out[bad] = False
    # One record may start several rows, so a row's number in its range is part of its key.
    within = runs(np.zeros_like(starts), ranges["count"]).astype(np.uint64)
    records = replace(
        old,
        ranges=ranges,
        offsets=old.offsets[firsts],
        faults={new: old.faults[o] for new, o in zip(bad_origins.tolist(), bad, strict=True)},
        epoch_keys=derive(old.base_keys[firsts], within),
        documents=Ragged(old.numbers[used], offsets_of(lengths)) if several else None,
        left_out=np.bincount(old.range_of[left_out], minlength=len(ranges)),
    )
    records.numbers = old.numbers[firsts]  # errors name a row's first record
    return Chunk({}, origins, records)
