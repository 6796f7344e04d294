"""What the client has learnt of one dataset: its shards, their ranges, and a sample of rows."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shardline_loader.data import Rows
from shardline_loader.errors import Refused, TransformError
from shardline_loader.plan import Plan, Position, Segment
from shardline_loader.shards import Access, Cut, Manifest, RangeTable
from shardline_loader.tasks import ListShards, Settings, ShardList
from shardline_workers.pipeline import Pipeline

from .._options import Options
from .._service import Backend, JobHandle, Request
from .._state import Files
from .._stats import LoaderStats
from .indexing import range_table
from .prefetch import Block, Prefetcher

_MAX_COUNTED_DOWNLOAD = 256 * 2**20


class Listing(NamedTuple):
    """What a position depends on: which files there are, and how they are read."""

    files: Files
    access: Access


class Catalog:
    """What it has learnt holds for the loader's life, even if the service is started anew."""

    def __init__(
        self,
        pipeline: Pipeline,
        service: Callable[[], Backend],
        settings: Settings,
        options: Options,
        listing: Listing | None,
        sorted_files: bool,
    ) -> None:
        """A copied loader's catalog gets the original's `listing`, and keeps to it."""
        source = pipeline.source.in_sorted_order() if sorted_files else pipeline.source
        self.pipeline, self._service = replace(pipeline, source=source), service
        self._as_given, self._sorted_files = pipeline, sorted_files
        self._settings, self._options = settings, options
        self._job: tuple[Backend, JobHandle] | None = None
        self._tables: dict[int, RangeTable] = {}
        self.listing = listing  # None until the shards have been listed
        self._manifest: Manifest | None = None
        self._sample: Rows | None = None

    def in_order(self, sorted_files: bool) -> "Catalog":
        """The catalog of the same files, sorted or as the user listed them."""
        if sorted_files == self._sorted_files:
            return self
        other = Catalog(
            self._as_given, self._service, self._settings, self._options, None, sorted_files
        )
        return self if other.pipeline.source is self.pipeline.source else other

    @cached_property
    def _survey(self) -> ShardList:
        with closing(self._service().open(self.pipeline, b"", self._settings)) as job:
            job.ask(request := Request(ListShards()))
            return job.result(request, ShardList)[0]

    @cached_property
    def _found(self) -> Listing:
        found = self._survey.manifest
        return Listing(Files(len(found.shards), found.size, found.fingerprint()), found.access)

    def listed(self) -> Listing:
        self.listing = self.listing or self._found
        return self.listing

    @property
    def manifest(self) -> Manifest:
        if self._manifest is None:
            files, access = self.listed()
            if files != self._found.files:
                raise Refused(
                    f"this Loader is a copy of one that had {files}, and finds "
                    f"{self._found.files}. Restore the files, or make a new Loader."
                )
            self._manifest = self._survey.manifest.read_as(access)
        return self._manifest

    def read_as(self, access: Access) -> None:
        """Keep to a saved state's order, though the shards have since been indexed or moved."""
        if access != (listing := self.listed()).access:
            self.listing, self._manifest = Listing(listing.files, access), None
            self._tables.clear()

    def job(self) -> JobHandle:
        service = self._service()
        if self._job is None or self._job[0] is not service:
            self._job = service, service.open(self.pipeline, self._survey.inferred, self._settings)
        return self._job[1]

    def table(self, shuffle: int) -> RangeTable:
        if (download := self.manifest.unindexed_bytes) > _MAX_COUNTED_DOWNLOAD:
            raise Uncounted(
                "the records must be counted (for len(), for several ranks, or to restore this "
                f"state), which would download {download / 1e6:,.0f} MB. "
                "Run `shardline index` on the shards once, to store the counts with them."
            )
        if shuffle not in self._tables:
            self._tables[shuffle] = self.index(self.manifest, self.manifest.cut(shuffle))
        return self._tables[shuffle]

    def index(self, manifest: Manifest, cut: Cut) -> RangeTable:
        workers, progress = self._service().workers, self._options.progress
        return range_table(self.job(), manifest, cut, workers, progress)

    def feed(self, plan: Iterator[Any], share: float, meter: LoaderStats) -> Prefetcher:
        budget = int(self._options.prefetch_bytes * share)
        return Prefetcher(self._service(), self.job(), plan, budget, meter)

    def sample(self) -> Rows:
        """The good rows of the first range that has any, in file order. Raises if there is none."""
        if self._sample is None:
            self._sample = self._first_rows()
        return self._sample

    def _first_rows(self) -> Rows:
        plan = Plan(Manifest(self.manifest.shards, streamed=True), None, shuffle=0, seed=0)
        meter, fault = LoaderStats(), None
        with closing(self.feed(plan.open(Position(0, (Segment(1),)), 0)[1], 1.0, meter)) as feed:
            for block in feed:
                assert isinstance(block, Block)
                holes = block.header.holes
                good = [row for row in range(block.start, block.stop) if row not in holes]
                if good and block.rows is not None:
                    stop = next(offset for offset in block.offsets if offset > good[0])
                    rows = Rows.of(block.rows, block.header.names)
                    return rows[np.array([row for row in good if row < stop])]
                fault = fault or next(iter(holes.values()), None)
                if fault and self._settings.strict:
                    break
        if fault:
            raise fault.error()
        if meter.filtered:
            raise TransformError(
                f"the transforms leave no row of a whole epoch's {meter.filtered:,} records. "
                "Check the conditions of sl.Filter and sl.FlatMap."
            )
        raise NoRecords(
            f"the files hold no records ({len(self.manifest.shards):,} found). Check their writer."
        )


class Uncounted(Refused, TypeError):
    """It is a TypeError since that is how len() tells list() and progress bars to do without."""


class NoRecords(Refused):
    """All the shards are empty, which only some uses can't bear."""
