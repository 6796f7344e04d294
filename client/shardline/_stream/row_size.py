"""Estimates the size of a dataset's rows, from which shuffle=True picks the size of its buffer.

The sample is a few ranges (runs of consecutive records). Data is often sorted by length, so they
are spread over the shards and within them. The sample depends only on the files, which gives every
rank the same estimate.
"""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from shardline_loader.data import Ints, stored_bytes
from shardline_loader.plan import Group, Lane, PartialStreamLane, RangeLane, Selection
from shardline_loader.shards import Cut, Manifest

from .catalog import Catalog
from .prefetch import ChunkSlice, Reading

_SHARDS, _RANGES = 8, 16
# A stream can't seek, so only the last and the largest are sampled past the start, up to 64 MiB.
_STREAM_START, _STREAM_DEPTHS = np.zeros(1, np.int64), np.array([0, *2 ** np.arange(9)])
_EPISODE_DEPTHS = 4  # of those, where a range is an episode, which may have many megabytes


def row_bytes(catalog: Catalog, budget: int) -> float:
    """Mean row size in the largest quarter of the sampled ranges, as those may fill a buffer.

    The rows are those that the buffer holds, before any late stage. `budget` is a Reading's.
    """
    groups = (Group(n, {0: lane}, {0: 0}, 1, 0) for n, lane in enumerate(_lanes(catalog)))
    late_start = catalog.leanest_late_start()
    if sizes := sorted(_means(catalog.read(groups, Reading(late_start, budget)))):
        return float(np.mean(sizes[len(sizes) * 3 // 4 :]))
    # A Filter has left no row of the sample, so find the first range in which it leaves any.
    catalog.sample()
    with closing(catalog.read(catalog.in_file_order(), Reading(late_start, 0))) as found:
        return next(_means(found))


def _means(found: Iterator[ChunkSlice]) -> Iterator[float]:
    """The mean row size of each range that has a good row."""
    for each in found:
        for good in each.good_rows_by_range():
            yield (stored_bytes(good) - len(good) * each.opener.uncounted_bytes) / len(good)


def _lanes(catalog: Catalog) -> Iterator[Lane]:
    """The ranges to sample."""
    if not (shards := [shard for shard in catalog.manifest.shards if shard.size]):
        return
    largest = max(range(len(shards)), key=lambda number: shards[number].size)
    picked = sorted({largest, *_spread(len(shards), _SHARDS).tolist()})
    chosen = Manifest([shards[number] for number in picked], catalog.manifest.streamed)
    if chosen.streamed:
        for shard, number in enumerate(picked):
            numbers = _STREAM_DEPTHS if number in (largest, picked[-1]) else _STREAM_START
            numbers = numbers[: _EPISODE_DEPTHS if catalog.manifest.episodes else None]
            yield PartialStreamLane(chosen, shard, Cut(), numbers, np.empty(len(numbers), object))
    else:
        table = catalog.index(chosen, Cut())
        ranges = (ids := table.with_rows())[_spread(len(ids), _RANGES)]
        yield RangeLane(chosen, table, Selection.whole(ranges, table.rows_of(ranges)))


def _spread(count: int, most: int) -> Ints:
    """Evenly spaced numbers below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
