"""The shuffle buffer, which takes rows in the plan's order and emits them in shuffled order.

Rows are shuffled in *windows*, each the size of the buffer and emitted in a seeded permutation. So
a position is a few numbers. A window never spans two epochs. Without shuffling, a window is a slice
of one chunk, emitted in order. A bad record is a *hole*: it takes a place, but gives no row.

The buffer holds references, so a window's chunks stay in memory until its last row is used. The
next window fills meanwhile, at twice the pace, and as far as the limit on bytes allows.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shardline_loader.data import Refs
from shardline_loader.errors import Error, Refused
from shardline_loader.plan import Bookmark, Position

from .bookmarks import CHECKSUM_VALUES, Window
from .chunks import HoleCounter
from .prefetch import ChunkSlice
from .runs import Run, Waiting

REF_BYTES = 16  # a row's reference, and its place in the permutation
_MOST_FILLED = 2  # windows that may wait for their turn


@dataclass(frozen=True)
class Rules:
    """A ShuffleBuffer's settings and callbacks."""

    size: int  # of a window, or 0 without shuffling
    shuffle: Callable[[Refs, Position, int], None]  # in place, by the epoch's start and rows before
    on_epoch_end: Callable[[int], None]  # called with the epoch's number of rows
    on_filling: Callable[[int], None]  # called with the first window's rows so far
    max_bytes: float
    rows_expected: int  # in an epoch, or 0 if that is unknown
    skip_errors: int
    repeat: bool


@dataclass(slots=True)
class _Contents:
    window: Window
    parts: list[Refs] = field(default_factory=list)
    bytes: float = 0.0
    last: bool = False  # of its epoch


class ShuffleBuffer:
    def __init__(
        self, feed: Iterator[ChunkSlice | Position | Waiting], bookmark: Bookmark, rules: Rules
    ) -> None:
        self._feed, self._rules = feed, rules
        start = next(feed)
        assert isinstance(start, Position)
        self._filling = _Contents(Window(start, bookmark.rows_before, bool(rules.size)))
        self._filled: deque[_Contents] = deque()
        self._current = _Contents(Window(start, 0, False))
        self._rest = Refs.joined([])  # the current window's rows that are still to be emitted
        self._slice: ChunkSlice | None = None
        self._starting = True
        self._failure: Error | None = None
        self._holes = HoleCounter(rules.skip_errors)
        self._rows_to_skip, self._to_discard = bookmark.place.row, bookmark.emitted
        # The restored checksum, until the rows that it covers have been read again.
        self._expected, self._found = bookmark.kept, 0
        self.containers = b""  # for late stages, from a chunk's header
        self.rows_read = -bookmark.emitted
        self.window_bytes = 0  # of the largest window so far
        self.limited = False  # whether the limit on bytes has kept a window from filling early

    def take(self, most: int) -> Run | Waiting | None:
        """Up to `most` rows of one window. Without repeat, None marks the end of each epoch."""
        while not len(self._rest):
            if self._current.last:
                window, self._current.last = self._current.window, False
                self._rules.on_epoch_end(window.rows_before + window.count)
                if not self._rules.repeat:
                    return None
            while not self._filled:
                if self._failure:
                    raise self._failure
                if waiting := self._read(self._rules.size):
                    return waiting
            self._begin(self._filled.popleft())
        window, rest = self._current.window, self._rest
        start, refs = window.count - len(rest), rest[:most]
        self._rest = rest[most:] if most < len(rest) else Refs(rest.index[:0].copy())
        return Run(refs, [(window, start, start + len(refs))])

    def read_ahead(self) -> None:
        """Fill the next windows with rows that have arrived, in step with those emitted."""
        rules, current = self._rules, self._current
        while rules.size and len(self._filled) < _MOST_FILLED and not self._failure:
            held = [self._filling, *self._filled] + ([current] if len(self._rest) else [])
            emitted = current.window.count - len(self._rest)
            rows = min(rules.size + 2 * emitted, 2 * rules.size)
            rows -= sum(each.window.count for each in held)
            if sum(each.bytes for each in held) >= rules.max_bytes:
                self.limited = True
                return
            if rows <= 0 or self._read(rows):
                return

    def _begin(self, contents: _Contents) -> None:
        window = contents.window
        if self._expected is not None:
            self._require_same_records(contents)
        refs, contents.parts = Refs.joined(contents.parts), []
        if window.shuffled:
            # This may change a part of a chunk's references, but no other window has that part.
            self._rules.shuffle(refs, window.start, window.rows_before)
            self.window_bytes = max(self.window_bytes, int(contents.bytes))
        self._starting = False
        self._current, self._rest = contents, refs[self._to_discard :]
        # A bookmark lies within its epoch, whatever the state says.
        self._to_discard = 0 if contents.last else max(0, self._to_discard - window.count)

    def _require_same_records(self, contents: _Contents) -> None:
        """Unshuffled windows vary in length, so the restored one may now be several."""
        window = contents.window
        self._found += window.kept(self._to_discard)
        if self._to_discard > window.count and not contents.last:
            return
        if self._found % CHECKSUM_VALUES != self._expected:
            raise Refused(
                "the state was saved when Filter or FlatMap gave other rows than now, so going on "
                "would repeat some records and lose others. Restore the earlier transform, or go "
                f"on with the next epoch: loader.set_epoch({window.start.epoch + 1})."
            )
        self._expected = None

    def _read(self, most: int) -> Waiting | None:
        """Take one item from the feed, or put rows into the next window. An error is kept."""
        try:
            if self._slice is not None:
                self._put(self._slice, most)
                return None
            if self._starting:
                self._rules.on_filling(self._filling.window.count)
            item = next(self._feed)
        except Error as error:  # the windows before it are sound, so they go first
            self._failure = error
            return None
        if isinstance(item, Position):
            self._filling.last = True
            self._close_window(Window(item, 0, bool(self._rules.size)))
        elif isinstance(item, ChunkSlice):
            if skipped := min(self._rows_to_skip, item.stop - item.start):
                self._found = item.places.checksum(item.start, self._rows_to_skip)
            item.start, self._rows_to_skip = item.start + skipped, 0
            self.containers = self.containers or item.containers
            self._slice = item if item.start < item.stop else None
        else:
            return item
        return None

    def _close_window(self, following: Window) -> None:
        self._filled.append(self._filling)
        self._filling = _Contents(following)

    def _put(self, source: ChunkSlice, most: int) -> None:
        contents, size = self._filling, self._rules.size
        window, count = contents.window, source.stop - source.start
        count = min(count, most, size - window.count) if size else count
        refs = source.refs[source.start : source.start + count]
        if size:
            contents.bytes += count * (source.row_bytes + REF_BYTES)
            self._check_size(source, contents.bytes, window.count + count)
        for place, fault in refs.holes():
            if error := self._holes.count(window.start.epoch, fault):
                if size or not place:
                    raise error
                refs, count, self._failure = refs[:place], place, error
                break
        if not window.count:
            window.places, window.first = source.places, source.start
        window.checksum += source.places.checksum(source.start, count)
        contents.parts.append(refs)
        window.count, self.rows_read = window.count + count, self.rows_read + count
        source.start += count
        if source.start == source.stop:
            self._slice = None
        if window.count >= size:
            before = window.rows_before + window.count
            self._close_window(Window(window.start, before, window.shuffled))

    def _check_size(self, source: ChunkSlice, size: float, count: int) -> None:
        rules, fixed_bytes = self._rules, source.opener.fixed_bytes + REF_BYTES
        at_least = max(size, fixed_bytes * min(rules.size, rules.rows_expected))
        if source.refs.chunks and at_least > rules.max_bytes:
            row_bytes = max(size / count, fixed_bytes)
            raise Refused(
                f"a shuffle buffer of {rules.size:,} rows of about {row_bytes:,.0f} bytes "
                f"would pass its limit of {rules.max_bytes:,} bytes. Use at most "
                f"shuffle={int(rules.max_bytes / row_bytes)}, or raise "
                "Options(max_buffer_bytes=)."
            )
