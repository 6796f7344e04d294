"""The entry point for running a task, in a worker or in the trainer. No sockets are used here."""

import sys
from collections.abc import Callable

from msgspec.structs import replace

from shardline_loader.data import Allocate, private_bytes
from shardline_loader.errors import Error, Fault
from shardline_loader.tasks import (
    Announced,
    Answer,
    Assemble,
    ChunkHeader,
    Failed,
    IndexShards,
    ListShards,
    Read,
    RunLate,
    ShardList,
    Task,
)

from ..storage import cache, is_relative
from .assemble import run_assemble
from .index import index_shards
from .job import WorkerJob
from .late import run_late
from .read import read_chunk


def run_task(
    job: WorkerJob, task: Task, progress: Callable[[int], None], empty: Allocate = private_bytes
) -> Answer:
    """Run the task, and return its answer. A Shardline error is returned as a `Failed` answer.

    `progress` is called with the number of bytes that an IndexShards task has scanned so far.
    `empty` allocates the answer's arrays.
    """
    try:
        with cache.using(data_cache := job.workspace.data_cache):
            header, arrays = _run(job, task, progress, empty)
    except Error as error:
        return Failed(Fault.of(error)), []
    if data_cache:
        hit, missed = data_cache.take_counts()
        if isinstance(header, ChunkHeader):
            header = replace(header, cache_hit_bytes=hit, cache_miss_bytes=missed)
    return header, arrays


def prefetch_task(job: WorkerJob, task: Task) -> None:
    """Start the remote reads of a task that will run next. Another thread may be running a task."""
    if isinstance(task, Read):
        with cache.using(job.workspace.data_cache):
            job.pipeline.source.prefetch(task)


def _run(job: WorkerJob, task: Task, progress: Callable[[int], None], empty: Allocate) -> Answer:
    if isinstance(task, Read) and task.announcement:
        prefetch_task(job, task)
        return Announced(), []
    if isinstance(task, ListShards):
        return _list_shards(job), []
    if isinstance(task, IndexShards):
        return index_shards(job, task, progress), []
    had_torch = "torch" in sys.modules
    answer = _process(job, task, empty)
    # If a function imported torch during this task, its draws were unseeded, so run it again.
    return answer if had_torch or "torch" not in sys.modules else _process(job, task, empty)


def _list_shards(job: WorkerJob) -> ShardList:
    pipeline = job.pipeline
    manifest = pipeline.manifest(job.workspace.settings)
    inferred = pipeline.inferred(manifest, log=False)
    if job.root and all(map(is_relative, pipeline.source.patterns)):
        manifest = manifest.relative_to(job.root)
    return ShardList(manifest, inferred, pipeline.with_inferred(inferred).late_starts())


def _process(job: WorkerJob, task: Read | RunLate | Assemble, empty: Allocate) -> Answer:
    if isinstance(task, Assemble):
        return run_assemble(job, task, empty)
    if isinstance(task, RunLate):
        return run_late(job, task, empty)
    return read_chunk(job, task, empty)
