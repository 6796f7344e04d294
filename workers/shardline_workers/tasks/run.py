"""The entry point for running a task, in a worker or in the trainer. No sockets are used here."""

import sys
from collections.abc import Callable

from shardline_loader.errors import Error, Fault
from shardline_loader.tasks import Answer, Failed, IndexShards, ListShards, ShardList, Task

from ..storage import is_relative
from .index import index_shards
from .job import WorkerJob
from .read import read_chunk


def run_task(job: WorkerJob, task: Task, progress: Callable[[int], None]) -> Answer:
    """Run the task, and return its answer. A Shardline error is returned as a `Failed` answer.

    `progress` is called with the number of bytes that an IndexShards task has scanned so far.
    """
    try:
        if isinstance(task, ListShards):
            manifest = job.pipeline.manifest(job.workspace.settings)
            inferred = job.pipeline.inferred(manifest, log=False)
            if job.root and all(map(is_relative, job.pipeline.source.patterns)):
                manifest = manifest.relative_to(job.root)
            return ShardList(manifest, inferred), []
        if isinstance(task, IndexShards):
            return index_shards(job, task, progress), []
        had_torch = "torch" in sys.modules
        answer = read_chunk(job, task)
        # If a transform imported torch during this task, its draws were unseeded, so run it again.
        return answer if had_torch or "torch" not in sys.modules else read_chunk(job, task)
    except Error as error:
        return Failed(Fault.of(error)), []
