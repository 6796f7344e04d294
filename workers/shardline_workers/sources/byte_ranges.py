"""Fetches the bytes for a read task, for any format that stores its records end to end.

A task names *ranges*, which are runs of consecutive records. A `ReadRanges` task has their byte
offsets, so they are read directly, or through a compressed shard's checkpoints. A `ReadStream` task
has only range numbers. Its shard is read from its start, and kept open for the next task.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from shardline_loader.data import Array
from shardline_loader.shards import RANGE, WIDE_CUT, Shard
from shardline_loader.tasks import Read, ReadRanges, ReadStream, Settings

from ..storage import Decompressed, ShardFile, storage_of
from . import checkpoints
from .base import MAX_TASK_BYTES, Workspace, first_ranges
from .checkpoints import Blocks, Checkpoints
from .stream import cut_ranges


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
    return *_read_ranges(task, workspace.settings, blocks, header_bytes), False


def prepare(
    shard: Shard,
    settings: Settings,
    progress: Callable[[int], None],
    blocks: Blocks,
    header_bytes: int = 0,
) -> None:
    """Build the checkpoints of a compressed shard that has none."""
    if shard.lacks_checkpoints:
        Checkpoints(shard, blocks, header_bytes, settings.index_cache, progress).use(lambda _: None)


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
    compressed = defaultdict(list)
    for number, offset, size in _reads(task, first_ranges(np.frombuffer(task.ranges, RANGE))):
        if (own := remote.get(number)) and own.compression == "none":
            storage_of(own.path).prefetch(own, header_bytes + offset, size)
        elif own and size:
            compressed[own].append((header_bytes + offset, size))
    for shard, parts in compressed.items():
        checkpoints.prefetch(shard, parts)


def _reads(task: Read, ranges: Array) -> list[list[int]]:
    """The shard number, offset and size of each read. A plain shard has one for each range.

    A compressed shard's consecutive ranges are joined, up to the size that suits a request.
    """
    compressed = {number for number, shard in task.shards.items() if shard.compression != "none"}
    reads: list[list[int]] = []
    following = None
    for number, _, _, offset, size in ranges.tolist():
        cell = number, offset // WIDE_CUT.max_bytes
        if number in compressed and following == (cell, offset):
            reads[-1][2] += size
        else:
            reads.append([number, offset, size])
        following = cell, offset + size
    return reads


def _read_ranges(
    task: ReadRanges, settings: Settings, blocks: Blocks, header_bytes: int
) -> tuple[Array, Array]:
    ranges = first_ranges(np.frombuffer(task.ranges, RANGE))
    data = np.empty(ranges["size"].sum(), np.uint8)
    view, parts, compressed = data.data, defaultdict(list), []
    for number, offset, size in _reads(task, ranges):
        parts[number].append((header_bytes + offset, view[:size]))
        view = view[size:]
    for number, wanted in parts.items():
        if (shard := task.shards[number]).compression == "none":
            with ShardFile(shard) as file:
                file.read_into(wanted)
        elif wanted := [part for part in wanted if part[1]]:
            own = Checkpoints(shard, blocks, header_bytes, settings.index_cache)
            compressed.append((own, wanted))
    checkpoints.read_into(compressed)
    return ranges, data


def _read_stream(
    task: ReadStream, workspace: Workspace, blocks: Blocks
) -> tuple[Array, Array, bool]:
    ((number, shard),) = task.shards.items()
    # `task.cut` is the rule that divides the shard into ranges, so each cut needs its own stream.
    found, ended = workspace.streams.read(
        (number, task.cut),
        lambda: cut_ranges(blocks(shard, Decompressed(shard)), shard.own_cut(task.cut)),
        task.numbers,
        MAX_TASK_BYTES,
    )
    ranges = np.array([(number, r.record, r.count, r.offset, r.size) for r in found], RANGE)
    data = bytearray().join(buffer for found_range in found for buffer in found_range.pieces)
    return ranges, np.frombuffer(data, np.uint8), ended
