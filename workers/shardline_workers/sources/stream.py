"""The ranges of a shard that can only be read from its start."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shardline_loader.data import Ints
from shardline_loader.errors import Error
from shardline_loader.shards import Cut, Cutter


@dataclass(slots=True)
class Range:
    record: int
    count: int
    offset: int
    size: int
    pieces: list[memoryview]


def cut_ranges(blocks: Iterable[tuple[memoryview, Ints]], cut: Cut) -> Iterator[Range]:
    """Where the blocks end in an error, the records before it still come first."""
    cutter = Cutter(cut)
    record = offset = 0
    pieces: list[memoryview] = []
    failure = None
    try:
        for data, sizes in blocks:
            base = at = cutter.offset
            for next_record, next_offset in cutter.starts(sizes).tolist():
                if next_record:
                    pieces.append(data[at - base : next_offset - base])
                    yield Range(record, next_record - record, offset, next_offset - offset, pieces)
                record, offset, at, pieces = next_record, next_offset, next_offset, []
            pieces.append(data[at - base :])
    except Error as error:
        failure = error
    if cutter.records:
        yield Range(record, cutter.records - record, offset, cutter.offset - offset, pieces)
    if failure:
        raise failure


class Stream:
    """Goes forward only. Between tasks it is parked with its file open."""

    def __init__(self, ranges: Iterator[Range]) -> None:
        self._ranges = ranges
        self._failure: Error | None = None
        self.position = 0
        self.ended = False

    def read(self, numbers: list[int], max_bytes: int) -> list[Range]:
        """These ranges, up to the one that passes `max_bytes`.

        An error is raised once nothing lies before it.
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
