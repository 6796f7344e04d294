"""Collects the counts and timings for `Loader.stats()`, and names the bottleneck."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from shardline_loader.tasks import ChunkHeader

from ._key_counts import KeyCounts

NEGLIGIBLE_WAIT = 0.1  # as a fraction of the training loop's time

_REMEDIES = {
    "read": "use faster storage or uncompressed shards",
    "parse": "name only the features that you need",
    "rows to and from dicts": "use built-in ops or sl.Batched",
    "outputs=": "return the declared dtypes",
    "pack": "leave out unused columns and use smaller dtypes",
}
_TRANSFORM_REMEDY = "make it cheaper (row functions cost more than built-in ops and sl.Batched)"


@dataclass
class LoaderStats:
    """Totals since the loader was made. Times are seconds."""

    workers: int = 0
    rank: int = 0
    world_size: int = 1
    batches: int = 0
    rows: int = 0
    skipped: int = 0
    filtered: int = 0
    dropped: int = 0
    bytes_read: int = 0
    first_batch: float | None = None
    first_rows: int = 0
    waiting: float = 0.0  # the training loop's waits for batches, after the first
    stepping: float = 0.0  # the training loop's own time between batches
    making: float = 0.0  # time spent producing batches, in any thread
    starved: float = 0.0  # the part of `making` spent waiting for workers
    starting: float = 0.0  # the rest of `making` before the first batch, a one-time cost
    collating: float = 0.0
    stages: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    buffer_size: int = 0
    keys: KeyCounts = field(default_factory=KeyCounts)

    def observe(self, header: ChunkHeader) -> None:
        """Add the bytes and stage timings of one task's result."""
        self.bytes_read += header.bytes_read
        for stage, seconds in header.seconds.items():
            self.stages[stage] += seconds

    def count_batch(self, rows: int, stepping: float, waiting: float) -> None:
        """Count a delivered batch, with the seconds of the step before it and of the wait."""
        self.batches += 1
        self.rows += rows
        if self.dropped:  # an epoch has ended, though its last records may never be read
            self.keys.warn_of_absent()
        if self.first_batch is None:
            self.first_batch, self.first_rows = waiting, rows
            self.starting = max(0.0, self.making - self.starved)
        else:
            self.stepping += stepping
            self.waiting += waiting

    def report(self, buffer_rows: int) -> dict[str, Any]:
        """The dict that `Loader.stats()` returns."""
        seconds = self.waiting + self.stepping
        wait_share = self.waiting / seconds if seconds else 0.0
        return {
            "batches": self.batches,
            "rows": self.rows,
            "skipped": self.skipped,
            "filtered": self.filtered,
            "dropped": self.dropped,
            "absent_keys": self.keys.absent(),
            "uninferred_keys": self.keys.uninferred(),
            "workers": self.workers,
            "first_batch_seconds": self.first_batch,
            "wait_seconds": self.waiting,
            "wait_share": wait_share,
            "rows_per_second": (self.rows - self.first_rows) / seconds if seconds else 0.0,
            "batches_per_second": (self.batches - 1) / seconds if seconds else 0.0,
            "bytes_read": self.bytes_read,
            "buffer_fill": buffer_rows / self.buffer_size if self.buffer_size else 0.0,
            "stage_seconds": dict(self.stages) | self._own_seconds(),
            "bottleneck": self.bottleneck(wait_share),
        }

    def _own_seconds(self) -> dict[str, float]:
        assembling = max(0.0, self.making - self.starved - self.starting)
        return {"assemble": assembling, "collate": self.collating}

    def bottleneck(self, wait_share: float) -> str:
        """A sentence that names the slowest stage, and a remedy."""
        stages, own = dict(self.stages), self._own_seconds()
        if self.batches < 2 or not stages:
            return "Too few batches have been taken to tell."
        waits = f"The trainer waits {wait_share:.0%} of the time"
        if wait_share < NEGLIGIBLE_WAIT:
            return f"{waits}, so its own step is the bottleneck: the loader needs no change."
        if sum(own.values()) > sum(stages.values()) / max(1, self.workers):
            if own["collate"] > own["assemble"]:
                return f"{waits}, and collate is the bottleneck: move its work into a transform."
            return (
                f"{waits}, and assembling batches in its own process is the bottleneck: "
                "use larger batches or smaller dtypes."
            )
        stage = max(stages, key=stages.__getitem__)
        fraction = stages[stage] / sum(stages.values())
        return (
            f"{waits}, and the bottleneck is {stage} ({fraction:.0%} of the workers' time): "
            f"add workers, or {_REMEDIES.get(stage, _TRANSFORM_REMEDY)}."
        )
