"""Reads a shard that allows no random access, such as a compressed one, range by range.

A *range* is a run of consecutive records. `cut_ranges` groups the records into ranges as they are
read, and `Stream` returns the ranges that a task asks for by number.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shardline_loader.data import Ints
from shardline_loader.errors import Error
from shardline_loader.shards import Cut, Cutter


@dataclass(slots=True)
class Range:
    """`count` records from number `record` on, which take `size` bytes from `offset` on."""

    record: int
    count: int
    offset: int
    size: int
    buffers: list[memoryview]


def cut_ranges(blocks: Iterable[tuple[memoryview, Ints]], cut: Cut) -> Iterator[Range]:
    """Regroup blocks of records into the ranges that `cut` defines.

    If reading the blocks raises an error, the records before the error are yielded first.
    """
    cutter = Cutter(cut)
    record = offset = 0
    buffers: list[memoryview] = []
    failure = None
    try:
        for data, sizes in blocks:
            base = at = cutter.offset
            for next_record, next_offset in cutter.starts(sizes).tolist():
                if next_record:
                    buffers.append(data[at - base : next_offset - base])
                    yield Range(record, next_record - record, offset, next_offset - offset, buffers)
                record, offset, at, buffers = next_record, next_offset, next_offset, []
            buffers.append(data[at - base :])
    except Error as error:
        failure = error
    if cutter.records:
        yield Range(record, cutter.records - record, offset, cutter.offset - offset, buffers)
    if failure:
        raise failure


class Stream:
    """A forward-only cursor over a shard's ranges. The file stays open between tasks."""

    def __init__(self, ranges: Iterator[Range]) -> None:
        self._ranges = ranges
        self._failure: Error | None = None
        self.position = 0  # the number of the next range
        self.ended = False

    def read(self, numbers: list[int], max_bytes: int) -> list[Range]:
        """Return the ranges with these ascending numbers, and stop once `max_bytes` is reached.

        If an error follows some of the ranges, they are returned, and the next call raises it.
        """
        found: list[Range] = []
        while len(found) < len(numbers) and max_bytes > 0 and not self._failure:
            try:
                next_range = next(self._ranges)
            except StopIteration:
                self.ended = True
                break
            except Error as error:
                self._failure = error
                break
            if self.position == numbers[len(found)]:
                found.append(next_range)
                max_bytes -= next_range.size
            self.position += 1
        if self._failure and not found:
            raise self._failure
        return found
