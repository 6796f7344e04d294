"""Produces one dataset's rows for this rank, by connecting the plan, prefetcher and buffer."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from shardline_loader.errors import Error, Refused
from shardline_loader.plan import Group, Plan, Position, Purpose, derive

from .._options import Options
from .._stats import LoaderStats
from .catalog import Catalog, NoRecords
from .shuffle import Rules, ShuffleBuffer, Taken

_EMPTY_EPOCHS_PER_RANK = 32
_QUIET_SECONDS = 10.0

_log = logging.getLogger("shardline")


@dataclass(frozen=True)
class Batching:
    """The loader's arguments that decide its batches."""

    batch_size: int
    seed: int
    repeat: bool
    last: Literal["keep", "drop", "pad"]
    even: bool
    skip_errors: int
    options: Options


class DatasetStream:
    """One dataset's shuffled rows for this rank, starting from `position`.

    A stream is *counted* if the number of rows in an epoch is known, so that every rank's position
    follows from row counts. It is not counted with Filter or FlatMap, or when a single rank reads
    shards that can't seek (such as compressed ones), and so has no need to index them.

    `weight` is the dataset's fraction of a Mix, and so of the memory limits. `shuffle` is the size
    of its shuffle buffer in rows, or 0.
    """

    def __init__(
        self,
        catalog: Catalog,
        weight: float,
        shuffle: int,
        position: Position,
        rank: int,
        batching: Batching,
        stats: LoaderStats,
    ) -> None:
        self.catalog, self._rank, self._batching = catalog, rank, batching
        self._taken = self._empty_epochs = 0
        self._world_size = position.segment.world_size
        alone = len(position.history) == 1 and position.segment.world_size == 1
        findable = position.bookmark is not None or position.segment.rows == 0
        uncounted = catalog.manifest.streamed and alone and findable
        table = None if uncounted else catalog.table(shuffle)
        self._records = table.total if table else 0
        self.counted = not uncounted and not catalog.pipeline.changes_row_count
        delivered = sum(segment.rows for segment in position.history)
        if self.counted and (
            delivered > self._records
            or position.segment.rows > position.rows_in_segment(self._records)
        ):
            raise Refused(
                f"the state is {delivered:,} rows into an epoch, and these files hold "
                f"{self._records:,}. Restore their contents, or start afresh with set_epoch()."
            )
        if self.counted and batching.repeat and not self._records:
            catalog.sample()  # raises, and says why there is no row
        self._position = position
        if self.counted:
            position = position.of_rank(rank, self._records)
        # Each dataset of a Mix gets its own seed, or those of equal size would have the same order.
        number = catalog.pipeline.in_mix
        seed = derive(batching.seed, Purpose.MIX, number) if number else batching.seed
        self._plan = plan = Plan(catalog.manifest, table, shuffle, seed)
        bookmark, groups = plan.open(position, rank)
        self._prefetcher = catalog.prefetch(self._epochs(position, groups), weight, stats)
        logs_filling = shuffle and batching.options.progress and not stats.batches
        self._quiet_until = time.monotonic() + _QUIET_SECONDS if logs_filling else math.inf
        rules = Rules(
            size=shuffle or batching.batch_size,
            order=lambda start, before, count: plan.window_order(start, rank, before, count),
            on_empty_epoch=self._on_empty_epoch,
            on_filling=self._on_filling,
            on_row_size=self._check_batch_size,
            max_bytes=int(batching.options.max_buffer_bytes * weight) if shuffle else math.inf,
            rows_expected=position.segment.rows_for(rank, self._records) if self.counted else 0,
            skip_errors=batching.skip_errors,
            shuffled=bool(shuffle),
        )
        self.buffer = ShuffleBuffer(iter(self._prefetcher), bookmark, rules)

    def close(self) -> None:
        self._prefetcher.close()
        self.buffer.close()

    def left(self) -> tuple[int, int]:
        """The rows left in the epoch, for all ranks and for this one. Needs a counted stream."""
        position = self.position()
        segment, in_segment = position.segment, position.rows_in_segment(self._records)
        own = segment.rows_for(self._rank, in_segment) - segment.rows_for(self._rank, segment.rows)
        return in_segment - segment.rows, own

    def take(self, count: int) -> Taken:
        """The next `count` rows. Only an uncounted stream may return fewer, at its end."""
        self._taken += count
        taken = self.buffer.take(count)
        if not self.counted:
            self._empty_epochs = 0 if taken.size else self._empty_epochs
        elif taken.size < count:
            raise Error(
                "the shards hold fewer records than their indexes say, so one was changed in "
                "place. Touch it, or run `shardline index --force` if its index is stored with it."
            )
        return taken

    def position(self) -> Position:
        """The position after the rows taken. If counted, it assumes all ranks took as many."""
        if not self.counted:
            return self.buffer.position()
        if self._taken:
            rows, self._taken = self._taken * self._world_size, 0
            self._position = self._position.advanced(rows, self._records)
        return self._position

    def position_after(self, counts: list[int]) -> Position:
        """For a Mix: the position after each rank r has taken `counts[r]` more rows."""
        if not self.counted:
            return self.buffer.position()
        self._position = self._position.advanced_by_rank(counts, self._records)
        return self._position

    def _epochs(self, start: Position, groups: Iterator[Group]) -> Iterator[Group | Position]:
        """The prefetcher's input: for each epoch, its start position and then its groups."""
        while True:
            yield start
            yield from groups
            if not self._batching.repeat:
                return
            start = start.following(self._records)
            groups = self._plan.open(start, self._rank)[1]

    def _check_batch_size(self, row_bytes: int) -> None:
        """Refuse a huge batch with repeat or padding, where the dataset's size doesn't limit it."""
        batching, limit = self._batching, self._batching.options.max_buffer_bytes
        if (batching.repeat or batching.last == "pad") and batching.batch_size * row_bytes > limit:
            raise Refused(
                f"a batch of {batching.batch_size:,} rows of {row_bytes:,} bytes or more would "
                f"pass the limit of {limit:,} bytes. Lower batch_size, or raise "
                "Options(max_buffer_bytes=)."
            )

    def _on_filling(self, rows: int) -> None:
        """Log once if the first batch takes so long that it would look like a hang."""
        if time.monotonic() > self._quiet_until:
            self._quiet_until = math.inf
            _log.warning(
                f"filling the shuffle buffer, which has {rows:,} of up to {self._plan.shuffle:,} "
                "rows. More workers or a smaller shuffle= would start sooner."
            )

    def _on_empty_epoch(self) -> None:
        """This rank got no row in an epoch. Raise if the dataset has none, or if this persists."""
        if self.counted:
            return
        with suppress(*() if self._batching.repeat else (NoRecords,)):
            self.catalog.sample()  # raises if there is none
        self._empty_epochs += 1
        if self._empty_epochs > _EMPTY_EPOCHS_PER_RANK * self._position.segment.world_size:
            raise Refused(
                f"epoch after epoch, the transforms leave rank {self._rank} no row of its share. "
                "Shuffle, so that the shares change, or use fewer ranks."
            )
