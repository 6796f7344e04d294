"""Produces one dataset's rows for this rank: from the plan, through the buffer and late stages."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from shardline_loader.data import Refs
from shardline_loader.errors import Refused
from shardline_loader.plan import Buckets, Group, Grouping, Plan, Position

from .._options import Options
from .._stats import LoaderStats
from .catalog import Catalog, NoRecords
from .late import LateStages
from .lengths import lengths_in, measure
from .lookahead import Lookahead
from .prefetch import Prefetcher, Reading
from .runs import RowQueue, Run, Waiting
from .shuffle import REF_BYTES, Rules, ShuffleBuffer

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
    origin: bool = False


class Start(NamedTuple):
    """Where and how one dataset's stream starts."""

    position: Position
    shuffle: int  # the size of its shuffle buffer in rows, or 0
    range_window: int  # the buffer size that its ranges are cut for
    memory: float  # its fraction of the buffer's memory limit
    grouping: Grouping | None


class DatasetStream:
    """One dataset's shuffled rows for this rank, in `rows`: from `begin` on, through all epochs.

    A stream is *counted* if the number of rows in an epoch is known, so that every rank's position
    follows from row counts. It is not counted with Filter or FlatMap, or when a single rank reads
    streams (such as compressed shards without checkpoints), and so has no need to index them.

    `weight` is the dataset's fraction of a Mix, and so of the prefetching.
    """

    def __init__(
        self,
        catalog: Catalog,
        weight: float,
        begin: Start,
        rank: int,
        batching: Batching,
        stats: LoaderStats,
        lookahead: Lookahead,
    ) -> None:
        self.catalog, self._rank, self._batching = catalog, rank, batching
        (position, shuffle, range_window, memory, grouping), manifest = begin, catalog.manifest
        self._empty_epochs, self._world_size = 0, position.segment.world_size
        alone = len(position.history) == 1 and position.segment.world_size == 1
        findable = position.bookmark is not None or position.segment.rows == 0
        uncounted = manifest.streamed and alone and findable and not manifest.has_subset
        table = None if uncounted else catalog.table(range_window)
        self.records = table.total if table else 0
        self.counted = not uncounted and not catalog.pipeline.changes_row_count
        delivered = sum(segment.rows for segment in position.history)
        if self.counted and (
            delivered > self.records
            or position.segment.rows > position.rows_in_segment(self.records)
        ):
            raise Refused(
                f"the state is {delivered:,} rows into an epoch, and these files hold "
                f"{self.records:,}. Restore their contents, or start afresh with set_epoch()."
            )
        if self.counted and batching.repeat and not self.records:
            catalog.sample()  # raises, and says why there is no row
        if table and not table.total and catalog.pipeline.counts_made_rows:
            with suppress(NoRecords):
                catalog.sample()
        start = position
        if self.counted:
            position = position.of_rank(rank, self.records)
        options, service, job = batching.options, catalog.service(), catalog.job()
        pipeline, max_bytes = catalog.pipeline, options.max_buffer_bytes * memory
        self._bucket_by = grouping.bucket_by if grouping else None
        late_start = None
        # An episode's windows are decoded late even unshuffled, where short tasks bound the memory.
        if shuffle or manifest.episodes:  # buckets depend on the choice, so it must not vary
            late_start = catalog.late_start_for(shuffle, 0 if self._bucket_by else max_bytes)
        reading = Reading(
            late_start,
            max(1, int(options.prefetch_bytes * weight)),
            options.prefetch_batches * batching.batch_size * weight,
            origin=batching.origin,
            shuffled=bool(shuffle),
            made=pipeline.counts_made_rows,
            call_ranges=catalog.call_ranges(begin.range_window),
        )
        lean = catalog.leanest_late_start() if shuffle else None
        measuring = replace(reading, late_start=lean, batch_rows=0.0, origin=False)
        self._plan = plan = Plan(
            manifest,
            table,
            shuffle,
            batching.seed,
            pipeline.in_mix,
            grouping,
            partial(measure, catalog, measuring),
            range_window,
        )
        bookmark, groups = plan.open(position, rank)
        # Where the stream is before its first row.
        rows = bookmark.rows_before + bookmark.emitted
        self.start = start if self.counted else start.with_rows(rows, bookmark)
        self._buckets = None
        if grouping and self._bucket_by is not None and shuffle > 1:
            self._buckets = Buckets(
                grouping, batching.seed, self._world_size, rank, bookmark.emitted
            )
        epochs = self._epochs(position, groups)
        self._prefetcher = Prefetcher(service, job, epochs, reading, stats, lookahead)
        logs_filling = shuffle and options.progress and not stats.batches
        self._quiet_until = time.monotonic() + _QUIET_SECONDS if logs_filling else math.inf
        rules = Rules(
            size=shuffle,
            shuffle=self._shuffle,
            on_epoch_end=self._on_epoch_end,
            on_filling=self._on_filling,
            max_bytes=int(max_bytes),
            rows_expected=position.segment.rows_for(rank, self.records) if self.counted else 0,
            skip_errors=batching.skip_errors,
            repeat=batching.repeat,
        )
        self.buffer = ShuffleBuffer(iter(self._prefetcher), bookmark, rules)
        self.late: LateStages | None = None
        if reading.late_start is not None:
            shards, allowed = manifest.shards, batching.skip_errors
            self.late = LateStages(self.buffer, service, job, shards, reading, allowed, stats)
        self.rows = RowQueue(self._take)
        self.row_bytes = 0  # the least that a row takes in a batch, once that is known

    def close(self) -> None:
        """Cancel the tasks and free the rows. The collector may leave this cycle for long."""
        self._prefetcher.close()
        if self.late:
            self.late.close()
        del self.buffer, self.late, self.rows, self._prefetcher

    def work_ahead(self) -> None:
        """Pass on the results that have arrived, and submit further tasks."""
        if self.late:
            self.late.top_up()
        self.buffer.read_ahead()
        self._prefetcher.top_up()

    def _take(self, most: int) -> Run | Waiting | None:
        run = (self.late or self.buffer).take(most)
        if not self.row_bytes and isinstance(run, Run) and run.refs.chunks:
            (layout,) = run.refs.layouts()
            self.row_bytes = REF_BYTES + sum(form.least_batch_bytes for form in layout)
            self._check_batch_size()
        return run

    def _shuffle(self, window: Refs, start: Position, rows_before: int) -> None:
        self._plan.shuffle_window(window.index, start, self._rank, rows_before)
        if self._buckets and self._bucket_by is not None:
            lengths = lengths_in(window, self._bucket_by)
            self._buckets.sort(window.index, lengths, start.epoch, rows_before)

    def _epochs(
        self, start: Position, groups: Iterator[Group] | None
    ) -> Iterator[Group | Position]:
        """The prefetcher's input: for each epoch, its start position and then its groups."""
        while True:
            yield start
            if groups is None:
                groups = self._plan.open(start, self._rank)[1]
            yield from groups
            start, groups = self.following(start), None

    def following(self, start: Position) -> Position:
        """The start of the next epoch."""
        if self._batching.repeat:
            return start.following(self.records)
        return Position(start.epoch + 1).at_world_size(self._world_size)

    def _check_batch_size(self) -> None:
        """Refuse a huge batch with repeat or padding, where the dataset's size doesn't limit it."""
        batching, limit, size = (
            self._batching,
            self._batching.options.max_buffer_bytes,
            self.row_bytes,
        )
        if (batching.repeat or batching.last == "pad") and batching.batch_size * size > limit:
            raise Refused(
                f"a batch of {batching.batch_size:,} rows of {size:,} bytes or more would "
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

    def _on_epoch_end(self, rows: int) -> None:
        """If this rank got no row, raise if the dataset has none, or if this persists."""
        if rows or self.counted:
            self._empty_epochs = 0
            return
        with suppress(*() if self._batching.repeat else (NoRecords,)):
            self.catalog.sample()  # raises if there is none
        self._empty_epochs += self._batching.repeat
        if self._empty_epochs > _EMPTY_EPOCHS_PER_RANK * self._world_size:
            raise Refused(
                f"epoch after epoch, the transforms leave rank {self._rank} no row of its share. "
                "Shuffle, so that the shares change, or use fewer ranks."
            )
