"""What the client has learnt of one dataset: its shards, their ranges, and a sample of rows."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from shardline_loader.errors import Refused, TransformError
from shardline_loader.manifest import Access, Manifest, RangeTable, Shard
from shardline_loader.plan import Plan
from shardline_loader.position import Leg, Position
from shardline_loader.rows import Rows
from shardline_loader.tasks import Index, Indexed, Settings, Survey, Surveyed
from shardline_workers.pipeline import Pipeline

from ._feed import Block, Feed
from ._options import Options
from ._service import Job, Request, Service
from ._stats import Meter

_SHARDS_PER_TASK, _BYTES_PER_TASK = 256, 2**30
_QUIET_SECONDS = 1.0
_MAX_COUNTED_DOWNLOAD = 256 * 2**20


class Catalog:
    """What it has learnt holds for the loader's life, even if the service is started anew."""

    def __init__(
        self,
        pipeline: Pipeline,
        service: Callable[[], Service],
        settings: Settings,
        options: Options,
    ) -> None:
        self.pipeline, self._service = pipeline, service
        self._settings, self._options = settings, options
        self._job: tuple[Service, Job] | None = None
        self._tables: dict[int, RangeTable] = {}
        self._access: Access | None = None
        self._manifest: Manifest | None = None

    @cached_property
    def _survey(self) -> Surveyed:
        with closing(self._service().open(self.pipeline, b"", self._settings)) as job:
            job.ask(request := Request(Survey()))
            return job.result(request, Surveyed)[0]

    @property
    def manifest(self) -> Manifest:
        if self._manifest is None:
            found = self._survey.manifest
            self._manifest = found.read_as(self._access) if self._access else found
            self._access = self._manifest.access
        return self._manifest

    @property
    def access(self) -> Access | None:
        """None until the shards have been listed, or a state has been restored."""
        return self._access

    def read_as(self, access: Access | None) -> None:
        """Keep to a saved state's order, though the shards have since been indexed or moved."""
        if access != self._access:
            self._access, self._manifest = access, None
            self._tables.clear()

    def job(self) -> Job:
        service = self._service()
        if self._job is None or self._job[0] is not service:
            self._job = service, service.open(self.pipeline, self._survey.findings, self._settings)
        return self._job[1]

    def table(self, shuffle: int) -> RangeTable:
        if (download := self.manifest.unindexed_bytes) > _MAX_COUNTED_DOWNLOAD:
            raise Uncounted(
                "the records must be counted (for len(), for several ranks, or to restore this "
                f"state), which would download {download / 1e6:,.0f} MB. "
                "Run `shardline index` on the shards once, to store the counts with them."
            )
        if shuffle not in self._tables:
            parts = list(self._index(shuffle))
            self._tables[shuffle] = RangeTable.of(
                [count for part in parts for count in part.per_shard],
                np.frombuffer(b"".join(part.counts for part in parts), "<i8"),
                np.frombuffer(b"".join(part.sizes for part in parts), "<i8"),
            )
        return self._tables[shuffle]

    def _index(self, shuffle: int) -> Iterator[Indexed]:
        job, cut, at_once = self.job(), self.manifest.cut(shuffle), 4 * self._service().workers
        groups = _groups(
            self.manifest.shards, min(_BYTES_PER_TASK, self.manifest.size // (at_once + 1))
        )
        asked: deque[tuple[Request, int]] = deque()
        with _progress_bar(self.manifest.size, self._options.progress) as report:
            try:
                while True:
                    while len(asked) <= at_once and (shards := next(groups, None)):
                        request = Request(Index(shards, cut), progress=partial(report, shards[0]))
                        asked.append((request, sum(shard.size for shard in shards)))
                        job.ask(request)
                    if not asked:
                        return
                    yield job.result(asked[0][0], Indexed)[0]
                    request, size = asked.popleft()
                    request.progress(size)
            finally:
                for request, _ in asked:
                    job.forget(request)

    def feed(self, plan: Iterator[Any], share: float, meter: Meter) -> Feed:
        budget = int(self._options.prefetch_bytes * share)
        return Feed(self._service(), self.job(), plan, budget, meter)

    @cached_property
    def sample(self) -> Rows:
        """The good rows of the first range that has any, in file order."""
        plan = Plan(Manifest(self.manifest.shards, streamed=True), None, shuffle=0, seed=0)
        meter, fault = Meter(), None
        with closing(self.feed(plan.open(Position(0, (Leg(1),)), 0)[1], 1.0, meter)) as feed:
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
            f"the {len(self.manifest.shards):,} files hold no records. Check their writer."
        )


class Uncounted(Refused, TypeError):
    """It is a TypeError since that is how len() tells list() and progress bars to do without."""


class NoRecords(Refused):
    """All the shards are empty, which only some uses can't bear."""


def _groups(shards: list[Shard], most_bytes: int) -> Iterator[list[Shard]]:
    start, size = 0, 0
    for stop, shard in enumerate(shards, 1):
        size += shard.size
        if size > most_bytes or stop - start == _SHARDS_PER_TASK or stop == len(shards):
            yield shards[start:stop]
            start, size = stop, 0


@contextmanager
def _progress_bar(total: int, wanted: bool) -> Iterator[Callable[[Shard, int], None]]:
    """Takes a task's first shard, and its bytes done. The bar appears once the work proves slow."""
    began, bar = time.monotonic(), None
    done: dict[bytes, int] = {}

    def report(first: Shard, size: int) -> None:
        nonlocal bar
        gain = size - done.get(first.location, 0)
        done[first.location] = size
        if bar is not None:
            bar.update(gain)
        elif wanted and time.monotonic() - began > _QUIET_SECONDS and sys.stderr.isatty():
            from tqdm import tqdm

            so_far = sum(done.values())
            bar = tqdm(
                desc="indexing", total=total, initial=so_far, unit="B", unit_scale=True, leave=False
            )

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()
