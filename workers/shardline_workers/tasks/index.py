"""Runs an indexing task: counts shards' records, and groups consecutive ones into ranges."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial

import numpy as np

from shardline_loader.data import Array
from shardline_loader.tasks import IndexShards, ShardRanges

from ..storage import map_concurrently
from .job import WorkerJob


def index_shards(job: WorkerJob, task: IndexShards, progress: Callable[[int], None]) -> ShardRanges:
    """Return each range's record count and size. `progress` gets the bytes scanned so far."""
    source, settings, shards = job.pipeline.source, job.workspace.settings, task.shards
    done, lock, over = [0] * len(shards), threading.Lock(), threading.Event()

    def report(number: int, size: int) -> None:
        with lock:
            if over.is_set():
                raise CancelledError
            done[number] = size
            progress(sum(done))

    def ranges(number: int) -> tuple[Array, Array]:
        cut = source.ranges(shards[number], task.cut, settings, partial(report, number))
        done[number] = shards[number].size
        return cut

    try:
        found = map_concurrently(ranges, range(len(shards)), any(shard.remote for shard in shards))
    finally:
        with lock:  # if one shard fails, the other threads must stop reporting progress
            over.set()
    counts, sizes = (
        np.concatenate(part).astype("<i8").tobytes() for part in zip(*found, strict=True)
    )
    return ShardRanges([len(counts) for counts, _ in found], counts, sizes)
