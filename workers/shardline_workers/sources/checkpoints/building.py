"""Builds a shard's checkpoints, in the same pass that finds its records.

ISA-L inflates the shard to find the records, and zlib follows it through the same bytes to where
the checkpoints belong.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from msgspec.structs import replace

from shardline_loader.data import Ints
from shardline_loader.shards import CHECKPOINT_CUT, WIDE_CUT, Cutter, Shard
from shardline_workers.storage import (
    Checkpoint,
    CheckpointFinder,
    Decompressed,
    storage_of,
    writing,
)

from ..stored import checkpoints_path
from .file_format import CheckpointWriter

# Divides a shard's contents into blocks of whole records, each with its records' sizes.
Blocks: TypeAlias = Callable[[Shard, Decompressed], Iterable[tuple[memoryview, Ints]]]


def building(
    shard: Shard, blocks: Blocks, header_bytes: int, writer: CheckpointWriter
) -> Iterator[tuple[Ints, int]]:
    """Yield blocks of record sizes, each with the number of file bytes covered so far."""
    finder, cutter, wide_cutter = CheckpointFinder(shard), Cutter(CHECKPOINT_CUT), Cutter(WIDE_CUT)
    wide: set[int] = set()

    def write(checkpoints: Iterable[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            writer.add(checkpoint, checkpoint.offset in wide)
            wide.discard(checkpoint.offset)

    contents = Decompressed(shard, finder.feed)
    for _, sizes in blocks(shard, contents):
        if sizes.all():  # otherwise it is a truncated record, which is never read
            wide.update((header_bytes + wide_cutter.starts(sizes)[:, 1]).tolist())
            for offset in cutter.starts(sizes)[:, 1].tolist():
                write(finder.add(header_bytes + offset))
        yield sizes, contents.bytes_read
    end = header_bytes + cutter.offset if cutter.records else 0
    write(finder.finish(end))
    writer.finish(end)


def storing(shard: Shard, blocks: Blocks) -> Iterator[tuple[Ints, int]]:
    """Like `building`. The checkpoints are stored with the shard when the iteration ends."""
    path = checkpoints_path(shard)
    with writing(path):
        pending = storage_of(path).create(path)
        try:
            writer = CheckpointWriter(replace(shard, stamp=""), pending.file.write)
            yield from building(shard, blocks, 0, writer)
            pending.publish()
        finally:
            pending.discard()
