"""Reads a shard that allows no random access, such as a compressed one, range by range.

A *range* is a run of consecutive records. `cut_ranges` groups the records into ranges as they are
read, and `Stream` returns the ranges that a task asks for by number. A task may deliver only some
of its ranges, and a later task may run before the rest are asked for again. So a stream keeps the
ranges that it *owes*, and need not start over for them.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardline_loader.data import Ints
from shardline_loader.errors import Error
from shardline_loader.shards import Cut, Cutter

_MAX_OPEN = 40  # over twice the number of shards that a loader interleaves
_MAX_KEPT_BYTES = 128 * 2**20


@dataclass(slots=True)
class Range:
    """`count` records from number `record` on, which take `size` bytes from `offset` on."""

    record: int
    count: int
    offset: int
    size: int
    pieces: list[Any]  # its contents, such as buffers of bytes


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
        self._position = 0  # the number of the next range
        self._owed: set[int] = set()  # numbers from the position on
        self.kept: dict[int, Range] = {}  # the owed ranges before the position

    def can_read(self, numbers: list[int]) -> bool:
        return all(number >= self._position or number in self.kept for number in numbers)

    def read(self, numbers: list[int], max_bytes: int) -> tuple[dict[int, Range], bool]:
        """Return the ranges with these ascending numbers, and stop once `max_bytes` is reached.

        Also returns whether the shard ended before the next of them. If an error follows some of
        the ranges, they are returned, and a call that starts with the next one raises it.
        """
        found: dict[int, Range] = {}
        self._owed.update(number for number in numbers if number >= self._position)
        for number in numbers:
            if max_bytes <= 0:
                break
            while number >= self._position and self._advance():
                pass
            if number not in self.kept:
                if self._failure and not found:
                    raise self._failure
                self._owed.clear()
                return found, not self._failure
            found[number] = self.kept.pop(number)
            max_bytes -= found[number].size
        return found, False

    def _advance(self) -> bool:
        """Read one more range, if there is one."""
        try:
            next_range = next(self._ranges)
        except StopIteration:
            return False
        except Error as error:
            self._failure = error
            return False
        if self._position in self._owed:
            self._owed.remove(self._position)
            self.kept[self._position] = next_range
        self._position += 1
        return True


class OpenStreams:
    """A job's open streams in one worker. Both they and their kept ranges are limited."""

    def __init__(self) -> None:
        self._streams: dict[Hashable, Stream] = {}  # the least recently used first
        self._last: tuple[Stream, dict[int, Range]] | None = None

    def read(
        self,
        key: Hashable,
        start: Callable[[], Iterator[Range]],
        numbers: list[int],
        max_bytes: int,
    ) -> tuple[list[Range], bool]:
        """Like `Stream.read`. `start` reads the shard from its start, if that is needed."""
        self._last, stream = None, self._streams.pop(key, None)
        if stream is None or not stream.can_read(numbers):
            stream = Stream(start())
        found, ended = stream.read(numbers, max_bytes)
        self._streams[key], self._last = stream, (stream, found)
        if len(self._streams) > _MAX_OPEN:
            del self._streams[next(iter(self._streams))]
        return list(found.values()), ended

    def put_back(self, delivered: int) -> None:
        """Keep the ranges of the last read, except for the first `delivered`."""
        if self._last is not None:
            (stream, found), self._last = self._last, None
            stream.kept.update(list(found.items())[delivered:])
        total = sum(each.size for own in self._streams.values() for each in own.kept.values())
        for stream in self._streams.values():
            if total > _MAX_KEPT_BYTES:
                total -= sum(each.size for each in stream.kept.values())
                stream.kept.clear()
