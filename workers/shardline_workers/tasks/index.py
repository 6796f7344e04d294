"""Runs an indexing task: cuts shards into ranges of records, and counts each range's rows."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial

import numpy as np

from shardline_loader.data import Array
from shardline_loader.tasks import IndexShards, ShardRanges

from ..sources import shard_table
from ..storage import map_concurrently
from .job import WorkerJob
from .made_rows import made_rows


def index_shards(job: WorkerJob, task: IndexShards, progress: Callable[[int], None]) -> ShardRanges:
    """Return each range's records, bytes and rows. `progress` gets the bytes scanned so far."""
    source, settings, shards = job.pipeline.source, job.workspace.settings, task.shards
    done, lock, over = [0] * len(shards), threading.Lock(), threading.Event()

    def report(number: int, size: int) -> None:
        with lock:
            if over.is_set():
                raise CancelledError
            done[number] = size
            progress(sum(done))

    def ranges(number: int) -> tuple[Array, Array, Array]:
        shard, own = shards[number], partial(report, number)
        # Counting made rows takes far longer than the scan, so only that moves the bar.
        table = shard_table(
            source, shard, task.cut, settings, (lambda _: own(0)) if task.made else own
        )
        if task.seeks:
            source.prepare(shard, settings, lambda n: own(0 if task.made else max(n, done[number])))
        rows = np.diff(table.rows)
        if task.made:
            rows = made_rows(job.pipeline, shard, table, task.cut, settings, own)
        done[number] = shard.size
        return np.diff(table.records), np.diff(table.offsets), rows

    try:
        found = map_concurrently(ranges, range(len(shards)), any(shard.remote for shard in shards))
    finally:
        with lock:  # if one shard fails, the other threads must stop reporting progress
            over.set()
    counts, sizes, rows = (
        np.concatenate(part).astype("<i8").tobytes() for part in zip(*found, strict=True)
    )
    return ShardRanges([len(counts) for counts, _, _ in found], counts, sizes, rows)
