"""The bytes of a task's ranges, from shards whose records lie end to end, however framed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from shardline_loader.data import Array, Ints, offsets_of
from shardline_loader.shards import RANGE, Shard
from shardline_loader.tasks import Read, ReadRanges, ReadStream

from ..storage import ShardFile, storage_of
from .base import MAX_TASK_BYTES, Workspace, first_ranges
from .stream import Stream, cut_ranges

# A shard from its start, as runs of whole records with their sizes.
Blocks: TypeAlias = Callable[[Shard], Iterable[tuple[memoryview, Ints]]]

_MAX_PARKED = 40  # more than two groups of lanes


def fetch(
    task: Read, workspace: Workspace, blocks: Blocks, header_bytes: int = 0
) -> tuple[Array, Array, bool]:
    """The task's first ranges, their bytes end to end, and whether they end its stream.

    Ranges count their offsets from the first record, which lies `header_bytes` into its shard.
    """
    if isinstance(task, ReadStream):
        return _read_stream(task, workspace, blocks)
    expect(task, header_bytes)
    return *_read_ranges(task, header_bytes), False


def expect(task: Read, header_bytes: int = 0) -> None:
    """Start the requests that `fetch` will need of remote shards, all at once."""
    remote = {number: shard for number, shard in task.shards.items() if shard.remote}
    if not remote:
        return
    if isinstance(task, ReadStream):
        if task.numbers[0] == 0:  # further on, a stream reads ahead by itself
            (shard,) = remote.values()
            storage_of(shard.path).expect_pieces(shard)
        return
    for number, _, _, offset, size in first_ranges(np.frombuffer(task.ranges, RANGE)).tolist():
        if number in remote:
            storage_of(remote[number].path).expect(remote[number], header_bytes + offset, size)


def _read_ranges(task: ReadRanges, header_bytes: int) -> tuple[Array, Array]:
    ranges = first_ranges(np.frombuffer(task.ranges, RANGE))
    starts = offsets_of(ranges["size"])
    data = np.empty(starts[len(ranges)], np.uint8)
    view, parts = data.data, defaultdict(list)
    for (shard, _, _, offset, size), start in zip(ranges.tolist(), starts.tolist(), strict=False):
        parts[shard].append((header_bytes + offset, view[start : start + size]))
    for shard, wanted in parts.items():
        with ShardFile(task.shards[shard]) as file:
            file.read_into(wanted)
    return ranges, data


def _read_stream(
    task: ReadStream, workspace: Workspace, blocks: Blocks
) -> tuple[Array, Array, bool]:
    ((number, shard),) = task.shards.items()
    parked = workspace.parked
    stream: Stream | None = parked.pop((number, task.cut), None)  # another cut, other ranges
    if stream is None or stream.position > task.numbers[0]:
        stream = Stream(cut_ranges(blocks(shard), task.cut))
    found = stream.read(task.numbers, MAX_TASK_BYTES)
    parked[number, task.cut] = stream
    if len(parked) > _MAX_PARKED:
        del parked[next(iter(parked))]
    ranges = np.array([(number, r.record, r.count, r.offset, r.size) for r in found], RANGE)
    data = bytearray().join(piece for found_range in found for piece in found_range.pieces)
    return ranges, np.frombuffer(data, np.uint8), stream.ended
