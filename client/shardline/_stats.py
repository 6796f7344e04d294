"""Collects the counts and timings for `Loader.stats()`, and names the bottleneck."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shardline_loader.tasks import ChunkHeader

from ._cpus import usable_cpus
from ._key_counts import KeyCounts

NEGLIGIBLE_WAIT = 0.1  # as a fraction of the training loop's time

_REMEDIES = {
    "read": "use faster storage or uncompressed shards",
    "parse": "name only the features that you need",
    "decode images": "store smaller images, or put a crop or a resize first, which decodes less",
    "gather and decode steps": "store smaller frames, or use fewer offsets or a shorter clip",
    "assemble": "use smaller dtypes, or device=, which turns bytes into floats on the device",
    "rows to and from dicts": "use built-in ops or sl.Batched",
    "outputs=": "return the declared dtypes",
    "pack": "leave out unused columns and use smaller dtypes",
}
_TRANSFORM_REMEDY = "make it cheaper (row functions cost more than built-in ops and sl.Batched)"
# Only a built-in op's label has a quoted column name, as in "transform[0] Resize('image', ...)".
_BUILT_IN = re.compile(r"""(dataset \d+'s )?transform\[\d+\] \w+\(['"]""")
_OP_REMEDY = "give it less to do, as with smaller images"
_BATCH_REMEDY = "make it cheaper, or do its work on the accelerator"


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
    cache_hit_bytes: int = 0
    cache_miss_bytes: int = 0
    first_batch: float | None = None
    first_rows: int = 0
    waiting: float = 0.0  # the training loop's waits for batches, after the first
    stepping: float = 0.0  # the training loop's own time between batches
    assembling: float = 0.0  # in the trainer's process
    starting: float = 0.0  # the part of `assembling` before the first batch
    collating: float = 0.0
    stages: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    buffer_size: int = 0
    buffer_bytes: int = 0
    buffer_limited: bool = False  # whether max_buffer_bytes has kept a window from filling early
    local: bool = True  # whether the workers are on this machine
    keys: KeyCounts = field(default_factory=KeyCounts)

    @property
    def rows_used(self) -> int:
        return self.rows + self.skipped + self.dropped

    def observe_read(self, header: ChunkHeader) -> None:
        """Add the stage timings and the bytes of one read task's result."""
        self.bytes_read += header.bytes_read
        self.cache_hit_bytes += header.cache_hit_bytes
        self.cache_miss_bytes += header.cache_miss_bytes
        self.observe(header.seconds)

    def observe(self, seconds: Mapping[str, float]) -> None:
        """Add the stage timings of one task's result."""
        for stage, own in seconds.items():
            self.stages[stage] += own

    def count_batch(self, rows: int, stepping: float, waiting: float) -> None:
        """Count a delivered batch, with the seconds of the step before it and of the wait."""
        self.batches += 1
        self.rows += rows
        if self.dropped:  # an epoch has ended, though its last records may never be read
            self.keys.warn_of_absent()
        if self.first_batch is None:
            self.first_batch, self.first_rows = waiting, rows
            self.starting = self.assembling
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
            "cache_hit_bytes": self.cache_hit_bytes,
            "cache_miss_bytes": self.cache_miss_bytes,
            "buffer_size": self.buffer_size,
            "buffer_bytes": self.buffer_bytes,
            "buffer_fill": min(1.0, buffer_rows / self.buffer_size) if self.buffer_size else 0.0,
            "stage_seconds": dict(self.stages)
            | {
                "assemble": self.stages.get("assemble", 0.0) + self.assembling,
                "collate": self.collating,
            },
            "bottleneck": self.bottleneck(wait_share),
        }

    def bottleneck(self, wait_share: float) -> str:
        """A sentence that names the slowest stage, and a remedy."""
        stages, assembling = dict(self.stages), self.assembling - self.starting
        if self.batches < 2 or not stages:
            return "Too few batches have been taken to tell."
        waits = f"The trainer waits {wait_share:.0%} of the time"
        if wait_share < NEGLIGIBLE_WAIT:
            return f"{waits}, so its own step is the bottleneck: the loader needs no change."
        if assembling + self.collating > sum(stages.values()) / max(1, self.workers):
            if self.collating > assembling:
                return f"{waits}, and collate is the bottleneck: move its work to batch_transform=."
            more = (
                "three or more workers, which then do that, or "
                if self.local and self._could_add(3)
                else ""
            )
            return (
                f"{waits}, and assembling batches in its own process is the bottleneck: "
                f"use {more}smaller dtypes."
            )
        if self.buffer_limited:
            return (
                f"{waits}, and the shuffle buffer has no room to refill early: use a smaller "
                "shuffle=, or raise Options(max_buffer_bytes=) to twice the buffer's size."
            )
        stage = max(stages, key=stages.__getitem__)
        fraction = stages[stage] / sum(stages.values())
        more = "add workers" if self._could_add(self.workers + 1) else "use more cores (address=)"
        return (
            f"{waits}, and the bottleneck is {stage} ({fraction:.0%} of the workers' time): "
            f"{more}, or {self._remedy(stage)}."
        )

    def _could_add(self, workers: int) -> bool:
        return self.workers < workers and (not self.local or workers <= usable_cpus())

    def _remedy(self, stage: str) -> str:
        if stage.startswith("batch_transform"):
            return _BATCH_REMEDY
        return _REMEDIES.get(stage, _OP_REMEDY if _BUILT_IN.match(stage) else _TRANSFORM_REMEDY)
