"""Running one task. Workers and the trainer's own process both come here; there are no sockets."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter

import numpy as np

from shardline_loader.columns import Array, nbytes, offsets_of
from shardline_loader.errors import Error, Fault
from shardline_loader.packing import pack
from shardline_loader.tasks import (
    Answer,
    ChunkHeader,
    Failed,
    Index,
    Indexed,
    Read,
    Survey,
    Surveyed,
    Task,
)

from .breadcrumb import Breadcrumb
from .chunk import Chunk
from .files import each, is_relative
from .pipeline import Pipeline
from .sources.base import Workspace


@dataclass
class Job:
    pipeline: Pipeline
    workspace: Workspace
    breadcrumb: Breadcrumb = field(default_factory=Breadcrumb)
    root: bytes | None = None  # a remote worker's working folder


def run_task(job: Job, task: Task, progress: Callable[[int], None]) -> Answer:
    """`progress` hears how many of an Index task's bytes are done."""
    try:
        if isinstance(task, Survey):
            manifest = job.pipeline.source.manifest()
            findings = job.pipeline.findings(manifest)
            if job.root and all(map(is_relative, job.pipeline.source.patterns)):
                manifest = manifest.relative_to(job.root)
            return Surveyed(manifest, findings), []
        if isinstance(task, Index):
            return _index(job, task, progress), []
        had_torch = "torch" in sys.modules
        answer = _read(job, task)
        # If a transform has only now imported torch, it drew from it unseeded.
        return answer if had_torch or "torch" not in sys.modules else _read(job, task)
    except Error as error:
        return Failed(Fault.of(error)), []


def _index(job: Job, task: Index, progress: Callable[[int], None]) -> Indexed:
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
        found = each(ranges, range(len(shards)), any(shard.remote for shard in shards))
    finally:
        with lock:  # where one shard fails, the others' threads must not go on reporting
            over.set()
    counts, sizes = (
        np.concatenate(part).astype("<i8").tobytes() for part in zip(*found, strict=True)
    )
    return Indexed([len(counts) for counts, _ in found], counts, sizes)


def _read(job: Job, task: Read) -> Answer:
    began = perf_counter()
    chunk, ended = job.pipeline.source.read(task, job.workspace)
    records = chunk.records
    records.breadcrumb, records.settings = job.breadcrumb, job.workspace.settings
    records.spend("read", perf_counter() - began)
    chunk = job.pipeline.process(chunk)

    began = perf_counter()
    chunk, origins, filtered = _as_planned(chunk, task)
    per_range = np.bincount(records.range_of[origins], minlength=len(records.ranges))
    row_ends = offsets_of(per_range)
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
    records.spend("pack", perf_counter() - began)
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
    )
    return header, frames


def _as_planned(chunk: Chunk, task: Read) -> tuple[Chunk, Array, Array]:
    """Keep the wanted records' rows, and put in a hole for each bad one.

    Returns those rows (none, if there is no good row to copy into the holes), their origins, and
    how many of each range's wanted records left no row.
    """
    records, origins = chunk.records, chunk.origins
    wanted = np.ones(len(records), bool)
    if task.kept or records.faults:
        starts = offsets_of(records.ranges["count"])
        for entry, kept in task.kept.items():
            if entry < len(records.ranges):
                # A stream may hold fewer records than its index says, which the client reports.
                own, numbers = wanted[starts[entry] : starts[entry + 1]], np.frombuffer(kept, "<u4")
                own[:] = False
                own[numbers[numbers < len(own)]] = True
        good = np.flatnonzero(wanted[origins])
        bad = np.array([origin for origin in records.faults if wanted[origin]], np.int64)
        origins = np.concatenate([origins[good], bad])
        order = np.argsort(origins, kind="stable")
        origins = origins[order]
        if len(chunk):
            chunk = chunk.take(np.concatenate([good, np.zeros_like(bad)])[order])
    wanted[origins] = False
    return chunk, origins, np.bincount(records.range_of[wanted], minlength=len(records.ranges))
