"""Fetches and caches what the loader knows about one dataset: shards, ranges and sample rows.

A range is a run of consecutive records in a shard. The workers do the listing, indexing and
reading, each on first use.
"""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Refs, repack, stored_bytes
from shardline_loader.errors import Error, Refused, ServiceError, TransformError
from shardline_loader.plan import Group, PartialStreamLane, Plan, Position, Segment
from shardline_loader.shards import (
    Access,
    Cut,
    Manifest,
    RangeTable,
    Shard,
    is_costly,
    narrowed,
    require_cheap_count,
)
from shardline_loader.tasks import Settings, ShardList
from shardline_workers.pipeline import Pipeline
from shardline_workers.storage import listing_hash

from .._options import Options
from .._service import Backend, JobHandle
from .._state import Files, Part
from .._stats import LoaderStats
from .indexing import range_table
from .lookahead import Lookahead
from .prefetch import ChunkSlice, Prefetcher, Reading
from .runs import Waiting

# A Batched call may get ranges for this many records, and at least this many ranges, if its results
# are likely to stay within these bytes.
_CALL_RECORDS, _CALL_RANGES, _CALL_RESULT_BYTES = 512, 4, 16 * 2**20
_SAMPLED_ROWS = 8
# Remote workers get the rows for late stages through the broker. Unless decoding makes them this
# many times larger, it is quicker to decode them before the shuffle.
_WORTH_SENDING_BACK = 3
_NO_ITEMS = "Pack and Windows get no items from a key that is misspelt or empty. "

_log = logging.getLogger("shardline")


class Listing(NamedTuple):
    """What a position depends on: which files there are, and how they are read."""

    files: Files
    access: Access


class Catalog:
    """One dataset's cached metadata. The cache survives a restart of the workers or the broker."""

    def __init__(
        self,
        pipeline: Pipeline,
        service: Callable[[], Backend],
        settings: Settings,
        options: Options,
        listing: Listing | None,
        sorted_files: bool,
    ) -> None:
        """For a copied loader, `listing` is the original's, which the files must still match."""
        self.pipeline = pipeline.in_sorted_order() if sorted_files else pipeline
        self.service = service
        self._as_given, self._sorted_files = pipeline, sorted_files
        self._settings, self._options = settings, options
        self._job: tuple[Backend, JobHandle] | None = None
        self._tables: dict[Cut, RangeTable] = {}
        self.listing = listing  # None until the shards have been listed
        self._manifest: Manifest | None = None
        self._samples: dict[bool, Refs] = {}

    def in_order(self, sorted_files: bool) -> "Catalog":
        """The catalog of the same files, sorted or as the user listed them."""
        if sorted_files == self._sorted_files:
            return self
        other = Catalog(
            self._as_given, self.service, self._settings, self._options, None, sorted_files
        )
        return self if other.pipeline.source is self.pipeline.source else other

    @cached_property
    def _shard_list(self) -> ShardList:
        with closing(self.service().open(self.pipeline, b"", self._settings)) as job:
            return job.list_shards()

    @cached_property
    def _found(self) -> Listing:
        found = self._shard_list.manifest
        files = found.files
        size = sum(file.size for file in files)
        return Listing(Files(len(files), size, found.fingerprint()), found.access)

    def listed(self) -> Listing:
        """The listing. The first call may have a worker list the shards."""
        self.listing = self.listing or self._found
        return self.listing

    @property
    def manifest(self) -> Manifest:
        """The shards to read. For a slice or a random split, the first use counts their records."""
        if self._manifest is None:
            files, access = self.listed()
            if files != self._found.files:
                raise Refused(
                    f"this Loader is a copy of one that had {files}, and finds "
                    f"{self._found.files}. Restore the files, or make a new Loader."
                )
            whole = self._shard_list.manifest.read_as(access)
            self._manifest = narrowed(whole, self.pipeline.choices, partial(self._count, whole))
        return self._manifest

    def _count(self, whole: Manifest, shards: list[Shard]) -> list[int]:
        table = self.index(replace(whole, shards=shards, streamed=True), Cut())
        counts: list[int] = np.diff(table.records[table.firsts]).tolist()
        return counts

    def upgraded(self, part: Part) -> Part:
        """What this dataset's part of a state before version 3 means in today's terms.

        Such a state says "ranges" where a compressed shard made all shards streams, and its
        fingerprint covers the signatures of URLs.
        """
        found = self._shard_list.manifest
        if part.files == replace(self._found.files, fingerprint=found.fingerprint(signed=True)):
            part = replace(part, files=self._found.files)
        return replace(part, access="streams") if found.compressed else part

    def read_as(self, access: Access) -> None:
        """Read the shards as a saved state did, even if they have since been indexed or moved."""
        if access != (listing := self.listed()).access:
            self.listing, self._manifest = Listing(listing.files, access), None
            self._tables.clear()

    def job(self) -> JobHandle:
        """The handle for submitting this dataset's tasks. It is reopened if the backend is new."""
        service = self.service()
        if self._job is None or self._job[0] is not service:
            listed = self._shard_list
            settings = replace(self._settings, listing=listing_hash(listed.manifest.shards))
            self._job = service, service.open(self.pipeline, listed.inferred, settings)
        return self._job[1]

    def table(self, shuffle: int) -> RangeTable:
        """The dataset's ranges for this shuffle buffer size. The first call indexes the shards."""
        require_cheap_count(self.manifest.unindexed_bytes)
        if (cut := self.manifest.cut(shuffle)) not in self._tables:
            self._warn_of_download()
            self._tables[cut] = self.index(self.manifest, cut, self.pipeline.counts_made_rows)
        return self._tables[cut]

    def _warn_of_download(self) -> None:
        size = sum(shard.size for shard in self.manifest.shards if shard.remote)
        if self.pipeline.counts_made_rows and is_costly(size):
            _log.warning(
                f"counting the rows downloads all {size / 1e6:,.0f} MB once on each host, unless "
                "Options(index_cache=) has the counts. To spare that, write the rows with sl.save."
            )

    def index(self, manifest: Manifest, cut: Cut, made: bool = False) -> RangeTable:
        """Have the workers cut these shards into ranges. The result is not cached here."""
        workers, progress = self.service().workers, self._options.progress
        return range_table(self.job(), manifest, cut, made, workers, progress)

    def read(
        self, groups: Iterator[Group], reading: Reading, stats: LoaderStats | None = None
    ) -> Generator[ChunkSlice, None, None]:
        """Read these groups for a sample, and wait for each result."""
        service, stats = self.service(), stats or LoaderStats()
        prefetcher = Prefetcher(service, self.job(), groups, reading, stats, Lookahead(None))
        with closing(prefetcher):
            for item in prefetcher:
                if isinstance(item, ChunkSlice):
                    yield item
                elif isinstance(item, Waiting) and item.request:
                    service.wait(item.request)
                    prefetcher.top_up()

    @cached_property
    def _row_bytes_by_late_start(self) -> dict[int | None, float]:
        """The mean size of the first few rows before each stage at which the late ones may start.

        The usual choice comes first. It is alone if there is no other, or those rows are bad.
        """
        *others, usual = self._shard_list.late_starts
        sizes = {start: self._sampled_bytes(start) for start in (usual, *others) if others}
        return sizes if sizes and all(sizes.values()) else {usual: 0.0}

    def _sampled_bytes(self, late_start: int | None) -> float:
        """The mean size of the first few rows, or 0 if they are bad."""
        try:
            return self._first_row_bytes(late_start)
        except ServiceError:
            raise
        except Error:  # reading will meet it again, and report it in its turn
            return 0.0

    def _first_row_bytes(self, late_start: int | None) -> float:
        shards = self.manifest.shards
        first = next((number for number, shard in enumerate(shards) if shard.size), 0)
        lane = PartialStreamLane(
            self.manifest, first, Cut(_SAMPLED_ROWS), np.zeros(1, np.int64), np.empty(1, object)
        )
        groups = iter([Group(0, {0: lane}, {0: 0}, 1, 0)])
        if self.manifest.has_subset:  # which may have none of a shard's first records
            groups = self.in_file_order()
        with closing(self.read(groups, self._sampling(late_start))) as found:
            refs = Refs.joined([each.refs for each in islice(found, 1)]).without_holes()
        return stored_bytes(refs) / len(refs) if len(refs) else 0.0

    def _sampling(self, late_start: int | None, origin: bool = False) -> Reading:
        """An episode may decode to gigabytes, so a sample has only its first windows."""
        most = _SAMPLED_ROWS if self.pipeline.has_windows else None
        return Reading(late_start, 0, origin=origin, most_made=most)

    def call_ranges(self, shuffle: int) -> int:
        """How many ranges a Batched call may get. A sample shows how large its rows are."""
        if not self.pipeline.shares_calls:
            return 1
        cut = self.manifest.cut(shuffle)
        records = cut.compressed_records or cut.records
        fitting = int(_CALL_RESULT_BYTES / max(1.0, self._early_row_bytes)) // records
        return max(1, min(max(_CALL_RANGES, _CALL_RECORDS // records), fitting))

    @cached_property
    def _early_row_bytes(self) -> float:
        return self._sampled_bytes(self._shard_list.late_starts[-1])

    def leanest_late_start(self) -> int | None:
        """The first late stage, or None, that leaves the smallest rows in the buffer."""
        sizes = self._row_bytes_by_late_start
        return min(sizes, key=sizes.__getitem__)

    def late_start_for(self, shuffle: int, max_bytes: float) -> int | None:
        """The first late stage for a buffer of `shuffle` rows. Any choice gives the same rows."""
        sizes, smallest = self._row_bytes_by_late_start, self.leanest_late_start()
        service = self.service()
        if service.workers and not service.memory and None in sizes:
            whole = sizes[None]
            if whole < _WORTH_SENDING_BACK * sizes[smallest] and 2 * shuffle * whole < max_bytes:
                return None
        return smallest

    def sample(self, origin: bool = False) -> Refs:
        """The good rows of the first range that has any, in file order. Raises if there is none."""
        if origin not in self._samples:
            self._samples[origin] = self._first_rows(self._sampling(None, origin))
        return self._samples[origin]

    def in_file_order(self) -> Iterator[Group]:
        """The groups that read all records. They need no index, unless there is a subset."""
        plan = Plan(replace(self.manifest, streamed=True, wide=False), None, shuffle=0, seed=0)
        if self.manifest.has_subset:
            plan = Plan(self.manifest, self.table(0), shuffle=0, seed=0)
        return plan.open(Position(0, (Segment(1),)), 0)[1]

    def _first_rows(self, reading: Reading) -> Refs:
        stats, fault = LoaderStats(), None
        with closing(self.read(self.in_file_order(), reading, stats)) as found:
            for each in found:
                for good in each.good_rows_by_range():
                    return Refs.of(repack(good))
                fault = fault or next(iter(each.refs.faults.values()), None)
                if fault and self._settings.strict:
                    break
        if fault:
            raise fault.error()
        if stats.filtered:
            raise TransformError(
                f"the transforms leave no row of a whole epoch's {stats.filtered:,} records. "
                + (_NO_ITEMS if self.pipeline.maker else "")
                + "Check the conditions of sl.Filter and sl.FlatMap."
            )
        if settings := self.pipeline.row_settings:
            raise NoRecords(f"the dataset has no rows with {settings}. Check that, and its files.")
        raise NoRecords(
            f"the files hold no records ({len(self.manifest.files):,} found). Check their writer."
        )


class NoRecords(Refused):
    """Raised when a sample row is needed and every shard is empty."""
