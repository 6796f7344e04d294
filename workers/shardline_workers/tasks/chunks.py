"""Packs a task's processed rows into its answer, for both read tasks and late tasks.

A task covers *ranges* of consecutive records, and may end before its last. A bad record is sent as
a *hole*: an error in the place of its rows, which the trainer raises or skips. A row's *origin* is
the index of its record within the task.
"""

from time import perf_counter

import numpy as np

from shardline_loader.data import Allocate, Array, nbytes, pack
from shardline_loader.errors import Fault
from shardline_loader.tasks import ChunkHeader

from ..chunk import Chunk, Records
from ..host_problems import problem_of_rows
from ..pipeline import handover
from .job import WorkerJob

# The results of one function, beyond which a task takes no more ranges.
_FUNCTION_BYTES = 32 * 2**20


def prepare(records: Records, job: WorkerJob, credit: int = 0) -> None:
    """Give a task's records the job's settings and limits."""
    records.crash_marker, records.settings = job.crash_marker, job.workspace.settings
    records.max_bytes = max(credit, _FUNCTION_BYTES)


def packed_answer(
    chunk: Chunk, empty: Allocate, *, unfinished: bool, with_keys: bool
) -> tuple[ChunkHeader, list[Array]]:
    """Pack the rows of the wanted records, for late stages if the rows are `unfinished`."""
    began, records, wanted = perf_counter(), chunk.records, chunk.records.wanted
    covered = min(records.covered, len(records.ranges))
    wanted[records.ranges["count"][:covered].sum() :] = False
    chunk = chunk.only_wanted()
    bad = np.array(sorted(records.faults), np.int64)
    places = np.searchsorted(chunk.origins, bad)
    origins = np.insert(chunk.origins, places, bad) if len(bad) else chunk.origins
    faults = (Fault.of(records.faults[origin]) for origin in bad.tolist())
    rowless = wanted.copy()
    rowless[origins] = False
    filtered = np.bincount(records.range_of[rowless], minlength=covered)
    if records.left_out is not None:
        filtered += records.left_out[:covered]
    columns, containers, packed = chunk.columns, b"", None
    if len(chunk):
        if unfinished:
            columns, containers = handover.take_apart(chunk)
        packed = pack(columns, len(chunk), empty)
    records.add_time("pack", perf_counter() - began)
    header = ChunkHeader(
        layout=packed.layout if packed else None,
        names=list(columns),
        where=records.place(origins[0]) if len(origins) else "",
        rows=np.bincount(records.range_of[origins], minlength=covered).tolist(),
        filtered=filtered.tolist(),
        holes=dict(zip((places + np.arange(len(bad))).tolist(), faults, strict=True)),
        bytes_decoded=max(records.peak_bytes, sum(map(nbytes, chunk.columns.values()))),
        seconds=records.seconds,
        record_keys=records.keys[origins].astype("<u8").tobytes() if with_keys else b"",
        containers=containers,
        problem=problem_of_rows(records.faults[origin] for origin in bad.tolist()),
    )
    return header, [packed.data] if packed else []
