"""Divides a stream of records into shards of consecutive records. No file is touched here."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from shardline_loader.data import Ints, offsets_of

SHARD_BYTES = 128 * 2**20  # before compression


class Block(NamedTuple):
    """Whole framed records, end to end, and the size of each."""

    data: memoryview
    sizes: Ints


# The most records and bytes for a shard, given its number, and the records and bytes before it.
Limits: TypeAlias = Callable[[int, int, int], tuple[float, float]]


def by_size(shard: int, records_before: int, bytes_before: int) -> tuple[float, float]:
    """The limits for as many shards as it takes, of SHARD_BYTES each."""
    return math.inf, SHARD_BYTES


def by_count(shards: int, records: int, size: int) -> Limits:
    """The limits that divide these records evenly by size, and leave one for each later shard."""

    def limits(shard: int, records_before: int, bytes_before: int) -> tuple[float, float]:
        left = shards - shard
        return records - records_before - (left - 1), (size - bytes_before) / left

    return limits


def cut(blocks: Iterable[Block], limits: Limits) -> Iterator[tuple[int, Block]]:
    """Yield the records again, each block with the number of its shard.

    A shard takes its first record whatever the limits, and each further one of which half fits.
    """
    shard = records = size = first_record = 0
    end_record, end_byte = limits(0, 0, 0)
    for data, sizes in blocks:
        while len(sizes):
            offsets = offsets_of(sizes)
            fitting = int(np.searchsorted(size + offsets[:-1] + sizes / 2, end_byte, "right"))
            count = int(max(min(fitting, end_record - records), records == first_record))
            if count > 0:
                taken = int(offsets[count])
                yield shard, Block(data[:taken], sizes[:count])
                data, sizes = data[taken:], sizes[count:]
                records, size = records + count, size + taken
            if len(sizes):
                shard, first_record = shard + 1, records
                most_records, most_bytes = limits(shard, records, size)
                end_record, end_byte = records + most_records, size + most_bytes
