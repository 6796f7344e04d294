"""Serves formats that store records in *groups*, each of which is decoded from its start.

A Parquet row group is one. Each run of groups becomes a shard of its own, a *part* of its file,
which is read as a stream. So an epoch shuffles and interleaves the parts, workers and ranks share
one large file, and a group may be far larger than a task.

The files' metadata gives the record counts, so nothing is scanned. All of a part's records count as
equally large. Saved states rely on these rules and numbers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from shardline_loader.data import Array, Ints
from shardline_loader.errors import CorruptRecord
from shardline_loader.shards import RANGE, Cut, Part, Shard
from shardline_loader.tasks import Read, ReadStream

from ..chunk import Records
from .base import MAX_TASK_BYTES, Source, Workspace, range_sizes, same_sizes
from .stream import Range

Data = TypeVar("Data")

# A part has about this many stored bytes, unless a dataset then has fewer or more parts than this.
_PART_BYTES = 16 * 2**20
_FEWEST_PARTS, _MOST_PARTS = 64, 4096


class Group(NamedTuple):
    """What a file's metadata says of one group."""

    records: int
    stored: int  # its bytes in the file
    decoded: int  # about the bytes of what will be read of it, once decoded


class Block(NamedTuple, Generic[Data]):
    """Records `start` to `stop` of some decoded `data`, or as many records lost to that damage."""

    data: Data | CorruptRecord
    start: int
    stop: int


def parts_of(files: Sequence[tuple[Shard, Sequence[Group]]]) -> list[Shard]:
    """Divide each file at the ends of some of its groups. A file without records has one part."""
    total = sum(group.stored for _, groups in files for group in groups)
    least = min(total // _FEWEST_PARTS, max(_PART_BYTES, total // _MOST_PARTS))
    return [part for file, groups in files for part in _parts(file, groups, least)]


def _parts(file: Shard, groups: Sequence[Group], least: int) -> Iterator[Shard]:
    filled = [group for group in groups if group.records]
    if not filled:
        yield replace(file, size=0, records=0, part=Part(0, file.size))
    first = records = stored = decoded = 0
    for number, group in enumerate(filled, 1):
        records, stored = records + group.records, stored + group.stored
        decoded += group.decoded
        if stored >= least or number == len(filled):
            # As a power of two, the size seldom depends on the library's release or on one column.
            size = records << max(0, decoded // records - 1).bit_length()
            yield replace(file, size=size, records=records, part=Part(first, file.size))
            first, records, stored, decoded = first + records, 0, 0, 0


def part_ranges(part: Shard, cut: Cut) -> tuple[Array, Array]:
    """The result of `Source.ranges` for a part."""
    records = part.records or 0
    return range_sizes(same_sizes(records, part.size // max(1, records)), cut)


def read_part(
    source: Source,
    task: Read,
    workspace: Workspace,
    blocks: Callable[[Shard], Iterable[Block[Data]]],
) -> tuple[Records, Ints, list[Block[Data]], bool]:
    """Read a task's ranges of a part. `blocks` must yield exactly the part's records, in order.

    Returns the task's Records with the faults of the lost ones, the origins of the others, the
    blocks that hold those, and whether the part has ended.
    """
    assert isinstance(task, ReadStream)
    ((number, part),) = task.shards.items()
    found, ended = workspace.streams.read(
        (number, task.cut),
        lambda: _ranges(part, task.cut, iter(blocks(part))),
        task.numbers,
        MAX_TASK_BYTES,
    )
    ranges = np.array([(number, r.record, r.count, r.offset, r.size) for r in found], RANGE)
    offsets = np.zeros(ranges["count"].sum(), np.int64)
    records = Records(task.shards, ranges, offsets, task.key, format_place=source.place)
    pieces = [block for each in found for block in each.pieces]
    good: list[Block[Data]] = []
    for data, start, stop in pieces:
        if isinstance(data, CorruptRecord):
            continue
        if good and good[-1].data is data and good[-1].stop == start:
            good[-1] = Block(data, good[-1].start, stop)
        else:
            good.append(Block(data, start, stop))
    return records, mark_lost(records, pieces), good, ended


def mark_lost(records: Records, blocks: Iterable[Block[Data]]) -> Ints:
    """Give the records of damaged blocks their faults, and return the origins of the others."""
    whole, origin = np.ones(len(records), bool), 0
    for data, start, stop in blocks:
        first, origin = origin, origin + stop - start
        if isinstance(data, CorruptRecord):
            whole[first:origin] = False
            records.faults |= dict.fromkeys(range(first, origin), data)
    return np.flatnonzero(whole)


def _ranges(part: Shard, cut: Cut, blocks: Iterator[Block[Data]]) -> Iterator[Range]:
    """Regroup blocks into the part's ranges."""
    record = offset = start = stop = 0
    counts, sizes = part_ranges(part, cut)
    for count, size in zip(counts.tolist(), sizes.tolist(), strict=True):
        pieces, needed = [], count
        while needed:
            if start == stop:
                data, start, stop = next(blocks)
            taken = min(needed, stop - start)
            pieces.append(Block(data, start, start + taken))
            start, needed = start + taken, needed - taken
        yield Range(record, count, offset, size, pieces)
        record, offset = record + count, offset + size
