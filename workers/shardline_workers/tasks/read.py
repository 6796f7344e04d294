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

from shardline_loader.data import Allocate, Array, Ints, offsets_of, runs
from shardline_loader.errors import Error
from shardline_loader.shards import RANGE
from shardline_loader.tasks import Answer, ChunkHeader, KeyReport, Read, ReadStream

from ..chunk import Chunk, Records, TooLarge
from ..pipeline import Pipeline
from . import origin
from .chunks import packed_answer, prepare
from .job import WorkerJob

_CALL_BYTES = 2 * 2**20  # of stored records, at which a Batched call takes no further range


def read_chunk(job: WorkerJob, task: Read, empty: Allocate) -> Answer:
    """Run a read task, and return the chunk's header and its packed rows."""
    began = perf_counter()
    chunk, ended = job.pipeline.source.read(task, job.workspace)
    records, sizes = chunk.records, chunk.records.ranges["size"]
    prepare(records, job, task.credit)
    records.shuffled, stops = task.shuffled, _stops(task, sizes, ended)
    records.stops = stops if task.call_groups else None
    records.add_time("read", perf_counter() - began)
    expected = np.cumsum(sizes)[stops - 1] * job.growth
    fitting = stops[expected <= task.credit].max(initial=0)
    if fitting == len(sizes):
        with suppress(TooLarge):
            return _answer(job, task, records, _processed(job.pipeline, task, chunk), ended, empty)
        half = len(sizes) // 2
        fitting = stops[stops <= half].max(initial=stops[0]) if len(stops) > 1 else half
    job.workspace.streams.put_back(0)
    if not fitting:
        return ChunkHeader(None, [], "", [], [], {}, 0, {}, needs=int(expected[0]) + 1), []
    del chunk, records
    return read_chunk(job, _shortened(task, int(fitting)), empty)


def _stops(task: Read, sizes: Ints, ended: bool) -> Ints:
    """The numbers of ranges after which the task may end.

    It never ends within a Batched call, or the rows that share a call would depend on timing.
    """
    if not task.call_groups:
        return np.arange(1, len(sizes) + 1)
    stops: list[int] = []
    size, groups = 0, [*task.call_groups, None]
    for stop, own in enumerate(sizes.tolist(), 1):
        size += own
        last = stop == len(sizes) and (ended or not stops)
        if last or size >= _CALL_BYTES or groups[stop] != groups[stop - 1]:
            stops.append(stop)
            size = 0
    return np.array(stops, np.int64)


def _shortened(task: Read, ranges: int) -> Read:
    task = replace(task, call_groups=task.call_groups[:ranges])
    if isinstance(task, ReadStream):
        return replace(task, numbers=task.numbers[:ranges])
    return replace(task, ranges=task.ranges[: ranges * RANGE.itemsize])


def _processed(pipeline: Pipeline, task: Read, chunk: Chunk) -> Chunk:
    """Run the early stages, and mark the records that are wanted."""
    chunk, counted, middle = chunk.in_subset(), pipeline.counts_made_rows, pipeline.after_maker

    def lean(chunk: Chunk) -> Chunk:
        """Where a function's draws run through a range, it must get the unwanted records too."""
        return chunk if pipeline.draws_by_range else chunk.only_wanted()

    if not counted:
        _want_only(chunk.records, task.kept)
    if middle:
        records = (chunk := pipeline.process(lean(chunk), stop=middle)).records
        if counted:
            _require_counted_rows(records, task.made_rows)
            _want_only(records, task.kept)
        if task.most_made is not None:
            counts = records.ranges["count"]
            records.wanted[runs(0 * counts, counts) >= task.most_made + len(records.faults)] = False
    return pipeline.process(lean(chunk), middle, task.late_start)


def _want_only(records: Records, kept: dict[int, bytes]) -> None:
    """`kept` has the indexes, among the wanted records of some ranges, that stay wanted."""
    starts = offsets_of(records.ranges["count"])
    for entry, indexes in kept.items():
        if entry < len(records.ranges):
            own = records.wanted[starts[entry] : starts[entry + 1]]
            (places,), numbers = own.nonzero(), np.frombuffer(indexes, "<u4")
            own[:] = False
            # A stream may hold fewer records than its index says, which the client reports.
            own[places[numbers[numbers < len(places)]]] = True


def _require_counted_rows(records: Records, counted: list[int]) -> None:
    pairs = zip(records.ranges[: records.covered].tolist(), counted, strict=False)
    for number, ((shard, record, rows, offset, _), own) in enumerate(pairs):
        if rows != own:
            faults = (e for at, e in records.faults.items() if records.range_of[at] == number)
            path, record = records.shards[shard].path, records.shards[shard].first_record + record
            raise Error(
                f"{records.format_place(path, record, offset)}: the records "
                f"from here on give {rows:,} rows, and were counted for {own:,}. The file was "
                f"changed in place: touch it, to have it counted again. {next(faults, '')}".rstrip()
            )


def _answer(
    job: WorkerJob, task: Read, records: Records, chunk: Chunk, ended: bool, empty: Allocate
) -> Answer:
    """`records` are those that were read, which after a maker are not the chunk's."""
    pipeline, unfinished = job.pipeline, task.late_start is not None
    if task.origin:
        chunk = origin.added(chunk, pipeline.source, unfinished)
    header, arrays = packed_answer(
        chunk, empty, unfinished=unfinished, with_keys=pipeline.changes_row_count
    )
    covered = len(header.rows)
    job.workspace.streams.put_back(covered)
    if bytes_read := int(records.ranges["size"][:covered].sum()):
        job.growth = sum(map(len, arrays)) / bytes_read
    header = replace(
        header,
        ended=ended and covered == len(records.ranges),
        bytes_read=bytes_read,
        features=len(pipeline.features or ()),
        remote=any(shard.remote for shard in task.shards.values()),
        key_report=_key_report(pipeline, records, records.wanted, covered),
    )
    return header, arrays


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
