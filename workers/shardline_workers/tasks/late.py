"""Runs a late task: the stages that follow the shuffle, such as decoding, on shuffled rows."""

from contextlib import suppress
from functools import partial
from time import perf_counter

from msgspec.structs import replace

from shardline_loader.data import Allocate
from shardline_loader.tasks import Answer, RunLate

from ..chunk import TooLarge
from ..pipeline import handover
from . import origin
from .chunks import packed_answer, prepare
from .inputs import opened
from .job import WorkerJob


def run_late(job: WorkerJob, task: RunLate, empty: Allocate, most: int | None = None) -> Answer:
    """Process the first `most` rows, or fewer if they would pass the memory limit."""
    began, pipeline = perf_counter(), job.pipeline
    with opened(task.rows, job.memory) as refs:
        chunk = handover.put_together(
            refs[:most], task.containers, task.shards, pipeline.source.place
        )
    rows = len(chunk)
    prepare(chunk.records, job)
    chunk.records.add_time("pack", perf_counter() - began)
    with suppress(TooLarge):
        chunk = origin.kept_through(partial(pipeline.process, start=task.late_start), chunk)
        header, arrays = packed_answer(chunk, empty, unfinished=False, with_keys=False)
        size = int(chunk.records.ranges["size"][: len(header.rows)].sum())
        return replace(header, bytes_read=size), arrays
    del chunk
    return run_late(job, task, empty, rows // 2)
