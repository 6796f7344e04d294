"""Runs a read task: reads records, runs the pipeline on them, and packs the rows for sending.

A task names *ranges*, which are runs of consecutive records in a shard. Its *credit* is the number
of bytes that the trainer has room for. Before any transform runs, the task drops the ranges that
would pass the credit if rows grow as they did in the last task. A function whose results
grow more than that may end the task early. Rows that have been made are always sent.
"""

from contextlib import suppress
from time import perf_counter

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Allocate, Array, offsets_of
from shardline_loader.shards import RANGE
from shardline_loader.tasks import Answer, ChunkHeader, KeyReport, Read, ReadStream

from ..chunk import Chunk, Records, TooLarge
from ..pipeline import Pipeline
from .chunks import packed_answer, prepare
from .job import WorkerJob


def read_chunk(job: WorkerJob, task: Read, empty: Allocate) -> Answer:
    """Run a read task, and return the chunk's header and its packed rows."""
    began = perf_counter()
    chunk, ended = job.pipeline.source.read(task, job.workspace)
    records, sizes = chunk.records, chunk.records.ranges["size"]
    prepare(records, job, task.credit)
    records.add_time("read", perf_counter() - began)
    expected = np.cumsum(sizes) * job.growth
    fitting = int(np.searchsorted(expected, task.credit, "right"))
    if fitting == len(sizes):
        with suppress(TooLarge):
            chunk = job.pipeline.process(chunk, stop=task.late_start)
            return _answer(job, task, chunk, ended, empty)
        fitting //= 2
    job.workspace.streams.put_back(0)
    if not fitting:
        return ChunkHeader(None, [], "", [], [], {}, 0, {}, needs=int(expected[0]) + 1), []
    del chunk, records
    return read_chunk(job, _shortened(task, fitting), empty)


def _shortened(task: Read, ranges: int) -> Read:
    if isinstance(task, ReadStream):
        return replace(task, numbers=task.numbers[:ranges])
    return replace(task, ranges=task.ranges[: ranges * RANGE.itemsize])


def _answer(job: WorkerJob, task: Read, chunk: Chunk, ended: bool, empty: Allocate) -> Answer:
    pipeline, records = job.pipeline, chunk.records
    wanted = _wanted(records, task)
    header, arrays = packed_answer(
        chunk,
        wanted,
        empty,
        unfinished=task.late_start is not None,
        with_keys=pipeline.changes_row_count,
    )
    covered = len(header.rows)
    job.workspace.streams.put_back(covered)
    if bytes_read := int(records.ranges["size"][:covered].sum()):
        job.growth = sum(map(len, arrays)) / bytes_read
    header = replace(
        header,
        ended=ended and covered == len(records.ranges),
        bytes_read=bytes_read,
        remote=any(shard.remote for shard in task.shards.values()),
        key_report=_key_report(pipeline, records, wanted, covered),
    )
    return header, arrays


def _wanted(records: Records, task: Read) -> Array:
    """For each record, whether it is wanted. `task.kept` lists them for partly wanted ranges."""
    wanted = np.ones(len(records), bool)
    starts = offsets_of(records.ranges["count"])
    for entry, kept in task.kept.items():
        if entry < len(records.ranges):
            # A stream may hold fewer records than its index says, which the client reports.
            own, numbers = wanted[starts[entry] : starts[entry + 1]], np.frombuffer(kept, "<u4")
            own[:] = False
            own[numbers[numbers < len(own)]] = True
    return wanted


def _key_report(
    pipeline: Pipeline, records: Records, wanted: Array, covered: int
) -> KeyReport | None:
    """Report missing and unexpected keys in the wanted records of the first `covered` ranges."""
    if (keys := records.parsed_keys) is None:
        return None
    counted = wanted[: records.ranges["count"][:covered].sum()]
    total = int(np.count_nonzero(counted))
    return KeyReport(
        pipeline.in_mix, total, keys.absent, keys.others_in(counted), list(pipeline.warnings)
    )
