"""Has the workers cut a dataset's shards into ranges (runs of consecutive records).

A progress bar appears on a terminal if that takes more than a second.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from shardline_loader.shards import Cut, Manifest, RangeTable, Shard
from shardline_loader.tasks import IndexShards, ShardRanges

from .._service import JobHandle, Request

_SHARDS_PER_TASK, _BYTES_PER_TASK = 256, 2**30
_TASKS_PER_WORKER = 4
_BAR_DELAY_SECONDS = 1.0


def range_table(
    job: JobHandle, manifest: Manifest, cut: Cut, made: bool, workers: int, progress: bool
) -> RangeTable:
    """Index the shards in parallel tasks, and join the results into one table.

    If `made`, its rows are those that the dataset's Pack or Windows makes.
    """
    at_once = _TASKS_PER_WORKER * workers + 1
    groups = _groups(manifest.shards, min(_BYTES_PER_TASK, manifest.size // at_once))
    parts: list[ShardRanges] = []
    pending: deque[tuple[Request, int]] = deque()
    with _progress_bar(manifest.size, progress) as report:
        try:
            while True:
                while len(pending) < at_once and (shards := next(groups, None)):
                    request = Request(IndexShards(shards, cut, made, not manifest.streamed))
                    request.progress = partial(report, request)
                    pending.append((request, sum(shard.size for shard in shards)))
                    job.submit(request)
                if not pending:
                    break
                parts.append(job.result(pending[0][0], ShardRanges)[0])
                request, size = pending.popleft()
                request.progress(size)
        finally:
            for request, _ in pending:
                job.cancel(request)
    return RangeTable.of(
        [count for part in parts for count in part.per_shard],
        np.frombuffer(b"".join(part.counts for part in parts), "<i8"),
        np.frombuffer(b"".join(part.sizes for part in parts), "<i8"),
        np.frombuffer(b"".join(part.rows for part in parts), "<i8"),
    )


def _groups(shards: list[Shard], most_bytes: int) -> Iterator[list[Shard]]:
    """Split the shards into groups, one for each task."""
    start, size = 0, 0
    for stop, shard in enumerate(shards, 1):
        size += shard.size
        if size > most_bytes or stop - start == _SHARDS_PER_TASK or stop == len(shards):
            yield shards[start:stop]
            start, size = stop, 0


@contextmanager
def _progress_bar(total: int, wanted: bool) -> Iterator[Callable[[Request, int], None]]:
    """Yield a callback for progress, which takes a task and its bytes done."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda task, size: None
        return
    from tqdm import tqdm

    done: dict[Request, int] = {}
    style: dict[str, Any] = {"desc": "indexing", "unit": "B", "unit_scale": True, "leave": False}
    with tqdm(total=total, delay=_BAR_DELAY_SECONDS, **style) as bar:

        def report(task: Request, size: int) -> None:
            bar.update(size - done.get(task, 0))
            done[task] = size

        yield report
