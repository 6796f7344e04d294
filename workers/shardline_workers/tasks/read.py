"""Runs a read task: reads records, runs the pipeline on them, and packs the rows for sending.

A task names *ranges*, which are runs of consecutive records in a shard. The answer covers as many
of the leading ranges as fit in the task's *credit*, its limit in bytes. A bad record is sent as a
*hole*: a placeholder row with an error, which the trainer raises or skips. A row's *origin* is the
index of its record within the task.
"""

from contextlib import suppress
from time import perf_counter

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import (
    Array,
    Column,
    Ints,
    Ragged,
    Spans,
    nbytes,
    offsets_of,
    pack,
    padded_like,
    runs,
    take,
    unpadded,
)
from shardline_loader.errors import Fault
from shardline_loader.shards import RANGE
from shardline_loader.tasks import Answer, ChunkHeader, KeyReport, Read, ReadStream

from ..chunk import Chunk, Records, TooLarge
from ..pipeline import Pipeline
from .job import WorkerJob


def _read_and_process(job: WorkerJob, task: Read) -> tuple[Chunk, bool]:
    """Read and process the ranges, halving their number until they fit the memory limit.

    Also returns whether the end of a sequentially read shard was reached.
    """
    began = perf_counter()
    chunk, ended = job.pipeline.source.read(task, job.workspace)
    records = chunk.records
    records.crash_marker, records.settings = job.crash_marker, job.workspace.settings
    records.add_time("read", perf_counter() - began)
    with suppress(TooLarge):
        return job.pipeline.process(chunk), ended
    half = len(records.ranges) // 2
    del chunk, records
    if isinstance(task, ReadStream):
        return _read_and_process(job, replace(task, numbers=task.numbers[:half]))
    return _read_and_process(job, replace(task, ranges=task.ranges[: half * RANGE.itemsize]))


def read_chunk(job: WorkerJob, task: Read) -> Answer:
    """Run a read task, and return the chunk's header and its frames of packed rows."""
    chunk, ended = _read_and_process(job, task)
    began, records = perf_counter(), chunk.records
    wanted = _wanted(records, task)
    chunk, origins, filtered = _select_rows(chunk, wanted)
    per_range = np.bincount(records.range_of[origins], minlength=len(records.ranges))
    row_ends = offsets_of(per_range)
    # `covered` ranges fit in the credit. `needs` is the credit that the next one would need, or 0.
    layout, frames, covered, needs = None, [], len(per_range), 0
    if len(chunk):
        packed = pack(chunk.columns, len(chunk))
        byte_ends = packed.size(row_ends)
        covered = int(np.searchsorted(byte_ends[1:], task.credit, "right"))
        if covered < len(per_range):
            needs = int(byte_ends[covered + 1] - byte_ends[covered] + byte_ends[0])
        layout, frames = packed.layout, packed.frames(row_ends[covered])
    rows = np.flatnonzero(np.isin(origins[: row_ends[covered]], list(records.faults)))
    holes = {row: Fault.of(records.faults[origins[row]]) for row in rows.tolist()}
    keys = records.keys[origins[: row_ends[covered]]] if job.pipeline.changes_row_count else None
    records.add_time("pack", perf_counter() - began)
    header = ChunkHeader(
        layout=layout,
        names=list(chunk.columns),
        where=records.place(origins[0]) if len(origins) else "",
        rows=per_range[:covered].tolist(),
        filtered=filtered[:covered].tolist(),
        holes=holes,
        ended=ended and not needs,
        needs=needs,
        bytes_read=int(records.ranges["size"][:covered].sum()),
        bytes_decoded=sum(map(nbytes, chunk.columns.values())),
        seconds=records.seconds,
        remote=any(shard.remote for shard in task.shards.values()),
        record_keys=b"" if keys is None else keys.astype("<u8").tobytes(),
        key_report=_key_report(job.pipeline, records, wanted, covered),
    )
    return header, frames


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


def _select_rows(chunk: Chunk, wanted: Array) -> tuple[Chunk, Array, Array]:
    """Keep the rows of the wanted records, and insert a hole for each bad record.

    Returns the chunk (empty if there is no good row to copy into the holes), the rows' origins, and
    for each range the number of wanted records that were filtered out.
    """
    records, origins = chunk.records, chunk.origins
    if records.faults or not wanted.all():
        good = np.flatnonzero(wanted[origins])
        bad = np.array([origin for origin in records.faults if wanted[origin]], np.int64)
        origins = np.concatenate([origins[good], bad])
        order = np.argsort(origins, kind="stable")
        origins = origins[order]
        if len(chunk):
            rows, holes = np.concatenate([good, np.zeros_like(bad)])[order], order >= len(good)
            columns = {name: _with_holes(own, rows, holes) for name, own in chunk.columns.items()}
            chunk = Chunk(columns, origins, records)
    rowless = wanted.copy()
    rowless[origins] = False
    return chunk, origins, np.bincount(records.range_of[rowless], minlength=len(records.ranges))


def _with_holes(column: Column, rows: Ints, holes: Array) -> Column:
    """Take the column's rows. Values of varying size are emptied in holes, as they may be huge."""
    if isinstance(ragged := unpadded(column), Ragged):
        lengths = np.where(holes, 0, ragged.lengths[rows])
        values = ragged.values[runs(ragged.offsets[rows], lengths)]
        return padded_like(column, Ragged(values, offsets_of(lengths)))
    taken: Column = take(column, rows)
    if isinstance(taken, Spans):
        taken.stops[holes] = taken.starts[holes]
    elif isinstance(taken, np.ndarray) and taken.dtype.hasobject:
        taken[holes] = b""
    return taken
