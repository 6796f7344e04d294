"""Fetches the bytes for a read task, for any format that stores its records end to end.

A task names *ranges*, which are runs of consecutive records. A `ReadRanges` task has their byte
offsets, so they are read directly. A `ReadStream` task has only range numbers, as its shard is
compressed or not indexed. That shard is read from its start, and kept open for the next task.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from shardline_loader.data import Array, Ints, offsets_of
from shardline_loader.shards import RANGE, Shard
from shardline_loader.tasks import Read, ReadRanges, ReadStream

from ..storage import ShardFile, storage_of
from .base import MAX_TASK_BYTES, Workspace, first_ranges
from .stream import cut_ranges

# Reads a shard from its start, and yields blocks of whole records, each with its records' sizes.
Blocks: TypeAlias = Callable[[Shard], Iterable[tuple[memoryview, Ints]]]


def fetch(
    task: Read, workspace: Workspace, blocks: Blocks, header_bytes: int = 0
) -> tuple[Array, Array, bool]:
    """Read the task's ranges, up to about MAX_TASK_BYTES.

    Returns the ranges that were read, their concatenated bytes, and whether a stream reached its
    end. Range offsets count from the first record, which starts `header_bytes` into its shard.
    """
    if isinstance(task, ReadStream):
        return _read_stream(task, workspace, blocks)
    prefetch(task, header_bytes)
    return *_read_ranges(task, header_bytes), False


def prefetch(task: Read, header_bytes: int = 0) -> None:
    """Start all the requests to remote shards that `fetch` will need for this task."""
    remote = {number: shard for number, shard in task.shards.items() if shard.remote}
    if not remote:
        return
    if isinstance(task, ReadStream):
        if task.numbers[0] == 0:  # later, the open stream prefetches by itself
            (shard,) = remote.values()
            storage_of(shard.path).prefetch_start(shard)
        return
    for number, _, _, offset, size in first_ranges(np.frombuffer(task.ranges, RANGE)).tolist():
        if number in remote:
            storage_of(remote[number].path).prefetch(remote[number], header_bytes + offset, size)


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
    # `task.cut` is the rule that divides the shard into ranges, so each cut needs its own stream.
    found, ended = workspace.streams.read(
        (number, task.cut),
        lambda: cut_ranges(blocks(shard), task.cut),
        task.numbers,
        MAX_TASK_BYTES,
    )
    ranges = np.array([(number, r.record, r.count, r.offset, r.size) for r in found], RANGE)
    data = bytearray().join(buffer for found_range in found for buffer in found_range.buffers)
    return ranges, np.frombuffer(data, np.uint8), ended
