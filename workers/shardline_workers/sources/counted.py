"""Counts a shard's records, and reads all or some of its ranges, in the calling process."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from shardline_loader.data import Ints, offsets_of
from shardline_loader.shards import Choice, Cut, Manifest, RangeTable, Shard, kept_before, narrowed
from shardline_loader.tasks import Read, ReadRanges, ReadStream, Settings

from ..chunk import Chunk
from .base import Source, Workspace


def shard_table(
    source: Source,
    shard: Shard,
    cut: Cut,
    settings: Settings,
    progress: Callable[[int], None] = lambda _: None,
) -> RangeTable:
    """One shard's ranges. Their rows are their records in the shard's subset."""
    counts, sizes = source.ranges(shard, shard.own_cut(cut), settings, progress)
    rows = np.diff(kept_before(shard.subset, offsets_of(counts)))
    return RangeTable.of([len(counts)], counts, sizes, rows)


def narrowed_here(source: Source, manifest: Manifest, choices: Sequence[Choice] = ()) -> Manifest:
    """`narrowed`, with the records counted in this process."""

    def count(shards: list[Shard]) -> list[int]:
        return [int(shard_table(source, each, Cut(), Settings()).records[-1]) for each in shards]

    return narrowed(manifest, choices, count)


def chunks(
    source: Source, shard: Shard, number: int = 0, key: int = 0, cut: Cut | None = None
) -> Iterator[Chunk]:
    """Read a shard of any source in order, and yield a chunk for each range of records.

    `key` and the shard's `number` seed the random numbers that ops draw for these records.
    """
    workspace, next_range, ended = Workspace(), 0, False
    while not ended:
        task = ReadStream({number: shard}, key, 0, {}, [next_range], cut or Cut())
        chunk, ended = source.read(task, workspace)
        yield chunk
        next_range += 1


def range_chunks(
    source: Source,
    shard: Shard,
    table: RangeTable,
    ids: Ints,
    cut: Cut,
    settings: Settings,
    number: int = 0,
    key: int = 0,
) -> Iterator[Chunk]:
    """A chunk for each of these ranges of the shard's own table, whose `ids` must rise.

    `key` and the shard's `number` seed the random numbers that ops draw for these records.
    """
    # These tasks have one range each, so a stream inflates less if most ranges are wanted.
    seeks = shard.compression == "none" or (shard.checkpoints and 2 * len(ids) < table.firsts[-1])

    def task(own: int) -> Read:
        if shard.part or not seeks:
            return ReadStream({number: shard}, key, 0, {}, [own], cut)
        ranges = table.describe(np.array([own]))
        ranges["shard"] = number
        return ReadRanges({number: shard}, key, 0, {}, ranges.tobytes())

    workspace = Workspace(settings)
    for own, following in pairwise([*ids.tolist(), None]):
        assert own is not None
        if following is not None:
            source.prefetch(task(following))
        chunk, _ = source.read(task(own), workspace)
        chunk.records.settings = settings
        yield chunk
